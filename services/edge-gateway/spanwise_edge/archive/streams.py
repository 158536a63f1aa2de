"""What the archive knows of each sensor: its channels, its span of time, and a camera's region."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from spanwise.node.store import state
from spanwise.node.store.database import Connection, Database
from spanwise.signals.frames import Box
from spanwise_edge.archive import gaps
from spanwise_edge.archive.chunks import Chunk, StreamKey
from spanwise_edge.archive.tables import streams

Regions = dict[tuple[str, str], Box]
"""The region of interest of each camera, by structure and sensor."""

_REGIONS_KEY = "cameras/regions"
_IDENTITY = ("structure", "sensor", "kind", "layout")
_FIND = sa.select(streams.c.id).where(*(streams.c[k] == sa.bindparam(k) for k in _IDENTITY))
_SPANS = "SELECT id, first, last FROM streams WHERE id IN (SELECT value FROM json_each(?))"
_EXTEND = (
    "UPDATE streams SET first = ?, last = ?, heard = ?, rate_hz = ?, "
    "longest_s = max(longest_s, ?), samples = samples + ? WHERE id = ?"
)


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

    @property
    def unit(self) -> str | None:
        """The unit of its first channel, which for readings is the only one."""
        return self.units[0] if self.units else None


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
    """Return the streams that hold data, the one with the newest data first."""
    query = streams.select().where(
        streams.c.structure == structure, streams.c.kind == kind, streams.c.samples > 0
    )
    if sensors is not None:
        query = query.where(streams.c.sensor.in_(list(sensors)))
    return db.execute(query.order_by(streams.c.last.desc())).all()


def describe(db: Connection, structure: str | None) -> list[Sensor]:
    query = streams.select().where(streams.c.samples > 0).order_by(*_IDENTITY)
    if structure is not None:
        query = query.where(streams.c.structure == structure)
    return [
        Sensor(
            *(row.structure, row.sensor, row.kind, *layout_of(row.layout), row.rate_hz),
            *(row.first, row.last, row.heard, row.samples, row.gaps, round(row.missing_s, 6)),
        )
        for row in db.execute(query)
    ]


def extend(db: Connection, new: Iterable[tuple[int, Chunk]], now: float) -> None:
    """Update the streams' spans, counts and gaps for new chunks, each with its stream's id."""
    by_stream = defaultdict(list)
    for stream, chunk in new:
        by_stream[stream].append(chunk)
    changes = []
    for stream, first, last in db.exec_driver_sql(_SPANS, (json.dumps(list(by_stream)),)).all():
        longest_s, samples = 0.0, 0
        for chunk in by_stream[stream]:
            if first is None:
                first, last = chunk.start, chunk.end
            elif chunk.rate_hz is not None:
                gaps.note(db, stream, first, last, chunk, chunk.rate_hz)
            first, last = min(first, chunk.start), max(last, chunk.end)
            longest_s = max(longest_s, chunk.end - chunk.start)
            samples += chunk.samples
        changes.append((first, last, now, chunk.rate_hz, longest_s, samples, stream))
    if changes:
        db.exec_driver_sql(_EXTEND, changes)


def shorten(db: Connection, stream: int, samples: int) -> float | None:
    """Subtract deleted samples from a stream, and return its `first`, or None if none are left."""
    own = streams.update().filter_by(id=stream)
    fewer = own.values(samples=streams.c.samples - samples)
    left, first = db.execute(fewer.returning(streams.c.samples, streams.c.first)).one()
    if left:
        return first
    db.execute(own.values(first=None, last=None))
    gaps.forget(db, stream, math.inf)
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
