"""The baseline of a structure's modes, and the fleet's prior for it. A gauge's is only its span."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel
from scipy import ndimage

from spanwise.durations import HOUR_S
from spanwise.monitoring.channels import is_modal
from spanwise.monitoring.temperature import FROST_C, LAGS_S, TERMS, Prior, ThermalModel, scatter

FEWEST = 8
"""Values that a series needs before it has a baseline."""
QUICK = 5
"""Records in the quick window, whose median is judged: most of them must agree."""
_MOST_STEADY = 15
_LONGEST_STEADY_S = 15 * HOUR_S
_MOST_ROWS = 10_000
_SHORT_WINDOW_FACTOR = 2.5
_MEDIAN_SCATTER = 1.2
"""The standard error of the median of n values, as a multiple of the mean's."""
_LEAST_SCATTER = 1e-4
_FINE, _MOST_ROUGH = 0.0025, 45
"""Rough frequencies get a window, of up to so many records, whose median scatters this little."""


class Observation(NamedTuple):
    """The values of one group at one time, with the temperature at each lag."""

    t: float
    group: str
    unit: str
    values: dict[str, float]
    lagged_c: Sequence[float] | None


class SeriesBaseline(BaseModel):
    """The baseline of one mode. Frequencies are logarithms, so their scatter is a share."""

    thermal: ThermalModel
    lag: int | None
    """Its place in LAGS_S; None where there was no thermometer."""
    scatter: tuple[float, float]
    """Of the median over the quick window, and over the steady one."""
    rare: bool = False
    """It was found less than half as often as another mode, so is too often mistaken."""


class Baseline(BaseModel):
    """One group's baseline, whose steady window holds `steady` values, `spacing_s` apart.

    It grows with the baseline: one that has seen days of weather waits out a gale. It grows too
    where single records are rough, as they are for a lone low mode. A gauge has no `series`: its
    model is made from its stored values, from `start` on.
    """

    start: float
    end: float
    unit: str
    spacing_s: float = 0
    steady: int = QUICK
    haste: float = 1
    """The short-window factor: how much larger a change must be to count in the quick window."""
    series: dict[str, SeriesBaseline] = {}
    joint_scatter: tuple[float, float] = (0, 0)

    @classmethod
    def fit(cls, history: Sequence[Observation]) -> Self | None:
        """Return the baseline of one group's ordered history, or None if it is too short."""
        if len(history) < FEWEST:
            return None
        times = np.unique([row.t for row in history])
        if times.size < FEWEST:
            return None
        if not is_modal(history[0].group):
            return cls(start=times[0], end=times[-1], unit=history[0].unit)
        interval_s = float(np.median(np.diff(times)))
        span_s = min(interval_s * times.size / 16, _LONGEST_STEADY_S)
        steady = int(np.clip(span_s / interval_s, QUICK, _MOST_STEADY)) | 1
        rough = min(_records_needed(history), _MOST_ROUGH, _LONGEST_STEADY_S / interval_s)
        size = max(steady, int(rough) | 1)
        baseline = cls(
            start=times[0],
            end=times[-1],
            unit=history[0].unit,
            spacing_s=0.9 * span_s / size if steady == _MOST_STEADY else 0,
            steady=size,
            haste=_SHORT_WINDOW_FACTOR if steady > QUICK else 1,
        )
        medians = {}
        for name in sorted({name for row in history for name in row.values}):
            rows = [row for row in history if name in row.values]
            if len(rows) >= FEWEST:
                medians[name] = baseline._add(name, rows, times)
        if not medians:
            return None
        counts = Counter(name for row in history for name in row.values)
        for name, series in baseline.series.items():
            series.rare = 2 * counts[name] < max(counts.values())
        joint = [
            np.average([m[window] for m in medians.values()], 0, baseline.weights(window))
            for window in (0, 1)
        ]
        baseline.joint_scatter = (scatter(joint[0]), scatter(joint[1]))
        return baseline

    def weights(self, window: int) -> list[float]:
        return [1 / series.scatter[window] ** 2 for series in self.series.values()]

    def _add(self, name: str, rows: Sequence[Observation], times: np.ndarray) -> list[np.ndarray]:
        """Fit one series, and return its two windows' medians at `times`."""
        measured = [row for row in rows if row.lagged_c is not None]
        has_temperature = len(measured) >= max(FEWEST, len(rows) / 4)
        rows = measured if has_temperature else rows
        t, y = np.array([(row.t, row.values[name]) for row in rows]).T
        y = np.log(y)
        lagged = np.array([row.lagged_c if has_temperature else [15.0] for row in rows])
        lags = len(LAGS_S) if has_temperature and t[-1] - t[0] > 4 * LAGS_S[-1] else 1
        fits = [ThermalModel.fit(lagged[:, lag], y) for lag in range(lags)]
        lag = int(np.argmin([np.abs(residual).mean() for _, residual in fits]))
        thermal, residual = fits[lag]
        if (mild := lagged[:, lag] >= FROST_C).mean() > 0.25:  # frost has its own allowance
            t, residual = t[mild], residual[mild]

        noise = max(scatter(residual), _LEAST_SCATTER)
        spaced = np.unique(t // self.spacing_s, return_index=True)[1] if self.spacing_s else ...
        windows = ((t, residual, QUICK), (t[spaced], residual[spaced], self.steady))
        medians, scatters = [], []
        for at, values, size in windows:
            median = ndimage.median_filter(values, size, mode="mirror")
            medians.append(np.interp(times, at, median))
            scatters.append(max(scatter(median), _MEDIAN_SCATTER * noise / np.sqrt(size)))
        self.series[name] = SeriesBaseline(
            thermal=thermal,
            lag=lag if has_temperature else None,
            scatter=(scatters[0], scatters[1]),
        )
        return medians


def _records_needed(history: Sequence[Observation]) -> float:
    """For the modes' joint median to be fine, by their scatter from one record to the next."""
    precision = 0.0
    for name in {name for row in history for name in row.values}:
        steps = np.diff(np.log([row.values[name] for row in history if name in row.values]))
        if steps.size + 1 >= FEWEST:
            precision += 2 / max(scatter(steps), _LEAST_SCATTER) ** 2
    return (_MEDIAN_SCATTER / _FINE) ** 2 / precision if precision else 0


def temperature_behaviour(history: Sequence[Observation]) -> dict[str, Any]:
    """Return the mean and spread of each temperature term that the modes have settled."""
    baseline = Baseline.fit(history[:: len(history) // _MOST_ROWS + 1])
    modes = baseline.series.values() if baseline else ()
    learned = [mode.thermal.learned() for mode in modes if mode.lag is not None]
    terms = {}
    for name in TERMS:
        if rows := [mode[name] for mode in learned if name in mode]:
            values, errors = np.array(rows).T
            spread = np.sqrt(values.var() + np.mean(errors**2))
            terms[name] = {"mean": float(values.mean()), "spread": float(spread)}
    return {"terms": terms}


def fleet_prior(bulletin: Mapping[str, Any] | None) -> Prior:
    terms = (bulletin or {}).get("terms", {})
    return {
        name: (terms[name]["mean"], terms[name]["spread"])
        for name in TERMS
        if name in terms and terms[name]["spread"] > 0
    }
