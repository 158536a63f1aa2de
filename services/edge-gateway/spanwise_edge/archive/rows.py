"""Writes chunks to the raw tables, each only once, and compacts single readings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from spanwise.node.store.database import Connection
from spanwise_edge.archive import counters, packing, streams
from spanwise_edge.archive.chunks import POINT, Chunk
from spanwise_edge.archive.tables import RAW

WRITTEN = "written_bytes"
"""The counter of all the raw bytes ever stored."""
ROW_BYTES = 100
"""About what a row costs beside its data."""

_PACK_VALUES = 8192
_PACK_S = 10.0
_PACK_BLOCKS = 256
_COMPACT_POINTS = 1024
_MOST_POINTS = 8192

_INSERT = (
    "INSERT INTO {} (stream, start, end, digest, rate_hz, samples, data, packed, serial) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
)
_HOLDING = (
    "SELECT start, end, digest, packed, data FROM {} "
    "WHERE stream = ? AND end >= ? AND end <= ? AND start <= ?"
)
_FRAME = "SELECT 1 FROM frames WHERE digest = ? AND stream = ?"
_SINGLE = "FROM readings WHERE stream = ? AND end <= ? AND start = end"
_COUNT_SINGLES = f"SELECT count(*) {_SINGLE}"
_SINGLES = f"SELECT id, serial, data {_SINGLE} AND samples = 1 ORDER BY end, id LIMIT ?"
_COMPACTED = "UPDATE readings SET start = ?, end = ?, samples = ?, serial = ?, data = ?, packed = 1"


def written_bytes(db: Connection) -> int:
    return counters.get(db, WRITTEN)


def store(
    db: Connection, chunks: Sequence[tuple[int, Chunk]], spans: Mapping[int, streams.Span]
) -> list[bool]:
    """Store chunks, each with its stream's id, and return for each whether it was new."""
    fresh, seen = [], set()
    new = defaultdict(list)
    for stream, chunk in chunks:
        times = () if chunk.key.kind == "image" else (chunk.start, chunk.end)
        identity = (stream, chunk.digest, *times)
        fresh.append(identity not in seen and not _is_stored(db, spans[stream], chunk))
        seen.add(identity)
        if fresh[-1]:
            new[stream].append(chunk)
    before = serial = written_bytes(db)
    by_table = defaultdict(list)
    for stream, own in new.items():
        for group in _groups(own):
            first, last = group[0], group[-1]
            data, packed = _encode(group)
            row = (stream, first.start, last.end, first.digest, first.rate_hz)
            samples = sum(chunk.samples for chunk in group)
            by_table[RAW[first.key.kind].name].append((*row, samples, data, packed, serial))
            serial += len(data) + ROW_BYTES
            spans[stream].longest_s = max(spans[stream].longest_s, last.end - first.start)
    for table, rows in by_table.items():
        db.exec_driver_sql(_INSERT.format(table), rows)
    counters.add(db, {WRITTEN: serial - before})
    return fresh


def _is_stored(db: Connection, span: streams.Span, chunk: Chunk) -> bool:
    if chunk.key.kind == "image":
        return db.exec_driver_sql(_FRAME, (chunk.digest, span.id)).first() is not None
    if span.first is None or span.last is None or chunk.end > span.last or chunk.start < span.first:
        return False
    bounds = span.id, chunk.end, chunk.end + span.longest_s, chunk.start
    rows = db.exec_driver_sql(_HOLDING.format(RAW[chunk.key.kind].name), bounds).all()
    return any(_holds(row, chunk) for row in rows)


def _holds(row: Any, chunk: Chunk) -> bool:
    if (row.start, row.end, row.digest) == (chunk.start, chunk.end, chunk.digest):
        return True
    if not row.packed:
        return False
    if chunk.key.kind == "vibration":
        return packing.header_of(chunk) in packing.headers(row.data)
    if chunk.samples > 1:
        return False
    t, values = packing.points_of(row.data, True)
    return np.frombuffer(chunk.data, POINT)["value"][0] in values[t == chunk.start]


def _groups(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    """Yield the chunks of each row. Short blocks that follow one another share a row."""
    group, values = [chunks[0]], chunks[0].samples
    for chunk in chunks[1:]:
        last = group[-1]
        if not (
            chunk.rate_hz is not None
            and (chunk.rate_hz, chunk.scale) == (last.rate_hz, last.scale)
            and abs(chunk.start - last.end) < min(c.end - c.start for c in (chunk, last)) / 4
            and chunk.end - group[0].start <= _PACK_S
            and values + chunk.samples <= _PACK_VALUES
            and len(group) < _PACK_BLOCKS
        ):
            yield group
            group, values = [], 0
        group.append(chunk)
        values += chunk.samples
    yield group


def _encode(group: list[Chunk]) -> tuple[bytes | memoryview, bool]:
    first = group[0]
    if first.key.kind == "vibration":
        return packing.pack_blocks(group), True
    if first.key.kind == "reading" and first.samples > 1:
        return packing.pack_points(np.frombuffer(first.data, POINT)), True
    return first.data, False


def can_compact(db: Connection, stream: int, until: float) -> bool:
    """Whether a stream has enough single readings up to `until` to fill a row."""
    return db.exec_driver_sql(_COUNT_SINGLES, (stream, until)).scalar_one() >= _COMPACT_POINTS


def compact(db: Connection, stream: int, until: float) -> bool:
    """Merge a stream's oldest single readings into one row, and say whether there were enough."""
    rows = db.exec_driver_sql(_SINGLES, (stream, until, _MOST_POINTS)).all()
    if len(rows) < _COMPACT_POINTS:
        return False
    points = np.frombuffer(b"".join(row.data for row in rows), POINT)
    start, end = float(points["t"][0]), float(points["t"][-1])
    # It keeps the oldest id, since of two readings at one time the first to arrive counts.
    kept, *merged = sorted(row.id for row in rows)
    db.exec_driver_sql("DELETE FROM readings WHERE id = ?", [(each,) for each in merged])
    row = start, end, len(rows), max(row.serial for row in rows), packing.pack_points(points)
    db.exec_driver_sql(f"{_COMPACTED} WHERE id = ?", (*row, kept))
    streams.note_row(db, stream, end - start)
    return True
