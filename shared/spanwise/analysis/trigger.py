"""Finds events in a stream of vibration, and tells extreme ones from ordinary traffic.

A channel's level is how far it swings to both sides within a second, so neither a spike nor a step
of a faulty sensor counts. An event is a level well above the quiet one. It is extreme if it also
goes well beyond the largest events of the last month, and beyond what could matter to a structure.
The thresholds are engineering judgement.
"""

import numpy as np
from pydantic import BaseModel

from spanwise.signals import units
from spanwise.signals.types import Record

START_RATIO, END_RATIO = 6, 3
"""An event starts and ends at these multiples of the quiet level."""
QUIET_S, LONGEST_S = 5, 300
EXTREME_RATIO, USUAL_RANK, USUAL_DAYS = 3, 5, 30
"""An extreme event is three times the fifth largest of the last 30 days, so a few earthquakes do
not become usual, and heavy trains soon do."""
LEAST_EXTREME = {"acceleration": 0.02 * units.GRAVITY, "velocity": 0.01}
LEAST_EXTREME_RATIO = 200
"""This multiple of the quiet level stands in for `LEAST_EXTREME` where the unit is unknown."""
FIRST_DAY_FACTOR = 5
"""Until a day of traffic has been seen, the least extreme level is this many times higher."""
LEAST_RATE_HZ = 8
_DAY_S = 86400


class Event(BaseModel):
    """A stretch of unusual vibration. Its `start` identifies it."""

    start: float
    end: float
    """The end of its last loud second so far."""
    over: bool = False
    extreme_at: float | None = None
    """The time at which it was found to be extreme, or None for an ordinary event."""
    levels: dict[str, float] = {}
    """Each channel's highest level, in SI."""


class Trigger(BaseModel):
    """The trigger of one sensor's channels. Its fields are its whole state."""

    quiet: dict[str, float] = {}
    """Each channel's median level, in SI."""
    watched_s: int = 0
    largest: dict[int, dict[str, list[float]]] = {}
    """The highest levels of events, by day and channel."""
    event: Event | None = None
    second: int | None = None
    """The second that is being filled. Earlier samples are ignored."""
    unfinished: dict[str, list[float]] = {}

    def add(self, record: Record) -> list[Event]:
        """Return each event as it starts, turns extreme and ends, in the next record."""
        rows = [row for row, unit in enumerate(record.units) if can_trigger(unit)]
        if not rows or record.rate_hz < LEAST_RATE_HZ or not record.samples.size:
            return []
        record = units.in_si(record)
        names = [record.channels[row] for row in rows]
        least = np.array(
            [LEAST_EXTREME.get(units.quantity(record.units[row]) or "", np.nan) for row in rows]
        )
        steps = np.arange(record.samples.shape[1]) + 0.25  # clear of rounding at whole seconds
        seconds = np.floor(record.start + steps / record.rate_hz).astype(int)
        cuts = np.flatnonzero(np.diff(seconds)) + 1
        parts = np.split(record.samples[rows], cuts, axis=1)
        news, held = [], _padded([self.unfinished.get(name, []) for name in names])
        for second, part in zip(seconds[np.append(0, cuts)].tolist(), parts, strict=True):
            if self.second is not None and second < self.second:
                continue
            if self.second is not None and second > self.second:
                news += self._judge(self.second, names, _levels(held), least)
                held = held[:, :0]
            self.second, held = second, np.hstack([held, part])
        known = (row[np.isfinite(row)].tolist() for row in held)
        self.unfinished = dict(zip(names, known, strict=True))
        return news

    def finish(self) -> list[Event]:
        """End the open event, if there is one, as when the data ends or the sensor falls silent."""
        if (event := self.event) is None:
            return []
        self.event, day = None, int(event.start // _DAY_S)
        self.largest = {d: peaks for d, peaks in self.largest.items() if d > day - USUAL_DAYS}
        today = self.largest.setdefault(day, {})
        for name, level in event.levels.items():
            today[name] = sorted([*today.get(name, []), level])[-USUAL_RANK:]
        return [event.model_copy(update={"over": True})]

    def _judge(
        self, second: int, names: list[str], levels: np.ndarray, least: np.ndarray
    ) -> list[Event]:
        news = []
        if self.event and (
            second - self.event.end >= QUIET_S or second - self.event.start >= LONGEST_S
        ):
            news += self.finish()
        quiet = np.array([self.quiet.get(name, np.nan) for name in names])
        least = np.where(np.isnan(least), LEAST_EXTREME_RATIO * quiet, least)
        least *= FIRST_DAY_FACTOR if self.watched_s < _DAY_S else 1
        extreme = any(
            levels[row] > EXTREME_RATIO * self._usual(names[row], second)
            for row in np.flatnonzero(levels > least)
        )
        loud = levels > (END_RATIO if self.event else START_RATIO) * quiet
        if self.event and self.event.extreme_at:  # a record that starts in it has no quiet level
            loud |= levels > least / EXTREME_RATIO
        if extreme or loud.any():
            changed = self.event is None
            event = self.event = self.event or Event(start=second, end=second)
            event.end = second + 1.0
            event.levels = event.levels | {
                name: max(level, event.levels.get(name, 0))
                for name, level in zip(names, levels.tolist(), strict=True)
            }
            if extreme and event.extreme_at is None:
                event.extreme_at, changed = event.end, True
            if changed:
                news.append(event.model_copy())
        self._learn(names, levels, quiet)
        return news

    def _usual(self, name: str, second: int) -> float:
        days = (day for d, day in self.largest.items() if d > second // _DAY_S - USUAL_DAYS)
        levels = sorted(level for day in days for level in day.get(name, []))
        return levels[-USUAL_RANK] if len(levels) >= USUAL_RANK else 0

    def _learn(self, names: list[str], levels: np.ndarray, quiet: np.ndarray) -> None:
        """Step each quiet level towards the median: quickly at first, then by 0.5% a second."""
        if not (live := levels > 0).any():
            return
        self.watched_s += 1
        step = max(2 / (self.watched_s + 2), 0.005)
        quiet = np.where(np.isnan(quiet), levels, quiet * np.exp(step * np.sign(levels - quiet)))
        self.quiet.update((names[row], float(quiet[row])) for row in np.flatnonzero(live))


def can_trigger(unit: str) -> bool:
    """Whether a channel with this unit may hold vibration."""
    return units.quantity(unit) in (None, *LEAST_EXTREME)


def _padded(rows: list[list[float]]) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([row + [np.nan] * (width - len(row)) for row in rows])


def _levels(samples: np.ndarray) -> np.ndarray:
    """Return the smaller of each channel's swings above and below its median, less one outlier."""
    counts = np.isfinite(samples).sum(axis=1)
    if counts.max() < LEAST_RATE_HZ:
        return np.zeros(len(samples))
    ordered, rows = np.sort(samples, axis=1), np.arange(len(samples))
    low, middle, high = ordered[:, 1], ordered[rows, counts // 2], ordered[rows, counts - 2]
    return np.where(counts >= LEAST_RATE_HZ, np.minimum(high - middle, middle - low), 0)
