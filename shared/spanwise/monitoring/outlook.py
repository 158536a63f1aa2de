"""What a gauge's model expects, for a page to draw: its band, its rate, and notes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from spanwise.durations import DAY_S
from spanwise.monitoring.baseline import FEWEST, Baseline
from spanwise.monitoring.series import TEMPERATURE, ModelledSeries
from spanwise.monitoring.shifts import LATELY, WINDOWS, Series, ShiftModel
from spanwise.monitoring.wording import Wording, date

_MOST_STEPS = 3
_PLOTTED_C = np.arange(-10.0, 45.0)


@dataclass(frozen=True)
class Outlook:
    """A gauge's expected band at some times, and its rate, in SI units."""

    expected: list[float]
    low: list[float]
    high: list[float]
    rate_per_day: float
    """Over the last 30 days or readings, with the effect of weather and loads taken out."""
    drift_judged: bool
    notes: list[str]
    envelope: dict[str, list[float]]
    """The band at its present level, had each whole degree of temperature lasted."""

    @classmethod
    def of(
        cls,
        modelled: ModelledSeries,
        model: ShiftModel,
        baseline: Baseline,
        words: Wording,
        times: Sequence[float],
        moving_since: float,
    ) -> Self:
        """Return the outlook of a gauge whose open change, if it has one, began `moving_since`."""
        series = modelled.series()
        history, width = _expected(modelled, model, series, moving_since)
        expected, rate = np.interp(times, series.t, history), model.rate(series) * DAY_S
        notes = list(_baseline_notes(modelled, model, baseline, words))
        if not (drift_judged := model.drift(series) is not None):
            since = date(model.windows(series, model.scales[0].window_s, LATELY).t[0])
            moved = f"since {since} it has typically moved {words.size(rate)} a day"
            notes.append(f"drift is judged after a year; {moved}")
        lately = series.t >= series.t[-1] - DAY_S
        warmer = _PLOTTED_C - series.x[lately, 0].mean() if TEMPERATURE in modelled.uses else 0
        curve = history[lately].mean() + modelled.per_c * warmer + np.zeros_like(_PLOTTED_C)
        envelope = {"temperature_c": _PLOTTED_C.tolist()} | _band(curve, width)
        band = _band(expected, width)
        return cls(band["expected"], band["low"], band["high"], rate, drift_judged, notes, envelope)


def _expected(
    modelled: ModelledSeries, model: ShiftModel, series: Series, moving_since: float
) -> tuple[np.ndarray, float]:
    """Return the value that was expected of each reading, and the half width of the band.

    The band follows the readings, but not through an open change: a growing crack would drag it
    along and widen it, and so seem to be as expected.
    """
    before, after = series.rows(series.t < moving_since), series.rows(series.t >= moving_since)
    if before.t.size < FEWEST or not after.t.size:
        return model.expected(series), model.jump_threshold
    model = modelled.model_of(before)
    scale = model.scales[0]
    band = model.band(model.windows(before, scale.window_s))
    held = band.level + scale.rate * (after.t - band.t) + after.x @ model.effects
    return np.concatenate([model.expected(before), held]), model.jump_threshold


def _band(expected: np.ndarray, width: float) -> dict[str, list[float]]:
    rows = {"expected": expected, "low": expected - width, "high": expected + width}
    return {key: row.tolist() for key, row in rows.items()}


def _baseline_notes(
    modelled: ModelledSeries, model: ShiftModel, baseline: Baseline, words: Wording
) -> Iterator[str]:
    """The baseline's largest steps, and a trend that makes up most of its range."""
    learned = modelled.between(baseline.start, baseline.end + 1)
    if learned.t.size >= FEWEST and np.ptp(learned.t) < WINDOWS * model.scales[0].window_s:
        model = modelled.model_of(learned)  # the history's windows have outgrown the baseline
    scale = model.scales[0]
    threshold = scale.multiple * scale.scatter
    least = min(threshold, model.jump_threshold)
    steps = [(at, size) for at, size in model.steps if at <= baseline.end and abs(size) > least]
    for at, size in sorted(steps, key=lambda step: -abs(step[1]))[:_MOST_STEPS]:
        yield f"the baseline holds a step of {words.size(size)} at about {date(at)}"
    if learned.t.size:
        t, y, _ = model.windows(learned, scale.window_s, learned.t.size)
        trend = y[-1] - y[0] - sum(size for _, size in steps)
        if abs(trend) > max(threshold, float(np.ptp(learned.y))) / 2:
            yield f"the baseline holds a trend of {words.size(trend / np.ptp(t) * DAY_S)} a day"
