"""Charts as SVG paths, for the `chart` macro. The paths stretch with the page; text does not."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from spanwise.durations import DAY_S
from spanwise.node.pages.formatting import current_zone, when
from spanwise.node.pages.language import _

_MOST_STEPS = 5
LATEST_S = 2.5e11
"""Near the year 9999, where calendars end."""
_TIME_STEPS_S = (1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
_DAY_STEPS = (1, 2, 3, 7, 10, 14, 28)
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

SIZE = 1000
"""The width and height of the box that paths are drawn in."""
_COLUMNS = 500
_COLOURS = 6
_MARGIN = 0.06
Style = Literal["line", "dashes", "dots", "area"]


@dataclass(frozen=True)
class Axis:
    """An axis's range and its labelled ticks."""

    low: float
    high: float
    ticks: dict[float, str]

    def share(self, values: ArrayLike) -> np.ndarray:
        """Return a value's place on the axis: 0 at `low` and 1 at `high`."""
        return (np.asarray(values, float) - self.low) / (self.high - self.low)


def linear(low: float, high: float, whole: bool = False) -> Axis:
    """Return a linear axis. `whole` keeps to integers, for counts."""
    if high - low <= 1e-9 * max(abs(low), 1e-21):
        margin = 1.0 if whole else abs(low) / 100 or 1.0
        low, high = low - margin * (low != 0), high + margin
    rough = (high - low) / _MOST_STEPS
    decade = 10.0 ** math.floor(math.log10(rough))
    factors = (1, 2, 5, 10) if whole else (1, 2, 2.5, 5, 10)
    step = next(decade * factor for factor in factors if decade * factor >= rough * 0.999)
    step = max(step, 1) if whole else step
    digits = max(1, math.ceil(math.log10(max(abs(low), abs(high), step) / step)) + 3)
    ticks = {at: f"{at:.{max(digits, 5)}g}" for at in _multiples(low, high, step)}
    return Axis(low, high, {at: text.replace("-", "−") for at, text in ticks.items()})


def decades(low: float, high: float) -> Axis:
    """Return an axis for values that are logarithms to base 10."""
    axis = linear(math.floor(low), math.ceil(high), whole=True)
    ticks = {at: "10" + str(round(at)).translate(_SUPERSCRIPT) for at in axis.ticks}
    return Axis(axis.low, axis.high, ticks)


def times(low: float, high: float) -> Axis:
    """Return an axis for Unix seconds, labelled in the current time zone."""
    if high <= low:
        low, high = low - 60, high + 60
    if not 0 <= low < high < LATEST_S:
        return Axis(low, high, {})
    zone = current_zone()
    on_the_wall = (datetime.fromtimestamp(t, zone).replace(tzinfo=UTC) for t in (low, high))
    ticks = {
        datetime.fromtimestamp(t, UTC).replace(tzinfo=zone).timestamp(): when(t, pattern, "UTC")
        for t, pattern in _wall_ticks(*(each.timestamp() for each in on_the_wall)).items()
    }
    return Axis(low, high, {t: text for t, text in ticks.items() if low <= t <= high})


def _wall_ticks(low: float, high: float) -> dict[float, str]:
    """Return round times of a clock with no zone, each with the pattern that labels it."""
    rough, day = (high - low) / (_MOST_STEPS - 1), _("%d %b")
    for step in (*_TIME_STEPS_S, *(days * DAY_S for days in _DAY_STEPS)):
        if step >= rough:
            pattern = "%H:%M:%S" if step < 60 else "%H:%M"
            return {t: pattern if t % DAY_S else day for t in _multiples(low, high, step)}
    first, last = (np.datetime64(int(t), "s").astype("M8[M]").astype(int) for t in (low, high))
    months = math.ceil(rough / (30.5 * DAY_S))
    months = next((n for n in (1, 2, 3, 6) if n >= months), 12 * math.ceil(months / 12))
    starts = np.array(_multiples(first + 1, last, months), int).astype("M8[M]").astype("M8[s]")
    return dict.fromkeys(starts.astype(int).tolist(), _("%b %Y") if months < 12 else "%Y")


def _multiples(low: float, high: float, step: float) -> list[float]:
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [index * step for index in range(first, last + 1)]


Scale = Callable[[float, float], Axis]


@dataclass(frozen=True)
class Series:
    """One named set of points on a chart.

    NaN or None breaks a line. An area's points are its outline. `colour` is a CSS class.
    """

    name: str
    x: ArrayLike | Sequence[float | None]
    y: ArrayLike | Sequence[float | None]
    style: Style = "line"
    colour: str = "c0"
    sets_range: bool = True


@dataclass(frozen=True)
class ChartPath:
    """A series, drawn as an SVG path."""

    name: str
    style: Style
    colour: str
    path: str


@dataclass(frozen=True)
class Mark:
    """A moment or a span that is shaded across a chart, such as an incident."""

    start: float
    end: float
    text: str
    colour: str
    href: str = ""


@dataclass(frozen=True)
class Chart:
    """All that the `chart` macro needs to draw a chart."""

    title: str
    x_label: str
    x: Axis
    y: Axis
    shapes: list[ChartPath]
    marks: Sequence[Mark] = ()


def colour(index: int) -> str:
    """Return a series's colour, which is one that no grade has."""
    return f"c{index % _COLOURS}"


def plot(
    title: str,
    x_label: str,
    series: Sequence[Series],
    x_scale: Scale = linear,
    y_scale: Scale = linear,
    marks: Sequence[Mark] = (),
) -> Chart | None:
    """Return a chart, or None if it is empty. `title` names the vertical axis, with its unit."""
    arrays = [np.array([each.x, each.y], float) for each in series]
    ranged = np.hstack(
        [np.empty((2, 0)), *(a for a, s in zip(arrays, series, strict=True) if s.sets_range)]
    )
    xs, ys = ranged[:, np.isfinite(ranged).all(axis=0)]
    if not xs.size:
        return None
    margin = _MARGIN * np.ptp(ys)
    x, y = x_scale(xs.min(), xs.max()), y_scale(ys.min() - margin, ys.max() + margin)
    shapes = [
        ChartPath(
            each.name, each.style, each.colour, _path(x.share(a[0]), y.share(a[1]), each.style)
        )
        for each, a in zip(series, arrays, strict=True)
    ]
    shown = [mark for mark in marks if mark.end >= x.low and mark.start <= x.high]
    return Chart(title, x_label, x, y, shapes, shown)


def stacked(title: str, edges: ArrayLike, layers: Mapping[tuple[str, str], ArrayLike]) -> Chart:
    """Return stacked bars of counts between `edges`, by name and colour, from the bottom up."""
    edges = np.asarray(edges, float)
    tops = np.cumsum([np.zeros(len(edges) - 1), *map(np.asarray, layers.values())], axis=0)
    x, y = times(edges[0], edges[-1]), linear(0, tops.max(), whole=True)
    gap = 0.1 * np.diff(edges)
    left, right = _units(x.share(edges[:-1] + gap)), _units(x.share(edges[1:] - gap))
    heights = _units(1 - y.share(tops))
    shapes = []
    for (name, colour), lows, highs in zip(layers, heights, heights[1:], strict=False):
        bars = zip(left, right, lows, highs, strict=True)
        path = "".join(f"M{a} {low}V{high}H{b}V{low}z" for a, b, low, high in bars if high != low)
        shapes.append(ChartPath(name, "area", colour, path))
    return Chart(title, when(edges[-1], "%Z"), x, y, shapes)


def _path(x: np.ndarray, y: np.ndarray, style: Style) -> str:
    if style == "line" and len(x) > 8 * _COLUMNS:
        x, y = _outline(x, y)
    known = np.isfinite(x + y)
    starts = ~np.r_[False, known[:-1]][known] | (style == "dots")
    points = zip(starts.tolist(), _units(x[known]), _units(1 - y[known]), strict=True)
    # A stroke of no length is a round dot, so a point that stands alone shows too.
    return "".join(f"M{a} {b}h0" if start else f"L{a} {b}" for start, a, b in points)


def _outline(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest of each column, so that thinning loses no peak."""
    starts = np.linspace(0, len(x), _COLUMNS, endpoint=False).astype(int)
    extremes = np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)
    middles = (starts + np.r_[starts[1:], len(x)]) // 2
    return np.repeat(x[middles], 2), np.column_stack(extremes).ravel()


def _units(shares: np.ndarray) -> list:
    return np.round(SIZE * np.clip(shares, -10, 10), 1).tolist()
