"""Stored frames, read back."""

from typing import Any

import sqlalchemy as sa

from spanwise.signals.types import Frame, Measurement
from spanwise.store.database import Connection
from spanwise_edge.archive.tables import frames, streams

_FRAMES = sa.select(streams.c.structure, streams.c.sensor, frames.c.end, frames.c.data).join(
    streams, streams.c.id == frames.c.stream
)


def by_hash(db: Connection, sha256: str) -> Measurement | None:
    row = db.execute(_FRAMES.where(frames.c.digest == sha256.lower()).limit(1)).first()
    return _measurement(row) if row else None


def between(db: Connection, structure: str, start: float, end: float) -> list[Measurement]:
    return [_measurement(row) for row in db.execute(_between(structure, start, end))]


def index(db: Connection, structure: str, start: float, end: float) -> list[tuple[str, str, float]]:
    columns = streams.c.sensor, frames.c.digest, frames.c.end
    rows = db.execute(_between(structure, start, end).with_only_columns(*columns))
    return [(sensor, sha256, t) for sensor, sha256, t in rows]


def _between(structure: str, start: float, end: float) -> sa.Select[Any]:
    t = frames.c.end
    return _FRAMES.where(streams.c.structure == structure, t >= start, t < end).order_by(t)


def _measurement(row: Any) -> Measurement:
    return Measurement(row.structure, row.sensor, Frame(row.end, row.data))
