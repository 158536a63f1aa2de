"""Follows one series: keeps its history, refits its model, and measures each new reading."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spanwise.durations import DAY_S, HOUR_S
from spanwise.monitoring.baseline import FEWEST
from spanwise.monitoring.influences import Influence, Rows
from spanwise.monitoring.shifts import WINDOWS, Band, Series, Shift, ShiftModel, Speed
from spanwise.monitoring.temperature import LAGS_S

TEMPERATURE = ""
"""Among the names of influences, the structure's temperature: the median of its thermometers."""
JUMP_READINGS = 3
_LOOKS = 4
"""How often in its own window each comparison is made."""
_REFIT_SHARE, _REFIT_S = 0.1, 7 * DAY_S
"""The model is fitted again when the history has grown by this share, or this time."""
_ENOUGH_S = 30 * DAY_S
"""An influence that came late is used once it covers half of the history, or this time."""
_BLIND_EXTENTS = 2.0
"""A series is not judged while its thresholds are this many times its range, or more."""
NO_TEMPERATURE = (math.nan,) * len(LAGS_S)


class Comparisons(NamedTuple):
    """What one reading showed. Most readings are only checked for a jump."""

    shifts: list[Shift]
    speeds: list[Speed]
    looked: bool
    """Whether the shortest windows were compared."""
    refitted: bool


class ModelledSeries:
    """One series with its model. All of it can be made again from the stored readings."""

    def __init__(self, influences: Mapping[str, Influence], sigmas: float) -> None:
        self.rows = Rows(1 + len(LAGS_S), HOUR_S)
        self.uses: tuple[str, ...] = ()
        """The influences that the present model removes."""
        self.lacks: tuple[str, ...] = ()
        """Those that the history has, and the present has not."""
        self.expected = self.half_width = math.nan
        self.shift_threshold = math.inf
        """That of the shortest windows, when they were last compared."""
        self.per_c = 0.0
        """The effect of a degree that lasts, by the last model that had a temperature."""
        self.model: ShiftModel | None = None
        self._influences, self._sigmas = influences, sigmas
        self._models: dict[tuple[str, ...], ShiftModel | None] = {}
        self._known: list[str] = []
        self._fitted_t = -math.inf
        self._looked_t: dict[int, float] = {}
        self._band: Band | None = None
        self._latest: deque[tuple[float, float, Sequence[float] | None]] = deque(
            maxlen=JUMP_READINGS
        )

    def extend(self, t: np.ndarray, y: np.ndarray, lagged_c: np.ndarray) -> None:
        """Take up a stored history at once."""
        self.rows.fill(t, np.column_stack([y, lagged_c]))
        for at, value, *celsius in np.column_stack([t, y, lagged_c])[-JUMP_READINGS:].tolist():
            self._latest.append((at, value, None if math.isnan(celsius[0]) else celsius))

    def add(self, t: float, y: float, lagged_c: Sequence[float] | None) -> None:
        self._latest.append((t, y, lagged_c))
        if self.rows.is_due(t):
            self.rows.add(t, (y, *(lagged_c or NO_TEMPERATURE)))

    def measure(self, learned_until: float, calm: Sequence[float] = ()) -> Comparisons:
        """Judge the reading that was added last. The model always has the baseline to go on.

        `calm` is each scale's scatter before an open change. A gauge that keeps moving widens its
        own scatter, which would hide that it speeds up.
        """
        t, y, lagged_c = self._latest[-1]
        refit = not 0 <= t - self._fitted_t < min(_REFIT_SHARE * (t - self.rows.first), _REFIT_S)
        if refit:
            self._fitted_t, self._models, self._known = t, {}, self._well_known()
        x = self._x(t, lagged_c)
        if refit or x is None or self._is_due(0, t):
            self._choose_model(t, lagged_c, learned_until)
            x = self._x(t, lagged_c)
        measured = Comparisons([], [], self._is_due(0, t), refit)
        if (model := self.model) is None or x is None:
            return measured._replace(looked=False)
        for index, scale in enumerate(model.scales):
            if self._is_due(index, t) and (tail := self.tail(scale.window_s)).t.size:
                self._looked_t[index] = t
                windows = model.windows(tail, scale.window_s)
                self._band = self._band if index else model.band(windows)
                shift = model.shift(scale, windows)
                measured.shifts.extend(filter(None, [shift]))
                if not index:
                    self.shift_threshold = shift.threshold if shift else math.inf
                scatter = min([scale.scatter, *([] if self.lacks else calm[index : index + 1])])
                speed = model.speed(scale._replace(scatter=scatter), windows)
                measured.speeds.extend(filter(None, [speed]))
        if band := self._band:
            self.expected = band.level + float(x @ model.effects)
            if measured.looked or abs(y - self.expected) > model.jump_threshold:
                self.half_width = model.half_width(band, t, x)
                measured.shifts.extend(self._jump(model, band))
        return measured

    @property
    def is_blind(self) -> bool:
        """Whether a change far beyond the series' whole range would pass every test."""
        least = min(self.half_width, self.shift_threshold)
        return self.model is not None and least > _BLIND_EXTENTS * self.model.extent

    def series(self, rows: slice = slice(None)) -> Series:
        """Return the rows that have every influence in use."""
        t, values = self.rows.t[rows], self.rows.values[rows]
        x = np.hstack([np.empty((t.size, 0)), *(self._columns(name, rows) for name in self.uses)])
        return Series(t, values[:, 0], x).rows(~np.isnan(x).any(axis=1))

    def between(self, start: float, end: float) -> Series:
        return self.series(slice(*self.rows.t.searchsorted([start, end])))

    def tail(self, window_s: float, count: int = WINDOWS) -> Series:
        return self.series(self._tail_rows(window_s, count))

    def model_of(self, series: Series) -> ShiftModel:
        """Return the model that these rows alone give."""
        return ShiftModel.fit(series, self._celsius(), self._sigmas)

    def _tail_rows(self, window_s: float, count: int) -> slice:
        """The rows of the last `count` windows. A gap holds no window."""
        t = self.rows.t
        first = t.size
        for _ in range(count + 1):
            first = first and int(t.searchsorted(t[first - 1] - window_s))
        return slice(first, None)

    def _is_due(self, scale: int, t: float) -> bool:
        window_s = self.model.scales[scale].window_s if self.model else 0
        return not 0 <= t - self._looked_t.get(scale, -math.inf) < window_s / _LOOKS

    def _columns(self, name: str, rows: slice) -> np.ndarray:
        if name == TEMPERATURE:
            return self.rows.values[rows, 1:]
        return self._influences[name].at(self.rows.t[rows])

    def _now(self, name: str, t: float, lagged_c: Sequence[float] | None) -> Sequence[float] | None:
        return lagged_c if name == TEMPERATURE else self._influences[name].now(t)

    def _x(self, t: float, lagged_c: Sequence[float] | None) -> np.ndarray | None:
        x: list[float] = []
        for name in self.uses:
            if (copies := self._now(name, t, lagged_c)) is None:
                return None
            x += copies
        return np.array(x)

    def _share(self, name: str, rows: slice) -> float:
        return 1 - float(np.isnan(self._columns(name, rows)[:, 0]).mean())

    def _well_known(self) -> list[str]:
        least = min(0.5, _ENOUGH_S / max(self.rows.last - self.rows.first, 1))
        names = (TEMPERATURE, *self._influences)
        return [name for name in names if self._share(name, slice(None)) >= least]

    def _choose_model(self, t: float, lagged_c: Sequence[float] | None, until: float) -> None:
        """Use the influences that are there now, and were there for most of the last windows."""
        window_s = self.model.scales[0].window_s if self.model else DAY_S
        lately = self._tail_rows(window_s, WINDOWS)
        present = tuple(
            name
            for name in self._known
            if self._now(name, t, lagged_c) is not None and self._share(name, lately) > 0.5
        )
        before = self.model
        for uses in (present, ()):
            self.uses = uses
            if self.uses not in self._models:
                self._models[self.uses] = self._fit(until)
            self.model = self._models[self.uses]
            if self.model:
                break
        self.lacks = tuple(name for name in self._known if name not in self.uses)
        if self.model is not before:
            self._looked_t, self._band = {}, None

    def _fit(self, learned_until: float) -> ShiftModel | None:
        """Fit all but the newest readings, so that a change under way is not learned."""
        series, span_s = self.series(), self.rows.last - self.rows.first
        settled = series.t < min(self._latest[0][0], self.rows.last - min(span_s / 4, 2 * DAY_S))
        series = series.rows(settled | (series.t <= learned_until))
        if series.t.size < FEWEST:
            return None
        model, celsius = self.model_of(series), self._celsius()
        self.per_c = float(model.effects[celsius].sum()) if celsius.any() else self.per_c
        return model

    def _celsius(self) -> np.ndarray:
        """Which of the columns in use are temperatures."""
        celsius: list[bool] = []
        for name in self.uses:
            each = self._influences.get(name)
            celsius += [each.role == "temperature"] * each.width if each else [True] * len(LAGS_S)
        return np.array(celsius, bool)

    def _jump(self, model: ShiftModel, band: Band) -> list[Shift]:
        """The least departure of the last few readings, if all are on one side of the band."""
        departures = [
            y - band.level - float(x @ model.effects)
            for t, y, lagged_c in self._latest
            if (x := self._x(t, lagged_c)) is not None
        ]
        if len(departures) < JUMP_READINGS or min(departures) * max(departures) <= 0:
            return []
        size, window_s = min(departures, key=abs), model.scales[0].window_s
        since = self._latest[0][0]
        return [Shift(size, self.half_width, model.jump_scatter, since, band.reference, window_s)]
