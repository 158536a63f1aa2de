"""Finds faults in gauges and thermometers. The thresholds are engineering judgement.

A wrong temperature looks like a changed structure, so a suspect thermometer is left out. A
thunderstorm makes a sound thermometer leap too: what tells them apart is the day that follows,
and whether the structure's readings moved as they would have in real weather.
"""

import math
from collections.abc import Callable
from statistics import median
from typing import NamedTuple, Self

from pydantic import BaseModel

from spanwise.durations import DAY_S, HOUR_S
from spanwise.monitoring.detectors.sensor_faults import SensorFault
from spanwise.monitoring.temperature import COLDEST_C, HOTTEST_C
from spanwise.signals import units

ABSURD = 1e15
_POSSIBLE = {"degC": (COLDEST_C, HOTTEST_C), "rad": (-math.tau, math.tau)}
_NO_READING = {-6999.0, -7999.0, -9999.0, -99999.0, -999999.0, 99999.0, 999999.0}
"""What loggers write in place of a reading."""
_MARK_DECIMALS = 6
_LEAP_C, _LEAP_C_PER_H = 3.0, 2.0
_BEYOND_C = 10.0
"""After a leap, this far past its own readings is a fault at once."""
_SEASON_C_PER_DAY = 0.3
_NEAR_ZERO_C = 5.0
"""Any weather, scaled down tenfold, lies within this."""
_STRIKES = 3
_FEWEST_DAYS, _DAYS = 3, 14
_WITNESSED_C = 8.0
"""After a leap of this size, the structure's readings must have followed."""
_UNLIKE, _STILL_UNLIKE = 5, 3
"""A day's swing is unlike the others by this factor, or by the second once it is suspect."""
_SHRUNK_S = 12 * HOUR_S
"""Half a day holds half of the daily swing, so a shrunken one is suspect before the day ends."""
_WILD_SWING_C = 15.0
_USUAL_MARGIN = 1.5
"""A leap, or a run of one value, is suspect at this multiple of the largest so far."""
_STUCK_READINGS, _STUCK_S, _STUCK_MARGIN = 12, 6 * HOUR_S, 5
_LIVELY = 20
"""Changes before a gauge can be stuck. A dry drain reads zero for months, and is not."""

Witness = Callable[[float, float], bool | None]
"""Whether the structure followed a leap, at a time, of so many degrees. None if it cannot say."""


def out_of_range(value: float, unit: str, sent: str) -> SensorFault | None:
    """Return the fault of an impossible value. A logger's mark is known in the unit it was sent."""
    si, si_unit = units.to_si(value, unit)
    marked = round(units.from_si(si, sent), _MARK_DECIMALS) in _NO_READING
    low, high = _POSSIBLE.get(si_unit, (-math.inf, math.inf))
    if abs(value) > ABSURD or marked or not low <= si <= high:
        return SensorFault("out of range", observed=value)
    return None


class GaugeCheck(BaseModel):
    """The check of one gauge, which is stuck if it repeats a value far longer than ever."""

    t: float
    value: float
    same_since: float
    repeats: int = 0
    longest_s: float = 0
    changes: int = 0

    def check(self, t: float, value: float, unit: str, sent: str) -> SensorFault | None:
        if value != self.value:
            if not self._is_stuck():
                self.longest_s = max(self.longest_s, t - self.same_since)
            self.same_since, self.repeats, self.changes = t, 0, self.changes + 1
        self.t, self.value, self.repeats = t, value, self.repeats + 1
        stuck = SensorFault("stuck", observed=value) if self._is_stuck() else None
        return out_of_range(value, unit, sent) or stuck

    def may_be_stuck(self) -> bool:
        return self._has_repeated(2, _USUAL_MARGIN * self.longest_s)

    def _is_stuck(self) -> bool:
        return self._has_repeated(_STUCK_READINGS, max(_STUCK_S, _STUCK_MARGIN * self.longest_s))

    def _has_repeated(self, times: int, for_s: float) -> bool:
        lively = self.changes >= _LIVELY
        return lively and self.repeats >= times and self.t - self.same_since > for_s


class Day(NamedTuple):
    start: float
    low: float
    high: float
    step: float = 0
    """The most that it moved between two readings, beyond what the time between them allows."""

    @property
    def swing(self) -> float:
        return self.high - self.low

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    def including(self, celsius: float, step: float = 0) -> "Day":
        low, high = min(self.low, celsius), max(self.high, celsius)
        return Day(self.start, low, high, max(self.step, step))


class ThermometerCheck(BaseModel):
    """The check of one thermometer against its own last two weeks."""

    t: float
    celsius: float
    """The last reading that was no lone glitch."""
    today: Day
    days: list[Day] = []
    """The latest that were believed."""
    seen_c: tuple[float, float]
    glitch: bool = False
    strikes: int = 0
    """One for each day unlike its others, and two for a leap. A typical day clears them."""
    leap: tuple[float, float] | None = None
    """The time and size of a large leap that has not been undone, nor borne out."""
    refuted: bool = False
    """The structure did not follow that leap, so only a leap back restores belief."""
    shrunk: Day | None = None
    """The latest readings, for as long as they have looked like weather scaled down."""

    @classmethod
    def first(cls, t: float, celsius: float) -> Self:
        return cls(t=t, celsius=celsius, today=Day(t, celsius, celsius), seen_c=(celsius, celsius))

    @property
    def believed(self) -> bool:
        shrunk = self.shrunk and self.t - self.shrunk.start >= _SHRUNK_S
        return not (self.glitch or self.strikes or shrunk)

    def skip(self, t: float) -> None:
        """Pass over a plainly wrong reading, so that it does not count as a gap in time."""
        self.t = t

    def check(
        self, t: float, celsius: float, followed: Witness = lambda t, by: None
    ) -> SensorFault | None:
        step = abs(celsius - self.celsius) - _LEAP_C_PER_H * abs(t - self.t) / HOUR_S
        # One in the sun leaps every day, and that is typical for it.
        leapt = step > max([_LEAP_C, *(_USUAL_MARGIN * day.step for day in self.days)])
        self.t, self.glitch = t, leapt and not (self.glitch or self.strikes)
        if self.glitch:
            return None
        moved = celsius - self.celsius
        if self.leap and moved * self.leap[1] < 0 and abs(moved) > _WITNESSED_C:
            self.leap, self.refuted = None, False
        if leapt and not self.strikes:
            self._keep_today()
            self.today, self.strikes = Day(t, celsius, celsius), _STRIKES - 1
            self.leap = (t, moved) if abs(moved) > _WITNESSED_C else None
        elif abs(t - self.today.start) >= DAY_S:
            self._end_day(followed)
            self._keep_today()
            self.today = Day(t, celsius, celsius)
        self.today, self.celsius = self.today.including(celsius, step), celsius
        spell = (self.shrunk or Day(t, celsius, celsius)).including(celsius)
        self.shrunk = spell if self._is_shrunk(spell, _UNLIKE) else None
        if self.strikes and len(self.days) > 1 and self._beyond(celsius) > _BEYOND_C:
            self.strikes = max(self.strikes, _STRIKES)
        if self.strikes < _STRIKES:
            return None
        name = "gain or offset" if self.today.swing else "stuck"
        return SensorFault(name, self.days[-1].middle, celsius)

    def _end_day(self, followed: Witness) -> None:
        swings_as_usual = self._swings_as_usual()
        moved = self.strikes and len(self.days) >= _FEWEST_DAYS and self._beyond(self.today.middle)
        typical = swings_as_usual and moved <= _BEYOND_C / 2
        # An offset is put to the test at once, before the weather brings it back into range.
        if swings_as_usual and self.leap and not self.refuted:
            before = median(day.middle for day in self.days[-_STRIKES:])
            lasted = (self.today.middle - before) / self.leap[1] > 0.5
            self.refuted = lasted and followed(*self.leap) is False
            self.leap = self.leap if self.refuted else None
        self.strikes = _STRIKES if self.refuted else 0 if typical else self.strikes + 1

    def _keep_today(self) -> None:
        if not self.strikes:
            self.days = [*self.days[1 - _DAYS :], self.today]
            self.seen_c = min(self.seen_c[0], self.today.low), max(self.seen_c[1], self.today.high)

    def _beyond(self, celsius: float) -> float:
        """How far past what it has lately read, less what the season may have done since."""
        last = self.days[-1]
        low, high = min(day.low for day in self.days), max(day.high for day in self.days)
        if min(celsius, last.low) < 0:  # fronts and föhn winds leap into and out of frost
            low, high = self.seen_c
        season_c = _SEASON_C_PER_DAY * abs(self.t - last.start) / DAY_S
        return max(low - celsius, celsius - high) - season_c

    def _is_shrunk(self, spell: Day, ratio: float) -> bool:
        if len(self.days) < _FEWEST_DAYS or max(spell.high, -spell.low) >= _NEAR_ZERO_C:
            return False
        return spell.swing * ratio < median(day.swing for day in self.days) - 1

    def _swings_as_usual(self) -> bool:
        if len(self.days) < _FEWEST_DAYS:
            return True
        today, typical = self.today, median(day.swing for day in self.days)
        ratio = _STILL_UNLIKE if self.strikes else _UNLIKE
        grown = today.swing > max(ratio * typical, _WILD_SWING_C)
        return not (self._is_shrunk(today, ratio) or grown)
