"""A structure's temperature, and how a measured quantity follows it: a line, bent at frost.

This is a Bayesian linear regression, so it knows what it has not seen. What a structure's own
data says is kept apart from the prior, which may be the fleet's.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from spanwise.monitoring.settings import DAY_S, HOUR_S

LAGS_S = (0.0, 2 * HOUR_S, 5 * HOUR_S, 12 * HOUR_S)
"""Concrete follows the air by hours. Each baseline picks the lag that explains it best."""
COLDEST_C, HOTTEST_C = -60.0, 84.0
"""Beyond these a thermometer is broken; a common digital one says 85 when it resets."""
FROST_C = 3.0
_FRESH_S = 3 * HOUR_S
_THAW_S = 2 * DAY_S
_SPACING_S = 600.0
_KEPT = 300
_SMOOTHED_LAGS_S = {
    "season": (0.0, 2 * DAY_S, 8 * DAY_S, 32 * DAY_S),  # thick concrete and ground take weeks
    "thermometer": (0.0, 12 * HOUR_S),  # their differences bend a structure
    "load": (0.0, DAY_S, 8 * DAY_S, 32 * DAY_S),
}
_MOST_SMOOTHED = 8
"""Thermometers, and loads, that explain by themselves. Every thermometer joins the median."""
_INTERVAL_KEPT = 0.8
"""The share of a long interval between readings that is still expected after one more."""


class Conditions(NamedTuple):
    t: float
    lagged_c: tuple[float, ...]
    frost_t: float | None
    """When it was last cold enough for ice."""

    @property
    def may_be_frozen(self) -> bool:
        return self.frost_t is not None and self.t - self.frost_t < _THAW_S


class Smoothed(BaseModel):
    """A channel's latest value and its low-passed copies, which stand for a delayed effect."""

    t: float
    first: float
    values: list[float]
    interval_s: float = 0

    def add(self, t: float, value: float, lags_s: Sequence[float]) -> None:
        if t == self.t:  # another thermometer of the same moment
            self.values[0] = value
            return
        self.values = low_pass(self.values, value, abs(t - self.t), lags_s)
        self.t, self.interval_s = t, max(abs(t - self.t), _INTERVAL_KEPT * self.interval_s)

    def is_fresh(self, t: float) -> bool:
        return abs(t - self.t) <= max(_FRESH_S, 2 * self.interval_s)


def low_pass(
    old: Sequence[float], now: float, elapsed_s: float, lags_s: Sequence[float]
) -> list[float]:
    """Return first-order low-pass filters, one for each time constant, after one more value."""
    return [
        now + (value - now) * math.exp(-elapsed_s / lag_s) if lag_s else now
        for value, lag_s in zip(old, lags_s, strict=True)
    ]


class Weather(BaseModel):
    """The temperatures and loads that explain a structure's readings."""

    latest: dict[str, tuple[float, float]] = {}
    recent: list[Conditions] = []
    smoothed: dict[str, dict[str, Smoothed]] = {}
    """By kind ("season", "thermometer" or "load"), and then by channel."""

    def add_load(self, name: str, t: float, value: float) -> None:
        """Note a reading of a load, such as water level or wind."""
        self._smooth("load", name, t, value)

    def influences(self, t: float) -> dict[str, float]:
        """Return the explanatory variables at `t` beyond `at`'s, as `kind:lag:channel`."""
        found = {}
        for kind, channels in self.smoothed.items():
            if kind == "thermometer" and len(channels) == 1:
                continue
            for name, each in channels.items():
                if each.is_fresh(t):
                    found |= {f"{kind}:{i}:{name}": value for i, value in enumerate(each.values)}
                    if kind == "load":  # water presses with the square of its depth
                        found[f"load:square:{name}"] = (each.values[0] - each.first) ** 2
        return found

    def _smooth(self, kind: str, name: str, t: float, value: float) -> None:
        channels, lags_s = self.smoothed.setdefault(kind, {}), _SMOOTHED_LAGS_S[kind]
        if name in channels:
            channels[name].add(t, value, lags_s)
        elif len(channels) < _MOST_SMOOTHED:
            channels[name] = Smoothed(t=t, first=value, values=[value] * len(lags_s))

    def add(self, sensor: str, t: float, celsius: float) -> None:
        """Note a believed reading of a thermometer."""
        self.latest[sensor] = (t, celsius)
        self._smooth("thermometer", sensor, t, celsius)
        if self.recent and t < self.recent[-1].t - _FRESH_S:
            del self.recent[bisect_right(self.recent, t, key=lambda row: row.t) :]
        if self.recent and t < self.recent[-1].t:
            return
        if len(self.recent) > 1 and t - self.recent[-2].t < _SPACING_S:
            self.recent.pop()
        now = median(value for at, value in self.latest.values() if abs(t - at) <= _FRESH_S)
        last = self.recent[-1] if self.recent else Conditions(t, (now,) * len(LAGS_S), None)
        if last.t == t and self.recent:  # another thermometer of the same moment
            self.recent.pop()
            last = self.recent[-1] if self.recent else last._replace(lagged_c=(now,) * len(LAGS_S))
        lagged = tuple(low_pass(last.lagged_c, now, t - last.t, LAGS_S))
        self._smooth("season", "", t, now)
        self.recent.append(Conditions(t, lagged, t if now < FROST_C else last.frost_t))
        del self.recent[:-_KEPT]

    def at(self, t: float) -> Conditions | None:
        """Return the conditions measured nearest to `t`, or None if those are too far from it."""
        after = bisect_right(self.recent, t, key=lambda row: row.t)
        near = self.recent[max(after - 1, 0) : after + 1]
        nearest = min(near, key=lambda row: abs(row.t - t), default=None)
        return nearest if nearest and abs(nearest.t - t) <= _FRESH_S else None


_KNOTS_C = (FROST_C, 1.0, 0.0, -1.0, -3.0, -6.0, -12.0, -30.0)
TERMS = ("slope", *(f"frost {warm:g} to {cold:g}" for warm, cold in pairwise(_KNOTS_C)))
"""The change for each degree, then the stiffening gained across each band of frost."""
_UNKNOWN = np.array([0.003, 0.01, 0.02, 0.03, 0.04, 0.04, 0.05, 0.08])
"""The spread of each term, as a share of a frequency, with nothing known (a judgement)."""
_DOUBT = 2.0
"""The standard errors by which the model may be wrong."""
_SLOPE_DOUBT = 0.25
"""The share by which the slope may differ, past the temperatures seen."""
STEP_C = 0.25
GRID_C = np.arange(COLDEST_C, HOTTEST_C + STEP_C, STEP_C)

Prior = Mapping[str, tuple[float, float]]
"""The mean and spread of some of the TERMS."""


class Envelope(NamedTuple):
    """The expected value at each of GRID_C, and the band that cannot be told from it."""

    expected: np.ndarray
    low: np.ndarray
    high: np.ndarray


def basis(celsius: np.ndarray) -> np.ndarray:
    ramps = [np.clip((warm - celsius) / (warm - cold), 0, 1) for warm, cold in pairwise(_KNOTS_C)]
    return np.column_stack([np.ones_like(celsius), celsius - 15, *ramps])


def scatter(values: np.ndarray) -> float:
    """Return a standard deviation about zero that a few outliers do not move."""
    if not values.size:
        return 0.0
    size = np.abs(values)
    cap = 3 * max(1.4826 * np.median(size), np.quantile(size, 0.9) / 1.645)
    return float(np.sqrt(np.mean(np.minimum(size, cap) ** 2)))


class ThermalModel(BaseModel):
    """A regression on temperature. `information` and `evidence` are X'X/σ² and X'y/σ²."""

    centre: float
    scale: float
    """1 for a log frequency; otherwise what makes the same priors wide enough."""
    information: list[list[float]]
    evidence: list[float]
    seen_c: tuple[float, float]
    doubt_per_c: float = 0
    """How fast it may stray from the line, past the temperatures seen, beside its slope's share."""
    frost_scatter: list[float]
    """In each band of frost, the scatter beyond the usual: ice comes and goes at its own pace."""

    @classmethod
    def fit(cls, celsius: np.ndarray, y: np.ndarray, scale: float) -> tuple[Self, np.ndarray]:
        """Return the model and its residuals, for values in order of time."""
        centre = float(np.median(y))
        x, y = basis(celsius), (y - centre) / scale
        band = np.searchsorted(-np.array(_KNOTS_C[:-1]), -celsius)
        residual, precision = y, _prior({})[1]
        for _ in range(4):
            usual = max(scatter(residual[band == 0]) or scatter(residual), 1e-5)
            spread = np.array(
                [max(usual, scatter(residual[band == i])) for i in range(len(_KNOTS_C))]
            )
            inverse = 1 / np.maximum(spread[band], np.abs(residual) / 2) ** 2
            weights = inverse / _memory(np.clip(residual / spread[band], -3, 3))
            information, evidence = (x.T * weights) @ x, (x.T * weights) @ y
            residual = y - x @ np.linalg.solve(information + precision, evidence)
        # Ice that comes late is rare but large, and a robust scatter would overlook it.
        late = [-np.quantile(np.append(residual[band == i], 0), 0.01) for i in range(len(spread))]
        extra = np.sqrt((spread - usual) * (spread + usual))
        extra = np.maximum(extra, np.array(late) / 2 - 1.5 * usual)
        extra[0] = 0
        model = cls(
            centre=centre,
            scale=scale,
            information=information.tolist(),
            evidence=evidence.tolist(),
            seen_c=(float(celsius.min()), float(celsius.max())),
            frost_scatter=extra.tolist(),
        )
        return model, residual * scale

    def posterior(self, fleet: Prior) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and covariance of the offset and the TERMS."""
        mean, precision = _prior(fleet)
        covariance = np.linalg.inv(np.array(self.information) + precision)
        return covariance @ (self.evidence + precision @ mean), covariance

    def learned(self) -> dict[str, tuple[float, float]]:
        """Return the terms that this structure's data has settled, with their standard errors."""
        mean, covariance = self.posterior({})
        rows = zip(TERMS, mean[1:], np.sqrt(np.diag(covariance))[1:], _UNKNOWN, strict=True)
        return {name: (float(m), float(e)) for name, m, e, unknown in rows if e < unknown / 4}

    def envelope(self, fleet: Prior) -> Envelope:
        if any(
            name in fleet and abs(value - fleet[name][0]) > 3 * np.hypot(error, fleet[name][1])
            for name, (value, error) in self.learned().items()
        ):
            fleet = {}  # unlike the fleet where it can be checked, so not trusted where it cannot
        mean, covariance = self.posterior(fleet)
        beyond = np.abs(GRID_C - np.clip(GRID_C, *self.seen_c))

        def predict(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            error = np.sqrt(np.einsum("ij,jk,ik->i", x, covariance, x))
            return x @ mean, np.hypot(_DOUBT * error, _SLOPE_DOUBT * mean[1] * beyond)

        x = basis(GRID_C)
        expected, uncertainty = predict(x)
        band = np.searchsorted(-np.array(_KNOTS_C[:-1]), -GRID_C)
        uncertainty += (
            2 * np.array(self.frost_scatter)[band] + self.doubt_per_c / self.scale * beyond
        )
        low = expected - uncertainty
        if self.scale == 1:
            # Ice only stiffens, so a frequency under the unfrozen line is low however cold it is.
            x[:, 2:] = 0
            unfrozen, unfrozen_doubt = predict(x)
            low = np.maximum(low, np.minimum(unfrozen, expected) - unfrozen_doubt)
        rows = (expected, low, expected + uncertainty)
        return Envelope(*(self.centre + self.scale * row for row in rows))


def _prior(fleet: Prior) -> tuple[np.ndarray, np.ndarray]:
    rows = [fleet.get(name, (0, unknown)) for name, unknown in zip(TERMS, _UNKNOWN, strict=True)]
    mean, spread = np.array([(0, 10), *rows], float).T
    # A structure that stiffens more than most in one band of frost does so in the others.
    shared = np.array([False, False, *(name in fleet for name in TERMS[1:])])
    correlation = np.where(np.eye(len(mean)), 1, 0.6 * np.outer(shared, shared))
    return mean, np.linalg.inv(correlation * np.outer(spread, spread))


def _memory(residual: np.ndarray) -> float:
    """How many successive residuals are worth one independent one, from the means of batches."""
    size = max(residual.size // 12, 1)
    means = residual[: residual.size // size * size].reshape(-1, size).mean(axis=1)
    return max(1.0, size * float(means.var()) / max(float(residual.var()), 1e-12))
