"""The chart of one channel's history, with its limits and its expected band."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from spanwise.monitoring.detectors.limits import applies
from spanwise.monitoring.settings import Limit
from spanwise.node.pages import charts
from spanwise.node.pages.charts import Chart, Mark, Series
from spanwise.node.pages.formatting import channel, measure, when
from spanwise.node.pages.language import _
from spanwise.signals import display

STEPS = 800
"""How many steps of history a chart needs: about one for each pixel."""
_GAP_STEPS = 5
"""A line is broken where this many usual steps pass with no value."""
_NEAR_RANGES = 3
"""A limit that holds is drawn only if it lies within this many times the range of the data."""


class History(Protocol):
    """A channel's steps that hold data, in the unit that its sensor sent."""

    @property
    def unit(self) -> str: ...
    @property
    def t(self) -> np.ndarray: ...
    @property
    def min(self) -> np.ndarray: ...
    @property
    def mean(self) -> np.ndarray: ...
    @property
    def max(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Band:
    """The range in which a channel was expected at each time, in the unit of its history."""

    t: np.ndarray
    low: np.ndarray
    high: np.ndarray


def limits_on(limits: Iterable[Limit], structure: str, channel: str, unit: str) -> list[Limit]:
    return [limit for limit in limits if applies(limit, structure, channel, unit)]


def limit_text(limit: Limit) -> str:
    """Return a limit's rules in words, in its own unit."""
    rules = [
        (limit.above, _("above {value}")),
        (limit.below, _("below {value}")),
        (limit.peak, _("a peak of {value}")),
        (limit.change, _("a change of {value} in {span}")),
    ]
    span = f"{limit.within_s / 3600:g} h"
    return ", ".join(
        text.format(value=measure(value, limit.unit), span=span)
        for value, text in rules
        if value is not None
    )


def channel_chart(
    name: str,
    history: History,
    start: float,
    end: float,
    limits: Sequence[Limit] = (),
    band: Band | None = None,
    marks: Sequence[Mark] = (),
) -> Chart | None:
    """Return the chart, or None if the range holds no value. Every step's extremes are drawn."""
    if not len(history.t):
        return None
    t, low, mean, high = _with_gaps(history.t, history.min, history.mean, history.max)
    series = []
    if band is not None and len(band.t):
        outline = np.r_[band.t, band.t[::-1]], np.r_[band.low, band.high[::-1]]
        series.append(Series(_("expected"), *outline, "area", "band"))
    if np.any(history.min < history.max):
        # Each step is a stroke of its own: joined, a sudden peak would look like a slow rise.
        extremes = np.repeat(t, 3), np.column_stack([low, high, np.full(len(t), np.nan)]).ravel()
        series.append(Series(_("least to greatest"), *extremes, "line", "extremes"))
        series.append(Series(_("mean"), t, mean))
    else:
        series.append(Series(_("measured"), t, mean))
        if len(t) < STEPS / 10:
            series.append(Series("", t, mean, "dots"))
    series += _limit_lines(history, limits, start, end)
    unit = display.symbol(history.unit)
    zones = dict.fromkeys(when(each, "%Z") for each in (start, end))
    return charts.plot(
        ", ".join(filter(None, (channel(name), unit))),
        " / ".join(zones),
        series,
        lambda low, high: charts.times(start, end),
        marks=marks,
    )


def _with_gaps(t: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
    """Put NaN into each gap, so that no line is drawn where nothing was measured."""
    steps = np.diff(t)
    gaps = np.flatnonzero(steps > _GAP_STEPS * (np.median(steps) if len(steps) else 0)) + 1
    broken = [np.insert(np.asarray(each, float), gaps, np.nan) for each in values]
    return [np.insert(t, gaps, t[gaps]), *broken]


def _limit_lines(
    history: History, limits: Sequence[Limit], start: float, end: float
) -> list[Series]:
    low, high = float(np.min(history.min)), float(np.max(history.max))
    reach, lines = _NEAR_RANGES * (high - low or abs(high)), []
    for limit in limits:
        upper, lower = (
            [] if value is None else [display.convert(value, limit.unit, history.unit)[0]]
            for value in (limit.above, limit.below)
        )
        if limit.peak is not None:
            zero, peak = (display.convert(v, limit.unit, history.unit)[0] for v in (0, limit.peak))
            is_vibration = np.median(history.max - history.min) > np.ptp(history.mean)
            rest = float(np.mean(history.mean)) if is_vibration else 0.0
            upper, lower = [*upper, rest + (peak - zero)], [*lower, rest - (peak - zero)]
        near = [level for level in upper if level <= high + reach]
        near += [level for level in lower if level >= low - reach]
        name = _("limit: {rules}", rules=limit_text(limit))
        x, y = np.tile([start, end, np.nan], len(near)), np.repeat(near, 3)
        if (upper or lower) and not near:
            name = _("{limit} (off the chart)", limit=name)
        lines.append(Series(name, x, y, "dashes", "alarm"))
    return lines
