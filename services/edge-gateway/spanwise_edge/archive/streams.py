"""What the archive knows of each sensor: its channels, its span of time, and a camera's region."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from spanwise.errors import BadInput, NotFound
from spanwise.node.store import state
from spanwise.node.store.database import Connection, Database
from spanwise.signals.frames import Box
from spanwise_edge.archive import gaps
from spanwise_edge.archive.chunks import Chunk, StreamKey, reading_name
from spanwise_edge.archive.tables import streams

Regions = dict[tuple[str, str], Box]
"""The region of interest of each camera, by structure and sensor."""

_REGIONS_KEY = "cameras/regions"
_IDENTITY = ("structure", "sensor", "kind", "layout")
_FIND = sa.select(streams.c.id).where(*(streams.c[k] == sa.bindparam(k) for k in _IDENTITY))
_SPANS = (
    "SELECT id, first, last, longest_s, steps_s FROM streams "
    "WHERE id IN (SELECT value FROM json_each(?))"
)
_EXTEND = (
    "UPDATE streams SET first = ?, last = ?, longest_s = ?, steps_s = ?, heard = ?, rate_hz = ?, "
    "sent_units = ?, samples = samples + ?, removed = NULL WHERE id = ?"
)
_HAS_CHANNELS = (streams.c.kind != "image") & streams.c.heard.is_not(None)
_IS_LISTED = streams.c.removed.is_(None)
_NEWEST = sa.func.min(streams.c.last, streams.c.heard).desc(), streams.c.last.desc()
_LAST_HEARD = streams.c.heard.desc(), streams.c.last.desc()


@dataclass(frozen=True)
class Sensor:
    """A summary of one sensor's stored data of one kind and one set of channels."""

    structure: str
    sensor: str
    kind: str
    """One of vibration, reading and image."""
    channels: tuple[str, ...]
    units: tuple[str, ...]
    rate_hz: float | None
    first: float
    last: float
    """The end of its newest data, by the device's clock."""
    heard: float
    """When it last sent something new, by the gateway's clock."""
    samples: int
    gaps: int
    missing_s: float
    sent_units: tuple[str, ...] = ()
    """The units as the sensor last sent them, for showing to people. `units` are in SI."""

    @property
    def recency(self) -> tuple[float, float]:
        """A key that sorts by newest data. Data that is dated ahead counts from its arrival."""
        return min(self.last, self.heard), self.last

    @property
    def unit(self) -> str | None:
        """The unit of its first channel, which for readings is the only one."""
        return self.units[0] if self.units else None


@dataclass
class Span:
    """What a stream covers, as a transaction extends it."""

    id: int
    first: float | None
    last: float | None
    longest_s: float
    """The longest time that one of its rows covers."""
    steps_s: list[float]


def find(db: Connection, key: StreamKey) -> int | None:
    return db.scalar(_FIND, _identity(key))


def create(db: Connection, key: StreamKey) -> int:
    return db.execute(streams.insert(), _identity(key)).lastrowid


def _identity(key: StreamKey) -> dict[str, str]:
    return dict(zip(_IDENTITY, (*key[:3], json.dumps([key.channels, key.units])), strict=True))


@lru_cache(maxsize=4096)
def layout_of(layout: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the channels and units of a stream's stored layout."""
    channels, units = json.loads(layout)
    return tuple(channels), tuple(units)


def select(
    db: Connection, structure: str, kind: str, sensors: Iterable[str] | None = None
) -> Sequence[sa.Row[Any]]:
    """Return the streams that hold data, the newest first, as by `Sensor.recency`."""
    query = streams.select().where(
        streams.c.structure == structure, streams.c.kind == kind, streams.c.samples > 0
    )
    if sensors is not None:
        query = query.where(streams.c.sensor.in_(list(sensors)))
    return db.execute(query.order_by(*_NEWEST)).all()


def every(db: Connection, structure: str) -> Sequence[sa.Row[Any]]:
    """Return the streams of blocks and readings, even emptied ones, the last heard first."""
    query = streams.select().filter_by(structure=structure).where(_HAS_CHANNELS)
    return db.execute(query.order_by(*_LAST_HEARD)).all()


def names(row: Any) -> list[str]:
    """Return the names of a stream's channels: `sensor` for readings, else `sensor/channel`."""
    if row.kind == "reading":
        return [row.sensor]
    return [f"{row.sensor}/{channel}" for channel in layout_of(row.layout)[0]]


def count_channels(db: Connection) -> int:
    """Return how many channels the gateway's sensors have, but for those that were removed."""
    width = sa.func.json_array_length(streams.c.layout, "$[0]")
    return db.scalar(sa.select(sa.func.sum(width)).where(_HAS_CHANNELS, _IS_LISTED)) or 0


def sent_units(row: Any) -> tuple[str, ...]:
    return tuple(json.loads(row.sent_units)) if row.sent_units else layout_of(row.layout)[1]


def of_channel(db: Connection, structure: str, channel: str) -> list[tuple[Any, int]]:
    """Return the streams that hold a channel in its latest unit, and its place in each.

    A sensor's name alone means its only channel. The stream that was last heard comes first.
    """
    sensor, slash, own = channel.partition("/")
    slow = reading_name(sensor, own) if slash else sensor
    query = streams.select().filter_by(structure=structure).where(_HAS_CHANNELS)
    rows = db.execute(query.where(streams.c.sensor.in_([sensor, slow])).order_by(*_LAST_HEARD))
    found, others = [], []
    for row in rows:
        known = names(row)
        for index, name in enumerate(known):
            if name in (channel, slow) or (not slash and len(known) == 1):
                found.append((row, index))
            others.append(name)
    if others and not found and not slash:
        raise BadInput(f"{sensor} has several channels: choose one of {', '.join(others[:50])}")
    units = [layout_of(row.layout)[1][index] for row, index in found]
    return [each for each, unit in zip(found, units, strict=True) if unit == units[0]]


def remove(db: Connection, structure: str, sensor: str) -> None:
    own = streams.update().filter_by(structure=structure, sensor=sensor).where(_IS_LISTED)
    if not db.execute(own.values(removed=True)).rowcount:
        raise NotFound(f"{structure} has no sensor {sensor[:200]!r}")


def describe(db: Connection, structure: str | None, removed: bool = False) -> list[Sensor]:
    query = streams.select().where(streams.c.samples > 0).order_by(*_IDENTITY)
    if not removed:
        query = query.where(_IS_LISTED)
    if structure is not None:
        query = query.where(streams.c.structure == structure)
    return [
        Sensor(
            *(row.structure, row.sensor, row.kind, *layout_of(row.layout), row.rate_hz),
            *(row.first, row.last, row.heard, row.samples, row.gaps, round(row.missing_s, 6)),
            sent_units(row),
        )
        for row in db.execute(query)
    ]


def spans(db: Connection, ids: Iterable[int]) -> dict[int, Span]:
    rows = db.exec_driver_sql(_SPANS, (json.dumps(list(ids)),))
    return {
        stream: Span(stream, first, last, longest_s, json.loads(steps_s) if steps_s else [])
        for stream, first, last, longest_s, steps_s in rows
    }


def extend(
    db: Connection, new: Iterable[tuple[int, Chunk]], known: Mapping[int, Span], now: float
) -> None:
    """Update the streams' spans, counts and gaps for new chunks, each with its stream's id."""
    samples: dict[int, int] = {}
    latest: dict[int, Chunk] = {}
    for stream, chunk in new:
        _cover(db, known[stream], chunk)
        samples[stream], latest[stream] = samples.get(stream, 0) + chunk.samples, chunk
    changes = []
    for stream, chunk in latest.items():
        span = known[stream]
        covered = span.first, span.last, span.longest_s, json.dumps(span.steps_s)
        sent = json.dumps(chunk.sent_units)
        changes.append((*covered, now, chunk.rate_hz, sent, samples[stream], stream))
    if changes:
        db.exec_driver_sql(_EXTEND, changes)


def _cover(db: Connection, span: Span, chunk: Chunk) -> None:
    times = chunk.start, chunk.end
    if span.first is None or span.last is None:
        span.first, span.last = times
        return
    if chunk.rate_hz is not None:
        gaps.note_block(db, span.id, (span.first, span.last), times, chunk.rate_hz)
    elif chunk.key.kind == "reading":
        gaps.note_readings(db, span.id, (span.first, span.last), times, span.steps_s)
        if chunk.start > span.last:
            step_s = round((chunk.end - span.last) / chunk.samples, 3)
            span.steps_s = [*span.steps_s[1 - gaps.STEPS_KEPT :], step_s]
    span.first, span.last = min(span.first, chunk.start), max(span.last, chunk.end)


def note_row(db: Connection, stream: int, span_s: float) -> None:
    """Note that one of the stream's rows now covers `span_s`."""
    longest_s = sa.func.max(streams.c.longest_s, span_s)
    db.execute(streams.update().filter_by(id=stream).values(longest_s=longest_s))


def shorten(db: Connection, stream: int, samples: int) -> float | None:
    """Subtract deleted samples from a stream, and return its `first`, or None if none are left."""
    own = streams.update().filter_by(id=stream)
    fewer = own.values(samples=streams.c.samples - samples)
    left, first = db.execute(fewer.returning(streams.c.samples, streams.c.first)).one()
    if left:
        return first
    db.execute(own.values(first=None, last=None))
    gaps.keep_within(db, stream, math.inf, math.inf)
    return None


def store_regions(database: Database, regions: Regions) -> None:
    with database.write() as db:
        state.put(db, _REGIONS_KEY, [[*camera, box] for camera, box in regions.items()])


def stored_regions(database: Database) -> Regions:
    with database.read() as db:
        return {
            (structure, sensor): tuple(box)
            for structure, sensor, box in state.get(db, _REGIONS_KEY, [])
        }
