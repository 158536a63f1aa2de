"""Marks the hours in which a stream's history has changed, until their trends have been sent.

A stream has one row a day, whose `hours` has a bit for each hour. A sender moves bits to `taken`
before it reads the data, so what arrives meanwhile is marked again, and a crash loses no mark.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from spanwise.node.store.database import Connection
from spanwise_edge.archive.chunks import POINT, Chunk
from spanwise_edge.archive.tables import changed_days, readings, streams, summaries

WHOLE_DAY = (1 << 24) - 1
ERASED = 1 << 40
"""The day that stands for the erasure of a stream's history. As the latest, it is sent first."""

_MARK = (
    "INSERT INTO changed_days (stream, day, hours, taken, batch) VALUES (?, ?, ?, 0, 0) "
    "ON CONFLICT DO UPDATE SET hours = hours | excluded.hours WHERE hours | excluded.hours != hours"
)
_WAITING = (
    "SELECT streams.*, day, hours | taken AS hours FROM changed_days "
    "INDEXED BY changed_days_waiting JOIN streams ON streams.id = stream "
    "WHERE hours + taken > 0 ORDER BY day DESC LIMIT ?"
)
_TAKE = "UPDATE changed_days SET taken = taken | ?, hours = hours & ~? WHERE stream = ? AND day = ?"
_SENT = "UPDATE changed_days SET taken = taken & ~?, batch = ? WHERE stream = ? AND day = ?"

Taken = Sequence[tuple[int, int, int]]
"""The bits of some hours, with their stream and day."""


def note(db: Connection, new: Iterable[tuple[int, Chunk]]) -> None:
    """Mark the hours of new chunks, each with its stream's id."""
    marks: dict[tuple[int, int], int] = defaultdict(int)
    for stream, chunk in new:
        for hour in _hours(chunk):
            marks[stream, hour // 24] |= 1 << hour % 24
    _mark(db, [(*key, hours) for key, hours in marks.items()])


def _hours(chunk: Chunk) -> Iterable[int]:
    if chunk.key.kind == "image":
        return ()
    first, last = int(chunk.start // 3600), int(chunk.end // 3600)
    if chunk.key.kind == "reading" and first < last:
        return np.unique(np.frombuffer(chunk.data, POINT)["t"] // 3600).astype(int).tolist()
    return range(first, last + 1)


def note_erasure(db: Connection, stream: int) -> None:
    """Mark a stream whose whole history was deleted as wrong."""
    _mark(db, [(stream, ERASED, 1)])


def note_all(db: Connection) -> None:
    """Mark every day that may hold data, since what release 0.1.0 stored has no marks."""
    spans = sa.union_all(
        sa.select(readings.c.stream, readings.c.start, readings.c.end),
        sa.select(streams.c.id, streams.c.first, streams.c.last).filter_by(kind="vibration"),
        sa.select(summaries.c.stream, *[summaries.c.hour * 3600] * 2).filter_by(channel=0),
    )
    days = {
        (stream, day)
        for stream, first, last in db.execute(spans)
        if first is not None
        for day in range(int(first // 86_400), int(last // 86_400) + 1)
    }
    _mark(db, [(*key, WHOLE_DAY) for key in days])


def note_lost(db: Connection, after: int) -> None:
    """Mark again the days that went in batches later than `after`."""
    lost = changed_days.update().where(changed_days.c.batch > after)
    db.execute(lost.values(hours=WHOLE_DAY))


def _mark(db: Connection, marks: list[tuple[int, int, int]]) -> None:
    if marks:
        db.exec_driver_sql(_MARK, marks)


def waiting(db: Connection, most: int) -> Sequence[Any]:
    """Return streams, each with a `day` and its changed `hours`, the latest day first."""
    return db.exec_driver_sql(_WAITING, (most,)).all()


def take(db: Connection, taken: Taken) -> None:
    if taken:
        db.exec_driver_sql(_TAKE, [(row[0], *row) for row in taken])


def mark_sent(db: Connection, taken: Taken, batch: int) -> None:
    if taken:
        db.exec_driver_sql(_SENT, [(hours, batch, stream, day) for hours, stream, day in taken])
