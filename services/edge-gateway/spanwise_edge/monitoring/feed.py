"""A structure's stored data as one stream, in order of time: records, and moments of readings."""

import heapq
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from spanwise.durations import DAY_S, HOUR_S
from spanwise.errors import TooLarge
from spanwise.monitoring.findings import Change
from spanwise.monitoring.monitor import StructureMonitor
from spanwise.signals.types import Record
from spanwise_edge.archive import Archive, Sensor

log = logging.getLogger(__name__)

_SHORTEST_S = 8.0
_TICK_S = 1e-3
_FIRST_SPAN_S = 30 * DAY_S
_MOST_IMPORTED = 60_000
"""The readings of a structure's gauges that are learned from an import, beyond its last day."""
_IMPORT_STEPS_H = (1, 5, 7, 11, 17, 23)
"""Apart from the first, these share no factor with 24, so every hour of the day is seen."""


class Cursors(BaseModel):
    """The times up to which data has been read. Each slow sensor has its own, as it may lag."""

    floor: float | None = None
    vibration: float | None = None
    readings: dict[str, float] = {}

    def furthest(self) -> float:
        return max([self.vibration or 0, self.floor or 0, *self.readings.values()])

    def rewind(self, beyond: float, to: float) -> None:
        if self.vibration is not None and self.vibration > beyond:
            self.vibration = to
        self.readings = {name: to if t > beyond else t for name, t in self.readings.items()}


class Thinning(NamedTuple):
    """Up to `until`, these sensors give one reading in each `step_s`."""

    sensors: Collection[str] = ()
    until: float = -math.inf
    step_s: float = 0

    @classmethod
    def of(cls, gauges: Sequence[Sensor], imported_until: float) -> Self:
        """Return the thinning under which a large import is quickly learned."""
        until = imported_until - DAY_S
        hours = sum(max(min(each.last, until) - each.first, 0) for each in gauges) / HOUR_S
        if hours < _MOST_IMPORTED / 6:
            return cls()
        enough = (step for step in _IMPORT_STEPS_H if hours / step <= _MOST_IMPORTED)
        step_s = HOUR_S * next(enough, _IMPORT_STEPS_H[-1])
        return cls({each.sensor for each in gauges}, until // step_s * step_s, step_s)


class FeedItem(NamedTuple):
    """One record of vibration, or the slow readings of one moment."""

    t: float
    record: Record | None
    readings: dict[str, tuple[float, str]]

    def apply(self, monitor: StructureMonitor, cursors: Cursors, record_s: float) -> list[Change]:
        if self.readings:
            cursors.readings.update(dict.fromkeys(self.readings, _next_slot(self.t, record_s)))
            return monitor.readings(self.t, self.readings)
        cursors.vibration = self.t
        return monitor.record(self.record) if self.record else []


def items(
    archive: Archive,
    sensors: Sequence[Sensor],
    cursors: Cursors,
    record_s: float,
    until: float = math.inf,
    complete_until: float = math.inf,
    thinning: Thinning | None = None,
) -> Iterator[FeedItem]:
    """Yield what follows `cursors`. No record passes `complete_until`, as more may yet come."""
    floor = -math.inf if cursors.floor is None else cursors.floor
    slow = {s.sensor: s for s in sorted(sensors, key=lambda s: s.recency) if s.kind == "reading"}
    points = heapq.merge(
        *(
            _thinned(archive, sensor, cursors.readings.get(name, floor), until, record_s, thinning)
            for name, sensor in slow.items()
        )
    )
    moments = (
        FeedItem(t, None, {name: (value, unit) for _, name, value, unit in same})
        for t, same in groupby(points, itemgetter(0))
    )
    fast = [sensor for sensor in sensors if sensor.kind == "vibration"]
    start = floor if cursors.vibration is None else cursors.vibration
    records = _records(archive, fast, start, until, complete_until, record_s) if fast else ()
    return heapq.merge(moments, records, key=itemgetter(0))


def channels(sensors: Iterable[Sensor]) -> Iterator[tuple[str, str, Sensor]]:
    """Yield each channel's name, the unit that it sent, and its sensor.

    Only the newest of a sensor's sets of channels counts.
    """
    newest = {(s.sensor, s.kind): s for s in sorted(sensors, key=lambda s: s.recency)}
    for sensor in newest.values():
        for name, unit in zip(sensor.channels, sensor.sent_units, strict=True):
            whole = f"{sensor.sensor}/{name}".removesuffix("/")
            yield whole if sensor.kind == "vibration" else sensor.sensor, unit, sensor


def _next_slot(t: float, record_s: float) -> float:
    return (t // record_s + 1) * record_s


def _thinned(
    archive: Archive,
    sensor: Sensor,
    start: float,
    until: float,
    record_s: float,
    thinning: Thinning | None,
) -> Iterator[tuple[float, str, float, str]]:
    if thinning and sensor.sensor in thinning.sensors and start < thinning.until:
        step_s = max(thinning.step_s, record_s)
        first = math.ceil(start / step_s) * step_s if start > sensor.first else start
        yield from _readings(archive, sensor, first, min(until, thinning.until - record_s), step_s)
        start = thinning.until
    yield from _readings(archive, sensor, start, until, record_s)


def _readings(
    archive: Archive, sensor: Sensor, start: float, until: float, record_s: float
) -> Iterator[tuple[float, str, float, str]]:
    """The first reading of each `record_s`. Fixed limits see every reading, elsewhere."""
    start, end = max(start, sensor.first), min(until, sensor.last) + _TICK_S
    span_s = first_span_s = min(1000 * record_s, max(_FIRST_SPAN_S, 16 * record_s))
    while start < end:
        stop = min(_next_slot(start + span_s, record_s), end)
        t, values = archive.readings(sensor.structure, sensor.sensor, start, stop)
        for at in np.unique(t // record_s, return_index=True)[1]:
            yield float(t[at]), sensor.sensor, float(values[at]), sensor.units[0]
        start, span_s = stop, span_s * 2 if t.size < 1000 else first_span_s


def _records(
    archive: Archive,
    sensors: Sequence[Sensor],
    start: float,
    until: float,
    complete_until: float,
    record_s: float,
) -> Iterator[FeedItem]:
    structure, names = sensors[0].structure, {sensor.sensor for sensor in sensors}
    start = max(start, min(sensor.first for sensor in sensors))
    last = min(until, max(sensor.last for sensor in sensors))
    while start < last - _TICK_S and start + record_s <= complete_until + _TICK_S:
        try:
            record = archive.record(structure, start, start + record_s)
        except TooLarge as error:  # its channels' judgement expires, and what follows is read
            log.warning("%s: a record was too large to judge (%s)", structure, error)
            start += record_s
            yield FeedItem(start, None, {})
            continue
        present = np.isfinite(record.samples).any(axis=0) if record else np.zeros(1, bool)
        if record is None or not present.any():
            following = (archive.next_time(structure, name, start + record_s) for name in names)
            start = min((t for t in following if t is not None), default=math.inf)
            continue
        if (first := record.start + present.argmax() / record.rate_hz) > start + record_s / 4:
            start = float(first)  # a logger that wakes on a schedule: begin with its burst
            continue
        start += record_s
        # What every channel lacks is a gap in time, not a fault of each.
        samples = record.samples if present.all() else record.samples[:, present]
        duration_s = samples.shape[1] / record.rate_hz
        channels = tuple(name.removesuffix("/") for name in record.channels)
        whole = Record(start - duration_s, record.rate_hz, channels, record.units, samples)
        yield FeedItem(start, whole if duration_s >= min(record_s / 2, _SHORTEST_S) else None, {})
