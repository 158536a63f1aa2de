"""The statistical model of a series: what weather and loads explain, and how far the rest moves.

One regression removes the effect of temperatures and loads. It is fitted on differences, so that
drift does not leak into it. What is left is cut into windows, and the newest windows are compared
with those before them. Each comparison is scaled by its own history. See docs/detection.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from spanwise.durations import DAY_S, YEAR_S
from spanwise.monitoring.temperature import scatter

FALSE_ALARMS_A_YEAR = 0.2
"""The nominal rate for each time scale of each series, which sets the thresholds."""
_TAIL_DOF = 10
"""Real residuals have the heavy tails of Student's t with about this many degrees of freedom."""
_SCALES = (1, 4, 16)
"""The lengths of the windows, in days, or in readings where those are further apart."""
_FEWEST_WINDOWS = (5, 14, 14)
"""The history that each scale needs."""
_SHORT_HISTORY = 7
"""A history of under this many days is cut into this many windows."""
_PARTS = 4
"""A short history is searched for steps in so many parts of each window."""
_RECENT, _REFERENCE = 2, 3
"""The newest windows, which must all have moved, and those whose median they are compared with."""
_RUNS = ((_RECENT, 1.0), (_RECENT + 1, 0.7))
"""Windows in a row, and the share of the threshold that each must pass. Few storms last as long."""
_JUMP_REFERENCE = 5
WINDOWS = _RECENT + _JUMP_REFERENCE
"""The most windows that any comparison looks at."""
_JUMP_MARGIN = 2.0
"""A jump is this many times the 99th percentile of single readings' departures."""
_JUMP_ERRORS = 4.0
"""It also passes so many standard errors of what the weather, or a gap, may have done."""
_SPEED_MARGIN = 2.0
"""A speed-up covers so many thresholds of a change in three windows, as noise can line up."""
_STEADY = 3.0
"""The factor within which those rates agree, or by which each grows. A step does neither."""
_EFFECT_DOUBT = 0.15
"""The share by which the effect of weather or load may differ from one spell to the next,
unless the history shows it to be steadier."""
_LEAST_SWING_C = 2.0
"""A thermometer that has hardly moved says nothing of the effect of a degree."""
_LONG_HISTORY = 60
"""From this many windows on, steps are in few comparisons, and the usual rate is expected."""
_CLEAR_TREND, _TREND_DOUBT = 2.0, 0.25
"""A shorter history's rate is expected if it is so many scatters, give or take this share. With
thresholds of four scatters or more, a trend that stops is then no change."""
LATELY = 30
"""Scatter changes with the season, so that of this many last windows counts if it is larger."""
_PAIR_LAGS = (0.5, 1, 2, 4)
"""The regression sees differences over so many windows."""
_MOST_PAIRS = 600
_PAIRS_A_WINDOW = 2
"""Pairs overlap, and so many for each window count as independent."""
_SEASON_S = 14 * DAY_S
_DRIFT_MARGIN, _DRIFT_SHARE = 1.5, 0.4
"""Drift passes so many thresholds of a change, and this share of the yearly cycle: years differ."""
_LEAST_EXTENT = 1.5
"""A few noisy readings understate a range. It is so many of the least thresholds of their noise."""
_MAD = 1.4826


class Series(NamedTuple):
    """Readings in order of time, with one column of `x` for each explanatory variable."""

    t: np.ndarray
    y: np.ndarray
    x: np.ndarray

    def rows(self, which: slice | np.ndarray) -> "Series":
        return Series(self.t[which], self.y[which], self.x[which])


class Shift(NamedTuple):
    """How far the newest readings lie from a reference, with weather and loads removed."""

    size: float
    threshold: float
    scatter: float
    since: float
    reference: tuple[float, float]
    """The times between which the reference was measured."""
    window_s: float

    @property
    def severity(self) -> float:
        return abs(self.size) / self.threshold


class Scale(NamedTuple):
    """One length of window, and how far its comparison has strayed in the history."""

    window_s: float
    lead_s: float
    """The usual time from the reference to the newest window."""
    rate: float
    scatter: float
    multiple: float
    """The threshold, in scatters."""


class Band(NamedTuple):
    """Where single readings are expected, with weather and loads removed."""

    level: float
    t: float
    x: np.ndarray
    reference: tuple[float, float]


class Speed(NamedTuple):
    """A rate that has lasted for three windows, in the series' unit a second."""

    rate: float
    low: float
    high: float
    usual: float
    since: float
    severity: float
    window_s: float


class _Span(NamedTuple):
    """A step fills the rows from `start` to `end`. Its two sides reach to `first` and `last`."""

    first: int
    start: int
    end: int
    last: int


@dataclass(frozen=True)
class ShiftModel:
    """What a series' history says: the effects of its explanatory variables, and its scatter."""

    effects: np.ndarray
    covariance: np.ndarray
    unsteady: float
    """The share by which the effects may differ from one spell to the next."""
    interval_s: float
    scales: list[Scale]
    jump_threshold: float
    jump_scatter: float
    extent: float
    """The range of its readings, steps and trend aside."""
    steps: list[tuple[float, float]]
    """The time and size of each change in the history, which its scatter leaves out."""

    @classmethod
    def fit(cls, series: Series, celsius: np.ndarray, sigmas: float) -> Self:
        """Learn from a history. `celsius` marks the columns that are temperatures."""
        t, y = series.t, series.y
        interval_s = float(np.median(np.diff(t)))
        window_s, floor = _window_s(t, interval_s), _resolution(y) / 2
        count, spans = np.minimum(np.diff(t) / window_s, 1).sum(), []
        if count < _LONG_HISTORY:
            spans = _step_spans(*cut(series, window_s / _PARTS, interval_s), celsius, floor, sigmas)
        effects, covariance, unsteady = _regress(
            series, *_pairs(t, window_s, spans), _PAIRS_A_WINDOW * count, celsius, floor
        )
        rest, removed = _levelled(series._replace(y=y - series.x @ effects), spans)
        scales: list[Scale] = []
        steps: list[tuple[float, float]] = []
        for factor, fewest in zip(_SCALES, _FEWEST_WINDOWS, strict=True):
            windows = cut(rest, factor * window_s, interval_s)[0]
            if windows.t.size >= fewest or not scales:
                scale, changes = _calibrate(windows, factor * window_s, floor, sigmas)
                scales.append(scale)
                steps = steps if factor > 1 else changes
        calm = np.ones(t.size, bool)
        for at, _ in steps:
            calm &= (t < at - _RECENT * window_s) | (t > at + (_JUMP_REFERENCE + 1) * window_s)
        windows, index = cut(rest, window_s, interval_s)
        departures = rest.y - _references(windows.y, _JUMP_REFERENCE)[index]
        departures = departures[calm] if calm.sum() >= calm.size / 4 else departures
        usual = max(scatter(departures), floor)
        threshold = max(_JUMP_MARGIN * float(np.quantile(np.abs(departures), 0.99)), sigmas * usual)
        steady = rest.y + series.x @ effects - scales[0].rate * (t - t[0])
        noise = max(_deviation(np.diff(steady)), floor)
        extent = max(float(np.ptp(steady)), _LEAST_EXTENT * sigmas * noise)
        steps = removed + steps
        return cls(
            effects, covariance, unsteady, interval_s, scales, threshold, usual, extent, steps
        )

    def rest(self, series: Series) -> Series:
        """Return a series with the effect of weather and loads removed."""
        return series._replace(y=series.y - series.x @ self.effects)

    def windows(self, series: Series, window_s: float, count: int = WINDOWS) -> Series:
        """Return the last `count` windows, with weather and loads removed."""
        return cut(self.rest(series), window_s, self.interval_s)[0].rows(slice(-count, None))

    def effect_stderr(self, change: np.ndarray) -> float:
        """Return the standard error of what a change in the explanatory variables explains."""
        variance = change @ self.covariance @ change + (self.unsteady * change @ self.effects) ** 2
        return float(np.sqrt(variance))

    def shift(self, scale: Scale, windows: Series) -> Shift | None:
        """Return the clearer of the moves of the last two windows, and of the last three."""
        runs = _RUNS if scale.window_s == DAY_S else _RUNS[:1]
        shifts = [
            self._run(scale, windows.rows(slice(-count - _REFERENCE, None)), share)
            for count, share in runs
            if windows.t.size >= count + _REFERENCE
        ]
        return max(shifts, key=lambda each: each.severity, default=None)

    def _run(self, scale: Scale, windows: Series, share: float) -> Shift:
        """The least that the windows after the reference have moved from it."""
        before, now = windows.rows(slice(_REFERENCE)), windows.rows(slice(_REFERENCE, None))
        lead_s = now.t - before.t[_REFERENCE // 2]
        moved = now.y - sorted(before.y)[_REFERENCE // 2] - scale.rate * lead_s
        size = float(min(moved, key=abs)) if moved.min() * moved.max() > 0 else 0.0
        # Across a gap in the readings, a series wanders as a random walk does.
        wander = scale.scatter * np.sqrt(max(1, lead_s[-1] / scale.lead_s))
        error = float(np.hypot(wander, self.effect_stderr(now.x.mean(0) - before.x.mean(0))))
        half_s = scale.window_s / 2
        reference = float(before.t[0] - half_s), float(before.t[-1] + half_s)
        since = float(now.t[0] - half_s)
        return Shift(size, share * scale.multiple * error, error, since, reference, scale.window_s)

    def speed(self, scale: Scale, windows: Series) -> Speed | None:
        """Return the rate, if each of the last three windows has moved on, steadily or faster."""
        windows = windows.rows(slice(-4, None))
        if windows.t.size < 4:
            return None
        elapsed_s = np.diff(windows.t)
        moved = np.diff(windows.y) - scale.rate * elapsed_s
        rates = moved / elapsed_s * np.sign(moved.sum())
        if np.abs(moved).min() < scale.scatter or rates.min() <= 0:
            return None
        if rates.max() > _STEADY ** (2 if (np.diff(rates) > 0).all() else 1) * rates.min():
            return None
        wander = scale.scatter * np.sqrt(max(1, elapsed_s.sum() / scale.lead_s))
        error = np.hypot(wander, self.effect_stderr(windows.x[-1] - windows.x[0]))
        rate = float(np.diff(windows.y)[-1] / elapsed_s[-1])
        spread = float(max(2 * error / elapsed_s.sum(), np.ptp(rates)))
        severity = float(abs(moved.sum()) / (_SPEED_MARGIN * scale.multiple * error))
        since = float(windows.t[0])
        return Speed(
            rate, rate - spread, rate + spread, scale.rate, since, severity, scale.window_s
        )

    def band(self, windows: Series) -> Band:
        """Return the level that single readings are compared with, from the shortest windows."""
        before = windows.rows(slice(-_RECENT - _JUMP_REFERENCE, max(windows.t.size - _RECENT, 1)))
        half_s = self.scales[0].window_s / 2
        reference = float(before.t[0] - half_s), float(before.t[-1] + half_s)
        level = sorted(before.y)[before.y.size // 2]
        return Band(float(level), float(before.t.mean()), before.x.mean(0), reference)

    def half_width(self, band: Band, t: float, x: np.ndarray) -> float:
        """Return how far a single reading may lie from the band's level."""
        scale = self.scales[0]
        wander = scale.scatter * np.sqrt(max(0, (t - band.t) / scale.lead_s - _JUMP_REFERENCE))
        error = np.hypot(wander, self.effect_stderr(x - band.x))
        return float(np.hypot(self.jump_threshold, _JUMP_ERRORS * error))

    def expected(self, series: Series) -> np.ndarray:
        """Return the value that the windows before each reading, and its weather, lead to."""
        rest = self.rest(series)
        windows, index = cut(rest, self.scales[0].window_s, self.interval_s)
        expected: np.ndarray = _references(windows.y, _JUMP_REFERENCE)[index] + series.y - rest.y
        return expected

    def rate(self, series: Series) -> float:
        """Return the rate a second, with weather and loads removed, by Theil and Sen's median.

        Only windows near each other are paired, so that few pairs straddle a step.
        """
        t, y, _ = self.windows(series, self.scales[0].window_s, LATELY)
        later, earlier = np.tril_indices(t.size, -1)
        rates = ((y[later] - y[earlier]) / (t[later] - t[earlier]))[later - earlier <= WINDOWS]
        return float(np.median(rates)) if rates.size else 0.0

    def drift(self, series: Series) -> Shift | None:
        """Compare the last fortnight with the same season of the first year, if there is one."""
        t, y, x = self.rest(series)
        window_s = max(_SEASON_S, 4 * self.interval_s)
        for years in range(int((t[-1] - t[0] + _SEASON_S) / YEAR_S), 0, -1):
            start = max(t[-1] - years * YEAR_S - window_s, t[0])
            if (then := (start <= t) & (t <= start + window_s)).sum() >= _RECENT + 1:
                break
        else:
            return None
        now = t >= t[-1] - window_s
        size = float(np.median(y[now]) - np.median(y[then]))
        seasons = cut(series, window_s, self.interval_s)[0]
        cycle = np.ptp(seasons.y - size * (seasons.t - start) / (t[-1] - window_s - start))
        scale = self.scales[:2][-1]
        error = float(np.hypot(scale.scatter, self.effect_stderr(x[now].mean(0) - x[then].mean(0))))
        threshold = max(_DRIFT_MARGIN * scale.multiple * error, _DRIFT_SHARE * float(cycle))
        reference = float(start), float(start + window_s)
        return Shift(size, threshold, error, reference[1], reference, window_s)


def cut(series: Series, window_s: float, interval_s: float) -> tuple[Series, np.ndarray]:
    """Return the windows that hold readings, counted back from the newest, and each row's window.

    A window has the mean time, the median value and the mean explanatory variables of its rows.
    """
    t, y, x = series
    back = (t[-1] - t + interval_s / 2) // window_s
    starts = np.concatenate([[True], back[1:] != back[:-1]])
    first, index = np.flatnonzero(starts), np.cumsum(starts) - 1
    counts = np.bincount(index)
    ordered = y[np.lexsort((y, index))]
    medians = (ordered[first + counts // 2] + ordered[first + (counts - 1) // 2]) / 2
    means = np.add.reduceat(x, first, dtype=float) / counts[:, None]
    return Series(np.add.reduceat(t, first) / counts, medians, means), index


def _resolution(y: np.ndarray) -> float:
    """The smallest step between readings, or a thousandth of a value that has never moved."""
    steps = np.abs(np.diff(y))
    steps = steps[steps > 1e-9 * np.abs(y[1:])]
    return float(steps.min()) if steps.size else 1e-3 * abs(float(y[0])) or 1e-9


def _window_s(t: np.ndarray, interval_s: float) -> float:
    """Return a day, or a seventh of a shorter history. A gap counts as one window at most."""
    window_s, elapsed_s = DAY_S, np.diff(t)
    for _ in range(_SHORT_HISTORY):
        window_s = min(window_s, float(np.minimum(elapsed_s, window_s).sum()) / _SHORT_HISTORY)
        window_s = max(window_s, interval_s)
    return window_s


def _deviation(values: np.ndarray) -> float:
    """Return a standard deviation about zero that holds while under half the values are wild."""
    return _MAD * float(np.median(np.abs(values)))


def _clear_rate(
    moved: np.ndarray, elapsed_s: np.ndarray, spread: Callable[[np.ndarray], float]
) -> float:
    """Return the median rate of some moves if it makes up most of them, and otherwise zero."""
    rate = float(np.median(moved / elapsed_s))
    clear = abs(rate) * np.median(elapsed_s) > _CLEAR_TREND * spread(moved - rate * elapsed_s)
    return rate if clear and moved.size > _REFERENCE else 0.0


def _step_spans(
    parts: Series, index: np.ndarray, celsius: np.ndarray, floor: float, sigmas: float
) -> list[_Span]:
    """Return where the steps of a short history lie. `index` is the part that each row is in.

    A few steps are in most comparisons of whole windows, so they would pass for scatter, or for
    the effect of the weather. They are in few of the moves from one part of a window to the next.
    A step is a run of unusual moves, which no temperature or load shares, which mostly stays, and
    which is twice the range on either side of it, other steps the same way aside.
    """
    t, _, x = parts
    later = np.arange(1, t.size)
    effects = _regress(parts, later - 1, later, t.size, celsius, floor, _deviation)[0]
    moved, elapsed_s = np.diff(parts.y - x @ effects), np.diff(t)
    moved -= _clear_rate(moved, elapsed_s, _deviation) * elapsed_s
    usual = _deviation(moved[np.abs(moved) <= sigmas * _deviation(moved)])
    steep = np.flatnonzero(np.abs(moved) > sigmas * max(usual, floor))
    rates = np.abs(np.diff(x, axis=0)) / elapsed_s[:, None]
    shared = rates > sigmas * _MAD * np.median(rates, axis=0)
    spans, side = [], _RECENT * _PARTS
    for run in np.split(steep, np.flatnonzero(np.diff(steep) >= _PARTS) + 1) if steep.size else []:
        a, b = run[0], run[-1] + 1
        others = np.setdiff1d(steep[moved[steep] * moved[a:b].sum() > 0], run)
        y = np.append(0, np.cumsum(np.where(np.isin(later - 1, others), 0, moved)))
        before, after = y[max(a - side, 0) : a + 1], y[b : b + side + 1]
        size = abs(np.median(after) - np.median(before))
        least = max(2 * np.ptp(before), 2 * np.ptp(after), np.ptp(y[a : b + 1]) / 2)
        if size > least and not shared[run[np.abs(moved[run]).argmax()]].any():
            rows = index.searchsorted([a - 2, a, b + 1, b + 3])
            spans.append(_Span(rows[0], max(rows[1], 1), min(rows[2], index.size - 1), rows[3]))
    return spans


def _levelled(rest: Series, spans: list[_Span]) -> tuple[Series, list[tuple[float, float]]]:
    """Return a series as if its steps had not happened, and the time and size of each."""
    y, steps = rest.y.copy(), []
    for first, start, end, last in spans:
        level = np.median(y[first:start])
        size = float(np.median(y[end:last]) - level)
        y[start:end], y[end:] = level, y[end:] - size
        steps.append((float(rest.t[start]), size))
    return rest._replace(y=y), steps


def _pairs(t: np.ndarray, window_s: float, spans: list[_Span]) -> tuple[np.ndarray, np.ndarray]:
    """Return the earlier and later rows of pairs some windows apart, with no step between."""
    pairs = []
    for lag_s in window_s * np.array(_PAIR_LAGS):
        later = np.arange(1, t.size, t.size // _MOST_PAIRS + 1)
        earlier = t.searchsorted(t[later] - lag_s, "right") - 1
        pairs.append(np.stack([earlier, later])[:, earlier >= 0])
    earlier, later = np.hstack(pairs)
    for span in spans:
        clear = (later < span.start) | (earlier >= span.end)
        earlier, later = (earlier[clear], later[clear]) if clear.any() else (earlier, later)
    return earlier, later


def _regress(
    series: Series,
    earlier: np.ndarray,
    later: np.ndarray,
    independent: float,
    celsius: np.ndarray,
    floor: float,
    spread: Callable[[np.ndarray], float] = scatter,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the effects, their covariance and unsteadiness, by a regression on differences.

    It is robust. Its prior says that each variable may explain as much as the series moves.
    The pairs of rows overlap, and count as so many `independent` ones.
    """
    t, y, x = series
    count = x.shape[1]
    if not count:
        return np.zeros(0), np.zeros((0, 0)), 0
    dy, dx = y[later] - y[earlier], x[later].astype(float) - x[earlier]
    dx = np.column_stack([dx, t[later] - t[earlier]])  # a steady rate must not pass for an effect
    swing = np.sqrt(np.mean(dx**2, axis=0))
    swing[:count] = np.maximum(swing[:count], np.where(celsius, _LEAST_SWING_C, 0))
    swing[swing == 0] = 1
    dx /= swing
    moved = max(spread(dy), floor)
    share = min(independent, t.size, dy.size) / dy.size
    residual, prior = dy, np.eye(count + 1) / moved**2
    for _ in range(5):
        usual = max(spread(residual), floor)
        weights = share / np.maximum(usual, np.abs(residual) / 2) ** 2
        covariance = np.linalg.inv((dx.T * weights) @ dx + prior)
        effects = covariance @ (dx.T @ (weights * dy))
        residual = dy - dx @ effects
    swing, unsteady = swing[:count], min(_EFFECT_DOUBT, usual / moved)
    return effects[:count] / swing, covariance[:count, :count] / np.outer(swing, swing), unsteady


def _references(values: np.ndarray, count: int) -> np.ndarray:
    """The median of `count` windows that end `_RECENT` before each one, or of the first."""
    medians = np.median(sliding_window_view(values, min(count, values.size)), axis=1)
    return medians[np.maximum(np.arange(values.size) - _RECENT - count + 1, 0)]


def _calibrate(
    windows: Series, window_s: float, floor: float, sigmas: float
) -> tuple[Scale, list[tuple[float, float]]]:
    """Return a scale with its threshold, and the changes in the history that pass it."""
    t, y = windows.t, windows.y
    first = min(_REFERENCE, t.size - 1)
    moved = (y - _references(y, _REFERENCE))[first:]
    lead_s = (t - _references(t, _REFERENCE))[first:]
    usual_lead_s = max(float(np.median(lead_s)), window_s)
    rate, doubt = float(np.median(moved / lead_s)), 0.0
    if t.size < _LONG_HISTORY:
        rate = _clear_rate(moved, lead_s, scatter)
        doubt = _TREND_DOUBT * abs(rate) * usual_lead_s
    moved = (moved - rate * lead_s) / np.sqrt(np.maximum(1, lead_s / usual_lead_s))
    chance = FALSE_ALARMS_A_YEAR * min(max(window_s, DAY_S), 30 * DAY_S) / YEAR_S
    dof = max(min(_TAIL_DOF, moved.size / 2), 2)
    multiple = max(sigmas, -float(special.stdtrit(dof, chance)) * np.sqrt(1 - 2 / _TAIL_DOF))
    beyond = np.abs(moved) > multiple * max(_deviation(moved), doubt, floor)
    lasting = beyond & np.append(beyond[1:] & (moved[1:] * moved[:-1] > 0), True)
    left_out = lasting | np.append(False, lasting[:-1])
    edges = np.flatnonzero(np.diff(left_out, prepend=False, append=False)).reshape(-1, 2)
    changes = [
        (float(t[first + a]), float(y[min(first + b, y.size - 1)] - y[first + a - 2]))
        for a, b in edges
    ]
    usual = max(scatter(moved[~left_out]), scatter(moved[~left_out][-LATELY:]), doubt, floor)
    return Scale(window_s, usual_lead_s, rate, usual, float(multiple)), changes
