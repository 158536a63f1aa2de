"""Finds events in a stream of vibration, and tells extreme ones from ordinary traffic.

A channel's level is how far it swings to both sides within a second, so neither a spike nor a step
of a faulty sensor counts. An event is a level well above the quiet one. It is extreme if it also
goes well beyond the largest events of the last month, and beyond what could matter to a structure.
The thresholds are engineering judgement.
"""

import math

import numpy as np
from pydantic import BaseModel

from spanwise.durations import DAY_S
from spanwise.signals import units
from spanwise.signals.types import Record

START_RATIO, END_RATIO = 6, 3
"""An event starts and ends at these multiples of the quiet level."""
QUIET_S, LONGEST_S = 5, 300
EXTREME_RATIO, USUAL_RANK, USUAL_DAYS = 3, 5, 30
"""An extreme event is three times the fifth largest of the last 30 days, so a few earthquakes do
not become usual, and heavy trains soon do."""
OVER_ORDINARY = 1.5
"""It is also this far above the largest ordinary event, which may be a train that runs weekly."""
LEAST_EXTREME = {"acceleration": 0.02 * units.GRAVITY, "velocity": 0.01}
LEAST_EXTREME_RATIO = 200
"""This multiple of the quiet level stands in for `LEAST_EXTREME` where the unit is unknown."""
FIRST_DAY_FACTOR = 5
"""Until a day of traffic has been seen, the least extreme level is this many times higher."""
FIRST_DAY_M_S = 0.15
"""Until then, it must also move this fast. Traffic is strong at high frequencies, and so is slow:
a deck at the limit for ballasted track, 3.5 m/s² (EN 1990, A2.4.4.2.1), has 0.14 m/s at 4 Hz."""
LEAST_RATE_HZ = 8
_SETTLING_S = 60
_SECONDS_AT_ONCE = 60


class SensorEvent(BaseModel):
    """A stretch of unusual vibration at one sensor. Its `start` identifies it."""

    start: float
    end: float
    """The end of its last loud second so far."""
    over: bool = False
    extreme_at: float | None = None
    """The time at which it was found to be extreme, or None for an ordinary event."""
    levels: dict[str, float] = {}
    """Each channel's highest level, in SI."""
    strength: float = 0
    """The highest level of any channel, as a multiple of the least that can be extreme."""


class Trigger(BaseModel):
    """The trigger of one sensor's channels. Its fields are its whole state."""

    quiet: dict[str, float] = {}
    """Each channel's median level, in SI."""
    watched_s: int = 0
    largest: dict[int, dict[str, list[float]]] = {}
    """The highest levels of events, by day and channel."""
    ordinary: dict[str, tuple[int, float]] = {}
    """The day and level of each channel's largest recent event that was not extreme."""
    event: SensorEvent | None = None
    second: int | None = None
    """The second that is being filled. Earlier samples are ignored."""
    unfinished: dict[str, list[float]] = {}

    def add(self, record: Record) -> list[SensorEvent]:
        """Return each event as it starts, turns extreme and ends, in the next record."""
        rows = [row for row, unit in enumerate(record.units) if can_trigger(unit)]
        if not rows or record.rate_hz < LEAST_RATE_HZ or not record.samples.size:
            return []
        record = units.in_si(record)
        names = [record.channels[row] for row in rows]
        quantities = [units.quantity(record.units[row]) or "" for row in rows]
        steps = np.arange(record.samples.shape[1]) + 0.25  # clear of rounding at whole seconds
        seconds = np.floor(record.start + steps / record.rate_hz).astype(int)
        samples = record.samples[rows]
        if self.second is not None:
            held = _padded([self.unfinished.get(name, []) for name in names])
            samples = np.hstack(
                [held, samples[:, (first := np.searchsorted(seconds, self.second)) :]]
            )
            seconds = np.concatenate([np.full(held.shape[1], self.second), seconds[first:]])
        if not len(seconds):
            return []
        starts = np.flatnonzero(np.diff(seconds, prepend=seconds[0] - 1))
        news = []
        for low in range(0, len(starts) - 1, _SECONDS_AT_ONCE):
            edges = starts[low : low + _SECONDS_AT_ONCE + 1]
            table = _by_second(samples, edges)
            levels = _levels(table.reshape(-1, table.shape[2])).reshape(table.shape[:2]).tolist()
            for second, own, part in zip(seconds[edges[:-1]].tolist(), levels, table, strict=True):
                news += self._judge(second, names, quantities, own, part)
        self.second = int(seconds[-1])
        known = (row[np.isfinite(row)].tolist() for row in samples[:, starts[-1] :])
        self.unfinished = dict(zip(names, known, strict=True))
        return news

    def finish(self) -> list[SensorEvent]:
        """End the open event, if there is one, as when the data ends or the sensor falls silent."""
        if (event := self.event) is None:
            return []
        self.event, day = None, int(event.start // DAY_S)
        self.largest = {d: peaks for d, peaks in self.largest.items() if d > day - USUAL_DAYS}
        today = self.largest.setdefault(day, {})
        for name, level in event.levels.items():
            today[name] = sorted([*today.get(name, []), level])[-USUAL_RANK:]
        if event.extreme_at is None:
            self.accept(event.start, event.levels)
        return [event.model_copy(update={"over": True})]

    def accept(self, t: float, levels: dict[str, float]) -> None:
        """Take an event's levels for ordinary, so that its like is not extreme for 30 days."""
        for name, level in levels.items():
            if level >= self._largest_ordinary(name, t):
                self.ordinary[name] = int(t // DAY_S), level

    def may_be_extreme(self, record: Record) -> bool:
        """Return whether a record swings far enough to be extreme. It is quick, and only reads."""
        halves = np.fmax.reduce(record.samples, 1) - np.fmin.reduce(record.samples, 1)
        for name, unit, half in zip(record.channels, record.units, halves / 2, strict=True):
            if can_trigger(unit):
                level = units.to_si(float(half), unit)[0]
                least = self._least(name, units.quantity(unit) or "") * self._caution
                least = max(least, END_RATIO * self.quiet.get(name, 0))
                if level > least and level > self._unusual(name, record.start):
                    return True
        return False

    @property
    def _caution(self) -> int:
        return FIRST_DAY_FACTOR if self.watched_s < DAY_S else 1

    def _least(self, name: str, quantity: str) -> float:
        return LEAST_EXTREME.get(quantity) or LEAST_EXTREME_RATIO * self.quiet.get(name, math.inf)

    def _judge(
        self,
        second: int,
        names: list[str],
        quantities: list[str],
        levels: list[float],
        samples: np.ndarray,
    ) -> list[SensorEvent]:
        news, event, caution = [], self.event, self._caution
        if event and (second - event.end >= QUIET_S or second - event.start >= LONGEST_S):
            news, event = self.finish(), None
        loud, extreme, strength = False, False, 0.0
        for row, (name, quantity, level) in enumerate(zip(names, quantities, levels, strict=True)):
            quiet, least = self.quiet.get(name, math.inf), self._least(name, quantity)
            strength, least = max(strength, level / least), least * caution
            loud |= level > (END_RATIO if event else START_RATIO) * quiet
            if event and event.extreme_at:  # a record that starts in it has no quiet level
                loud |= level > least / EXTREME_RATIO
            elif level > least and self._stands_out(level, quiet, least):
                is_unusual = level > self._unusual(name, second)
                extreme |= is_unusual and self._is_no_traffic(name, quantity, samples[row], second)
        if extreme or loud:
            changed = event is None or extreme
            event = self.event = event or SensorEvent(start=second, end=second)
            event.end, event.strength = second + 1.0, max(event.strength, strength)
            event.levels = event.levels | {
                name: max(level, event.levels.get(name, 0))
                for name, level in zip(names, levels, strict=True)
            }
            event.extreme_at = event.end if extreme else event.extreme_at
            news += [event.model_copy()] if changed else []
        self._learn(names, levels)
        return news

    def _stands_out(self, level: float, quiet: float, least: float) -> bool:
        """A machine that always shakes this hard is no event. But a record may start within one."""
        has_just_begun = self.watched_s < _SETTLING_S
        return level > END_RATIO * quiet or (has_just_begun and level > FIRST_DAY_FACTOR * least)

    def _is_no_traffic(self, name: str, quantity: str, samples: np.ndarray, t: float) -> bool:
        """On the first day the heaviest traffic is yet to be seen, so only speed can tell."""
        if self.watched_s >= DAY_S:
            return True
        if not quantity:
            return self._usual(name, t) > 0
        motion = samples[np.isfinite(samples)]
        if quantity == "acceleration":
            motion = np.cumsum(motion - motion.mean()) / len(motion)  # they span one second
        return bool(np.ptp(motion) / 2 > FIRST_DAY_M_S)

    def _unusual(self, name: str, t: float) -> float:
        usual, ordinary = self._usual(name, t), self._largest_ordinary(name, t)
        return max(EXTREME_RATIO * usual, OVER_ORDINARY * ordinary)

    def _largest_ordinary(self, name: str, t: float) -> float:
        day, level = self.ordinary.get(name, (0, 0.0))
        return level if day > t // DAY_S - USUAL_DAYS else 0

    def _usual(self, name: str, t: float) -> float:
        days = (day for d, day in self.largest.copy().items() if d > t // DAY_S - USUAL_DAYS)
        levels = sorted(level for day in days for level in day.get(name, []))
        return levels[-USUAL_RANK] if len(levels) >= USUAL_RANK else 0

    def _learn(self, names: list[str], levels: list[float]) -> None:
        """Step each quiet level towards the median: quickly at first, then by 0.5% a second."""
        if not any(levels):
            return
        self.watched_s += 1
        step, quiet = math.exp(max(2 / (self.watched_s + 2), 0.005)), self.quiet
        for name, level in zip(names, levels, strict=True):
            if level:
                old = quiet.get(name, level)
                quiet[name] = old * step ** ((level > old) - (level < old))


def can_trigger(unit: str) -> bool:
    """Whether a channel with this unit may hold vibration."""
    return units.quantity(unit) in (None, *LEAST_EXTREME)


def _padded(rows: list[list[float]]) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([row + [np.nan] * (width - len(row)) for row in rows])


def _by_second(samples: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the samples between edges as (seconds, channels, time), filled up with NaN."""
    index = edges[:-1, None] + np.arange(np.diff(edges).max())
    table = np.where(index < edges[1:, None], samples.take(index, 1, mode="clip"), np.nan)
    return table.swapaxes(0, 1)


def _levels(samples: np.ndarray) -> np.ndarray:
    """Return the smaller of each channel's swings above and below its median, less one outlier."""
    counts = np.isfinite(samples).sum(axis=1)
    if counts.max() < LEAST_RATE_HZ:
        return np.zeros(len(samples))
    ordered, rows = np.sort(samples, axis=1), np.arange(len(samples))
    low, middle, high = ordered[:, 1], ordered[rows, counts // 2], ordered[rows, counts - 2]
    return np.where(counts >= LEAST_RATE_HZ, np.minimum(high - middle, middle - low), 0)
