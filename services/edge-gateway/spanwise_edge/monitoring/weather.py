"""A structure's temperature, from however many thermometers it has."""

import math
from bisect import bisect_right
from statistics import median
from typing import NamedTuple

from pydantic import BaseModel

from spanwise_edge.monitoring.settings import DAY_S, HOUR_S

LAGS_S = (0.0, 2 * HOUR_S, 5 * HOUR_S, 12 * HOUR_S)
"""Concrete follows the air by hours. Each baseline picks the lag that explains it best."""
COLDEST_C, HOTTEST_C = -60.0, 84.0
"""Beyond these a thermometer is broken; a common digital one says 85 when it resets."""
FROST_C = 3.0
_FRESH_S = 3 * HOUR_S
_THAW_S = 2 * DAY_S
_SPACING_S = 600.0
_KEPT = 300


class Conditions(NamedTuple):
    t: float
    lagged_c: tuple[float, ...]
    frost_t: float | None
    """When it was last cold enough for ice."""

    @property
    def may_be_frozen(self) -> bool:
        return self.frost_t is not None and self.t - self.frost_t < _THAW_S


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
        """The conditions measured nearest to `t`, unless that is too long ago to tell."""
        after = bisect_right(self.recent, t, key=lambda row: row.t)
        near = self.recent[max(after - 1, 0) : after + 1]
        nearest = min(near, key=lambda row: abs(row.t - t), default=None)
        return nearest if nearest and abs(nearest.t - t) <= _FRESH_S else None
