"""A series' readings in memory, and the temperatures and loads that explain them."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from spanwise.durations import DAY_S, HOUR_S

KEPT_S = 800 * DAY_S
_LAGS_S = {
    "temperature": (0.0, 12 * HOUR_S, 2 * DAY_S, 8 * DAY_S, 32 * DAY_S),
    "load": (0.0, DAY_S, 8 * DAY_S, 32 * DAY_S),
}
"""The time constants of the low-passed copies. Thick concrete and ground answer in weeks."""
_FRESH_S = 3 * HOUR_S
_FINEST_ROWS = 200
"""A short history is kept as this many rows or more."""


class Rows:
    """Rows of numbers in order of time, thinned to one in `spacing_s` as their span grows."""

    def __init__(self, width: int, spacing_s: float) -> None:
        self._table, self._size = np.empty((1 + width, 64)), 0
        self._spacing_s = spacing_s
        self.first = self.last = -math.inf

    @property
    def t(self) -> np.ndarray:
        return self._table[0, : self._size]

    @property
    def values(self) -> np.ndarray:
        """One row for each time."""
        return self._table[1:, : self._size].T

    def is_due(self, t: float) -> bool:
        """Return whether a row at `t` would be kept."""
        spacing_s = min((self.last - self.first) / _FINEST_ROWS, self._spacing_s)
        return not self._size or not 0 <= t - self.last <= 0.9 * spacing_s

    def fill(self, t: np.ndarray, values: np.ndarray) -> None:
        """Replace the rows with these, thinned."""
        spacing_s = min((t[-1] - t[0]) / _FINEST_ROWS, self._spacing_s) or 1
        kept = np.unique((t - t[0]) // spacing_s, return_index=True)[1]
        self._table, self._size = np.vstack([t[kept], values[kept].T]), kept.size
        self.first, self.last = float(t[0]), float(t[kept[-1]])

    def add(self, t: float, values: Sequence[float]) -> None:
        if t <= self.last:  # a clock was set back, and what it had stamped is void
            self._size = int(self.t.searchsorted(t))
        if self._size == self._table.shape[1]:
            kept = self._table[:, self.t.searchsorted(t - KEPT_S) :]
            self._size = kept.shape[1]
            self._table = np.hstack([kept, np.empty((len(kept), self._size // 4 + 64))])
        self._table[:, self._size] = t, *values
        self._size += 1
        self.first, self.last = float(self._table[0, 0]), t


class Influence:
    """A thermometer or a load, with low-passed copies that stand for its delayed effect."""

    def __init__(self, role: str, readings: Iterable[tuple[float, float]]) -> None:
        self.role = role
        self._lags_s = _LAGS_S[role]
        self.width = len(self._lags_s) + (role == "load")
        self._rows = Rows(self.width + 1, 600)
        self._t, self._fresh_s, self._origin = -math.inf, _FRESH_S, 0.0
        self._now: list[float] = []
        for t, value in readings:
            self.add(t, value)

    def add(self, t: float, value: float) -> None:
        if not self._now:
            self._t, self._origin, self._now = t, value, [value] * self.width
        elapsed_s, self._t = abs(t - self._t), t
        self._now = [
            value + (old - value) * math.exp(-elapsed_s / lag_s) if lag_s else value
            for old, lag_s in zip(self._now, self._lags_s, strict=False)
        ]
        if self.role == "load":  # water presses with the square of its depth
            self._now.append((value - self._origin) ** 2)
        if elapsed_s:  # a reading holds until the next is overdue
            self._fresh_s = max(_FRESH_S, 2 * elapsed_s, 0.8 * self._fresh_s)
        if self._rows.is_due(t):
            self._rows.add(t, [*self._now, self._fresh_s])

    def now(self, t: float) -> list[float] | None:
        """Return its copies at a time near the present, or None if it has no fresh reading."""
        if self._t > t:
            [row] = self.at(np.array([t])).tolist()
            return None if math.isnan(row[0]) else row
        return self._now if t - self._t <= self._fresh_s else None

    def at(self, t: np.ndarray) -> np.ndarray:
        """Return its copies at each time, as NaN where it had no fresh reading."""
        if not self._now:
            return np.full((t.size, self.width), np.nan)
        last = np.maximum(self._rows.t.searchsorted(t, "right") - 1, 0)
        rows = self._rows.values[last]
        rows[np.abs(t - self._rows.t[last]) > rows[:, -1]] = np.nan
        return rows[:, :-1]
