"""Stores and reads a gateway's raw data. Ranges of time include `start` and exclude `end`."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, compress
from typing import Any

import numpy as np

from spanwise.node.store import state
from spanwise.node.store.database import Clock, Connection, Database, insert_new
from spanwise.signals.types import Frame, Measurement
from spanwise.signals.units import in_si
from spanwise.signals.values import Label
from spanwise_edge.archive import align, counters, gaps, labels, queries, quota, streams
from spanwise_edge.archive.chunks import Chunk, StreamKey, chunk_of
from spanwise_edge.archive.counters import Reject
from spanwise_edge.archive.labels import StoredLabel
from spanwise_edge.archive.tables import RAW, pins

_INSERT = (
    "INSERT INTO {} (serial, stream, start, end, digest, rate_hz, samples, data) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
)
_NEWEST = "SELECT serial FROM {} ORDER BY id DESC LIMIT ?"
_COUNTERS = (
    *("blocks", "readings", "frames", "samples", "duplicates", "rejected", "ignored"),
    *("dropped_unlabelled_samples", "dropped_labelled_samples", "dropped_bytes"),
)


class Archive:
    """A gateway's stored blocks, readings, frames and labels."""

    def __init__(self, database: Database, clock: Clock = time.time) -> None:
        self.database = database
        self.clock = clock
        self._stream_ids: dict[StreamKey, int] = {}

    def add(self, items: Iterable[Measurement]) -> list[Measurement]:
        """Store the items durably, and return those that were new, in SI units."""
        with self.database.write() as db:
            return self.add_within(db, items)

    def add_within(self, db: Connection, items: Iterable[Measurement]) -> list[Measurement]:
        """Do as `add` does, in the caller's transaction. Call it once in each transaction."""
        converted = list(map(_in_si, items))
        return list(compress(converted, self.add_chunks(db, list(map(chunk_of, converted)))))

    def add_chunks(self, db: Connection, chunks: Sequence[Chunk]) -> list[bool]:
        """Store the chunks, and return for each whether it was new."""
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
        streams.extend(db, [(ids[chunk.key], chunk) for chunk in new], self.clock())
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

    def record(
        self,
        structure: str,
        start: float,
        end: float,
        sensors: Sequence[str] | None = None,
        rate_hz: float | None = None,
    ) -> align.AlignedRecord | None:
        """Return sorted channels named `sensor/channel`, at `rate_hz` or the fastest rate.

        It starts at the first sample from `start` on, and is NaN in gaps. A sensor with no data in
        the range is left out unless `sensors` names it. None if there is no data at all.
        """
        with self.database.read() as db:
            return align.record(db, structure, start, end, sensors, rate_hz)

    def readings(
        self, structure: str, sensor: str, start: float, end: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return times and values, in order of time and in the sensor's latest unit."""
        with self.database.read() as db:
            known = streams.select(db, structure, "reading", [sensor])
            if not known:
                return np.empty(0), np.empty(0)
            return queries.readings_between(db, known[0], start, end)

    def next_time(self, structure: str, sensor: str, t: float) -> float | None:
        """Return the first time from `t` on at which the sensor has a reading or a block."""
        with self.database.read() as db:
            found = align.next_time(db, streams.select(db, structure, "vibration", [sensor]), t)
            for stream in streams.select(db, structure, "reading", [sensor])[:1]:
                found = min(found, queries.next_reading_time(db, stream, t))
        return None if found == np.inf else found

    def sensors(self, structure: str | None = None) -> list[streams.Sensor]:
        with self.database.read() as db:
            return streams.describe(db, structure)

    def frame(self, sha256: str) -> Measurement | None:
        with self.database.read() as db:
            return queries.frame_by_hash(db, sha256)

    def frames(self, structure: str, start: float, end: float) -> list[Measurement]:
        with self.database.read() as db:
            return queries.frames_between(db, structure, start, end)

    def frame_index(self, structure: str, start: float, end: float) -> list[tuple[str, str, float]]:
        """Return the sensor, SHA-256 and time of each frame, without loading the images."""
        with self.database.read() as db:
            return queries.frame_index(db, structure, start, end)

    def pin(self, db: Connection, sha256: str, holder: str) -> None:
        """Keep a frame under the quota as if it were labelled, until each holder unpins it."""
        insert_new(db, pins, {"frame": sha256, "holder": holder})

    def unpin(self, db: Connection, sha256: str, holder: str) -> None:
        db.execute(pins.delete().filter_by(frame=sha256, holder=holder))

    def add_label(self, db: Connection, structure: str, label: Label) -> int:
        """Store a label and return its id. It replaces the task's older one on that subject."""
        return labels.add(db, structure, label)

    def withdraw_label(self, db: Connection, label_id: int) -> None:
        labels.withdraw(db, label_id)

    def labels(self, task: str) -> list[StoredLabel]:
        """Return the task's labels in order of arrival."""
        with self.database.read() as db:
            return labels.listed(db, task=task)

    def labelled_revision(self, task: str) -> int:
        """Return a count that grows when the task's labels, or the data under them, change."""
        with self.database.read() as db:
            return labels.revision(db, task)

    def imports(self, structure: str) -> list[tuple[float, float]]:
        """Return the span of each import that brought something new, in order of import."""
        with self.database.read() as db:
            return [(start, end) for start, end in state.get(db, f"imports/{structure}", [])]

    def note_import(self, structure: str, start: float, end: float) -> None:
        with self.database.write() as db:
            key = f"imports/{structure}"
            state.put(db, key, [*state.get(db, key, []), [start, end]])

    def rejects(self) -> list[Reject]:
        with self.database.read() as db:
            return counters.latest_rejects(db)

    def counts(self) -> dict[str, int]:
        """Return totals since the gateway was set up, and the present labels, gaps and bytes."""
        with self.database.read() as db:
            return {name: counters.get(db, name) for name in _COUNTERS} | {
                "labels": labels.count(db),
                "gaps": gaps.count(db),
                "used_bytes": quota.used_bytes(db),
            }


def _in_si(item: Measurement) -> Measurement:
    if isinstance(item.value, Frame):
        return item
    return Measurement(item.structure, item.sensor, in_si(item.value))


def _size(chunk: Chunk) -> int:
    return len(chunk.data) + quota.ROW_BYTES


def _insert(db: Connection, table: str, rows: list[tuple[Any, ...]]) -> Sequence[int]:
    """Insert the rows, and return the serials of those that were new."""
    count = db.exec_driver_sql(_INSERT.format(table), rows).rowcount
    if count == len(rows):
        return [row[0] for row in rows]
    return db.exec_driver_sql(_NEWEST.format(table), (count,)).scalars().all()
