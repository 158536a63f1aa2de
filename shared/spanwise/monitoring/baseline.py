"""The baseline of a structure's modes or of one slow channel, and the fleet's prior for it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel
from scipy import ndimage

from spanwise.monitoring.settings import DAY_S, HOUR_S
from spanwise.monitoring.temperature import FROST_C, LAGS_S, TERMS, Prior, ThermalModel, scatter

MODES = "modes"
"""The group of every tracked frequency. Each slow channel is a group of its own."""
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
    """The baseline of one series. Frequencies are logarithms, so their scatter is a share."""

    thermal: ThermalModel
    lag: int | None
    """Its place in LAGS_S; None where there was no thermometer."""
    scatter: tuple[float, float]
    """Of the median over the quick window, and over the steady one."""
    least_change: float | None
    """Of a slow channel, in its unit. For frequencies it is a setting."""


class Baseline(BaseModel):
    """One group's baseline, whose steady window holds `steady` values, `spacing_s` apart.

    It grows with the baseline: one that has seen days of weather waits out a gale. It grows too
    where single records are rough, as they are for a lone low mode.
    """

    start: float
    end: float
    unit: str
    spacing_s: float
    steady: int
    haste: float
    """The short-window factor: how much larger a change must be to count in the quick window."""
    series: dict[str, SeriesBaseline]
    joint_scatter: tuple[float, float] = (0, 0)

    @classmethod
    def fit(cls, history: Sequence[Observation]) -> Self | None:
        """Return the baseline of one group's ordered history, or None if it is too short."""
        if len(history) < FEWEST:
            return None
        times = np.unique([row.t for row in history])
        if times.size < FEWEST:
            return None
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
            series={},
        )
        medians = {}
        for name in sorted({name for row in history for name in row.values}):
            rows = [row for row in history if name in row.values]
            if len(rows) >= FEWEST:
                medians[name] = baseline._add(name, rows, times)
        if not medians:
            return None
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
        relative = rows[0].group == MODES
        y = np.log(y) if relative else y
        extent = _extent(y)
        resolution = np.diff(np.unique(y)).min(initial=extent or 1e-3 * abs(y[0]) or 1e-9)
        scale = 1 if relative else 100 * max(extent, resolution)

        lagged = np.array([row.lagged_c if has_temperature else [15.0] for row in rows])
        lags = len(LAGS_S) if has_temperature and t[-1] - t[0] > 4 * LAGS_S[-1] else 1
        fits = [ThermalModel.fit(lagged[:, lag], y, scale) for lag in range(lags)]
        lag = int(np.argmin([np.abs(residual).mean() for _, residual in fits]))
        thermal, residual = fits[lag]
        if not relative:  # nothing is known of a gauge: all that is unexplained may be thermal
            thermal.doubt_per_c = _extent(residual) / max(float(np.ptp(lagged[:, lag])), 0.1)
        if (mild := lagged[:, lag] >= FROST_C).mean() > 0.25:  # frost has its own allowance
            t, residual = t[mild], residual[mild]

        noise = max(scatter(residual), 1e-4 if relative else resolution / 2)
        spaced = np.unique(t // self.spacing_s, return_index=True)[1] if self.spacing_s else ...
        windows = ((t, residual, QUICK), (t[spaced], residual[spaced], self.steady))
        medians, scatters = [], []
        for at, values, size in windows:
            median = ndimage.median_filter(values, size, mode="mirror")
            medians.append(np.interp(times, at, median))
            scatters.append(max(scatter(median), _MEDIAN_SCATTER * noise / np.sqrt(size)))
        # Seasons that the baseline has not seen move a gauge in ways that no thermometer explains.
        unseen = np.interp((self.end - self.start) / DAY_S, (1, 14, 365), (1, 0.25, 0.05))
        least = max(1.5 * _extent(medians[1]), unseen * extent, 2 * resolution)
        self.series[name] = SeriesBaseline(
            thermal=thermal,
            lag=lag if has_temperature else None,
            scatter=(scatters[0], scatters[1]),
            least_change=None if relative else least,
        )
        return medians


def _extent(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, [0.01, 0.99])))


def _records_needed(history: Sequence[Observation]) -> float:
    """For the modes' joint median to be fine, by their scatter from one record to the next."""
    precision = 0.0
    for name in {name for row in history for name in row.values if row.group == MODES}:
        steps = np.diff(np.log([row.values[name] for row in history if name in row.values]))
        if steps.size + 1 >= FEWEST:
            precision += 2 / max(scatter(steps), 1e-4) ** 2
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
