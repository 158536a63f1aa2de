"""Reads the channels that an analysis needs from the archive, and stores its results there."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import numpy as np

from spanwise.errors import BadInput, NotFound
from spanwise.monitoring.channels import chosen_role, default_role
from spanwise.monitoring.settings import MonitorSettings, Role
from spanwise.node.store.database import Connection
from spanwise.signals import units
from spanwise.signals.types import Measurement, Reading, Record
from spanwise_edge.archive import Archive, Sensor, changes, streams, summaries, tables
from spanwise_edge.archive.chunks import Chunk, series_chunk
from spanwise_edge.monitoring import feed
from spanwise_edge.monitoring.channels import DERIVED

TICK_S = 1e-4
STOPPED_S = 60.0
"""A sensor that has been silent this long is not waited for."""
_MOST_MODAL_CHANNELS = 32
_MOST_MODAL_VALUES = 1 << 24


@dataclass(frozen=True)
class StoredChannel:
    """One stored channel, as it stood when it was looked up."""

    sensor: str
    channel: str
    """Its name in a record of the archive."""
    unit: str
    """The unit that it was last sent in."""
    rate_hz: float | None
    """None for readings."""
    first: float
    end: float
    """The time before which all of its data lies."""
    heard: float
    step_s: float
    """The recent time from one value to the next, or 0 while there is only one."""
    mean_step_s: float


def find(db: Connection, structure: str, channel: str) -> StoredChannel:
    """Return a `sensor` or `sensor/channel`, or raise NotFound if it has no data."""
    found = [each for each in streams.of_channel(db, structure, channel) if each[0].samples]
    if not found:
        raise NotFound(f"no data of a channel {channel!r} is stored")
    (row, index), first = found[0], min(row.first for row, _ in found)
    if row.kind == "reading":
        mean_s = (row.last - row.first) / max(row.samples - 1, 1)
        end, step_s = row.last + TICK_S, median(json.loads(row.steps_s or "[]") or [mean_s])
    else:
        end, step_s = row.last, 1 / row.rate_hz
        mean_s = step_s
    name, unit = streams.names(row)[index], streams.sent_units(row)[index]
    return StoredChannel(row.sensor, name, unit, row.rate_hz, first, end, row.heard, step_s, mean_s)


class ChannelReader:
    """Reads one structure's channels. It keeps the last record, for the sensor's other channels."""

    def __init__(self, archive: Archive, structure: str) -> None:
        self.archive = archive
        self.structure = structure
        self._last: tuple[object, Record | None] = None, None

    def source(self, channel: str) -> StoredChannel | None:
        with self.archive.database.read() as db, suppress(NotFound):
            return find(db, self.structure, channel)
        return None

    def values(
        self, source: StoredChannel, start: float, end: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return times, and values in the unit that was sent. A gap in blocks is NaN."""
        if source.rate_hz is None:
            t, values = self.archive.readings(self.structure, source.sensor, start, end)
            return t, units.from_si(values, source.unit)
        if self._last[0] != (key := (source.sensor, start, end)):
            self._last = key, self.archive.record(self.structure, start, end, [source.sensor])
        if (record := self._last[1]) is None or source.channel not in record.channels:
            return np.empty(0), np.empty(0)
        values = record.samples[record.channels.index(source.channel)]
        t = record.start + np.arange(len(values)) / record.rate_hz
        return t, units.from_si(values, source.unit)

    def next_time(self, source: StoredChannel, t: float) -> float:
        """Return the first time from `t` on with data, or else the source's end."""
        found = self.archive.next_time(self.structure, source.sensor, max(t, source.first))
        return source.end if found is None else found

    def has_stopped(self, source: StoredChannel) -> bool:
        return abs(self.archive.clock() - source.heard) > max(STOPPED_S, 3 * source.step_s)


def first_time(archive: Archive, structure: str, sensors: Iterable[str], t: float) -> float:
    """Return the first time from `t` on at which any of these sensors has data, or infinity."""
    times = (archive.next_time(structure, sensor, t) for sensor in sensors)
    return min((each for each in times if each is not None), default=math.inf)


def pieces(
    archive: Archive, structure: str, sensors: list[str], start: float, end: float, most_s: float
) -> Iterator[tuple[float, float]]:
    """Yield the parts of a range that hold these sensors' data, each short enough to read."""
    while (start := first_time(archive, structure, sensors, start)) < end:
        yield start, min(end, start + most_s)
        start += most_s


def results(
    structure: str, name: str, unit: str, t: Iterable[float], values: Iterable[float]
) -> Chunk:
    """Return readings of a result, ready to store."""
    chunk = series_chunk(structure, name, unit, np.fromiter(t, float), np.fromiter(values, float))
    return chunk._replace(key=chunk.key._replace(channels=DERIVED))


def put(db: Connection, archive: Archive, readings: Iterable[Measurement]) -> None:
    """Store readings of results. Call it once in each transaction."""
    chunks = [
        results(item.structure, item.sensor, value.unit, [value.t], [value.value])
        for item in readings
        if isinstance(value := item.value, Reading)
    ]
    archive.add_chunks(db, chunks)


def require_free(db: Connection, structure: str, name: str) -> None:
    """Raise BadInput if a sensor has the name that a result is to have."""
    own = tables.streams.select().filter_by(structure=structure, sensor=name)
    if any(row.samples and not _is_result(row.layout) for row in db.execute(own)):
        raise BadInput("a sensor has this name already: give the result another")


def result_names(db: Connection, structure: str) -> set[str]:
    """Return the names under which results, and no sensor's data, are stored."""
    rows = db.execute(tables.streams.select().filter_by(structure=structure)).all()
    sent = {row.sensor for row in rows if not _is_result(row.layout)}
    return {row.sensor for row in rows} - sent


def erase(db: Connection, structure: str, name: str) -> None:
    """Delete the history of a result."""
    own = tables.streams.select().filter_by(structure=structure, sensor=name)
    for row in db.execute(own).all():
        if _is_result(row.layout):
            for table in (tables.RAW[row.kind], tables.summaries):
                db.execute(table.delete().filter_by(stream=row.id))
            streams.shorten(db, row.id, row.samples)
            changes.note_erasure(db, row.id)
            forgotten = tables.streams.update().values(heard=None, steps_s=None)
            db.execute(forgotten.filter_by(id=row.id))
            if row.kind == "vibration":
                summaries.note_deletion(db)


def _is_result(layout: str) -> bool:
    return streams.layout_of(layout)[0] == DERIVED


def role_of(settings: MonitorSettings, structure: str, channel: str, unit: str, fast: bool) -> Role:
    return chosen_role(settings, structure, channel) or default_role(unit, fast)


def channels_in_role(
    settings: MonitorSettings, sensors: Iterable[Sensor], *roles: Role
) -> dict[str, Sensor]:
    """Return the channels that have one of these roles, in order of name, each with its sensor."""
    found = {
        name: sensor
        for name, unit, sensor in feed.channels(sensors)
        if role_of(settings, sensor.structure, name, unit, sensor.kind == "vibration") in roles
    }
    return dict(sorted(found.items()))


def modal_record(
    archive: Archive, channels: dict[str, Sensor], start: float, end: float
) -> Record | None:
    """Return the record to identify modes from. Of many channels, it has evenly spread sensors."""
    by_sensor = defaultdict(list)
    for name, sensor in channels.items():
        if sensor.rate_hz and sensor.first < end and sensor.last > start:
            by_sensor[sensor.sensor].append(name)
    if not by_sensor:
        return None
    names = [name for own in by_sensor.values() for name in own]
    values = len(names) * (end - start) * max(channels[name].rate_hz or 0 for name in names)
    step = max(len(names) / _MOST_MODAL_CHANNELS, values / _MOST_MODAL_VALUES)
    chosen = list(by_sensor)[:: math.ceil(step)]
    if (record := archive.record(channels[names[0]].structure, start, end, chosen)) is None:
        return None
    present = np.isfinite(record.samples)
    names = [name.removesuffix("/") for name in record.channels]
    rows = [row for row, name in enumerate(names) if name in channels and present[row].any()]
    if not rows:
        return None
    first, last = np.flatnonzero(present[rows].any(axis=0))[[0, -1]]
    return Record(
        record.start + int(first) / record.rate_hz,
        record.rate_hz,
        tuple(names[row] for row in rows),
        tuple(record.units[row] for row in rows),
        np.array([record.samples[row, first : last + 1] for row in rows], np.float32),  # as stored
    )
