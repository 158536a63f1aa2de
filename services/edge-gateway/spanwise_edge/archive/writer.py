"""Stores each chunk once, with all that is counted of it, in the caller's transaction."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, compress
from typing import Any

from spanwise.store.database import Connection
from spanwise_edge.archive import counters, labels, quota, streams
from spanwise_edge.archive.chunks import Chunk, StreamKey
from spanwise_edge.archive.tables import RAW

_INSERT = (
    "INSERT INTO {} (serial, stream, start, end, digest, rate_hz, samples, data) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
)
_NEWEST = "SELECT serial FROM {} ORDER BY id DESC LIMIT ?"


class Writer:
    def __init__(self) -> None:
        self._stream_ids: dict[StreamKey, int] = {}

    def add(self, db: Connection, chunks: Sequence[Chunk], now: float) -> list[bool]:
        """Whether each was new."""
        if not chunks:
            return []
        ids = self._identify(db, {chunk.key for chunk in chunks})
        before = counters.get(db, quota.WRITTEN)
        *serials, _ = accumulate(map(_size, chunks), initial=before)
        rows = defaultdict(list)
        for serial, chunk in zip(serials, chunks, strict=True):
            rows[RAW[chunk.key.kind].name].append((serial, ids[chunk.key], *chunk[1:]))
        stored = {serial for table in rows for serial in _insert(db, table, rows[table])}
        fresh = [serial in stored for serial in serials]
        new = list(compress(chunks, fresh))
        streams.extend(db, [(ids[chunk.key], chunk) for chunk in new], now)
        labels.note_data(db, [chunk for chunk in new if chunk.key.kind != "reading"])
        counts = Counter({"duplicates": len(chunks) - len(new)})
        for chunk in new:
            counts[RAW[chunk.key.kind].name] += chunk.samples if chunk.key.kind == "reading" else 1
            counts["samples"] += chunk.samples
        if new:
            counts[quota.WRITTEN] = max(stored) + _size(new[-1]) - before
        counters.add(db, counts)
        return fresh

    def _identify(self, db: Connection, keys: set[StreamKey]) -> dict[StreamKey, int]:
        # A stream is remembered only once a later call finds it: its creation may be rolled back.
        created = {}
        for key in keys.difference(self._stream_ids):
            if found := streams.find(db, key):
                self._stream_ids[key] = found
            else:
                created[key] = streams.create(db, key)
        return {key: created.get(key) or self._stream_ids[key] for key in keys}


def _size(chunk: Chunk) -> int:
    return len(chunk.data) + quota.ROW_BYTES


def _insert(db: Connection, table: str, rows: list[tuple[Any, ...]]) -> Sequence[int]:
    """The serials of the rows that were new."""
    count = db.exec_driver_sql(_INSERT.format(table), rows).rowcount
    if count == len(rows):
        return [row[0] for row in rows]
    return db.exec_driver_sql(_NEWEST.format(table), (count,)).scalars().all()
