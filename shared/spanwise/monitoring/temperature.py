"""A structure's temperature, and how a natural frequency follows it: a line, bent at frost.

This is a Bayesian linear regression, so it knows what it has not seen. What a structure's own
data says is kept apart from the prior, which may be the fleet's.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping
from itertools import pairwise
from statistics import median
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from spanwise.durations import DAY_S, HOUR_S

LAGS_S = (0.0, 2 * HOUR_S, 5 * HOUR_S, 12 * HOUR_S)
"""Concrete follows the air by hours. Each baseline picks the lag that explains it best."""
COLDEST_C, HOTTEST_C = -60.0, 84.0
"""Beyond these a thermometer is broken; a common digital one says 85 when it resets."""
FROST_C = 3.0
_FRESH_S = 3 * HOUR_S
THAW_S = 2 * DAY_S
"""Ice may last this long after the air has left frost."""
_SPACING_S = 600.0
_KEPT = 300


class Conditions(NamedTuple):
    t: float
    lagged_c: tuple[float, ...]
    frost_t: float | None
    """When it was last cold enough for ice."""

    @property
    def may_be_frozen(self) -> bool:
        return self.frost_t is not None and self.t - self.frost_t < THAW_S


class Weather(BaseModel):
    latest: dict[str, tuple[float, float]] = {}
    recent: list[Conditions] = []

    def add(self, sensor: str, t: float, celsius: float) -> None:
        self.latest[sensor] = (t, celsius)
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
        lagged = tuple(
            now + (old - now) * math.exp((last.t - t) / lag_s) if lag_s else now
            for old, lag_s in zip(last.lagged_c, LAGS_S, strict=True)
        )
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
    information: list[list[float]]
    evidence: list[float]
    seen_c: tuple[float, float]
    frost_scatter: list[float]
    """In each band of frost, the scatter beyond the usual: ice comes and goes at its own pace."""

    @classmethod
    def fit(cls, celsius: np.ndarray, y: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the model and its residuals, for values in order of time."""
        centre = float(np.median(y))
        x, y = basis(celsius), y - centre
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
            information=information.tolist(),
            evidence=evidence.tolist(),
            seen_c=(float(celsius.min()), float(celsius.max())),
            frost_scatter=extra.tolist(),
        )
        return model, residual

    def posterior(self, fleet: Prior) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and covariance of the offset and the TERMS."""
        mean, precision = _prior(fleet)
        covariance = np.linalg.inv(np.array(self.information) + precision)
        return covariance @ (self.evidence + precision @ mean), covariance

    def effect(self, from_c: float, to_c: float) -> float:
        """Return the change that is expected from one temperature to another, ice included."""
        before, after = basis(np.array([from_c, to_c])) @ self.posterior({})[0]
        return float(after - before)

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
        uncertainty += 2 * np.array(self.frost_scatter)[band]
        # Ice only stiffens, so a frequency under the unfrozen line is low however cold it is.
        x[:, 2:] = 0
        unfrozen, unfrozen_doubt = predict(x)
        low = np.maximum(expected - uncertainty, np.minimum(unfrozen, expected) - unfrozen_doubt)
        rows = (expected, low, expected + uncertainty)
        return Envelope(*(self.centre + row for row in rows))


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
