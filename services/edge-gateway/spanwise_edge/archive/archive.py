"""The one door to a gateway's raw data. Ranges of time include `start` and exclude `end`."""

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


_COUNTERS = (
    *("blocks", "readings", "frames", "samples", "duplicates", "rejected", "ignored"),
    *("dropped_unlabelled_samples", "dropped_labelled_samples", "dropped_bytes"),
)


class Archive:
    def __init__(self, database: Database, clock: Clock = time.time) -> None:
        self.database = database
        self.clock = clock
        self._writer = Writer()

    def add(self, items: Iterable[Measurement]) -> list[Measurement]:
        """Store durably, and return those that were new, in SI units."""
        with self.database.write() as db:
            return self.add_within(db, items)

    def add_within(self, db: Connection, items: Iterable[Measurement]) -> list[Measurement]:
        """`add`, as part of the caller's transaction; call it once in each."""
        converted = list(map(_in_si, items))
        return list(compress(converted, self.add_chunks(db, list(map(chunk_of, converted)))))

    def add_chunks(self, db: Connection, chunks: Sequence[Chunk]) -> list[bool]:
        """Whether each was new."""
        return self._writer.add(db, chunks, self.clock())

    def record(
        self,
        structure: str,
        start: float,
        end: float,
        sensors: Sequence[str] | None = None,
        rate_hz: float | None = None,
    ) -> align.AlignedRecord | None:
        """Channels named `sensor/channel`, sorted, at `rate_hz` or else the fastest sensor's rate.

        It starts at the first sample from `start` on, and is NaN in gaps. A sensor with no data in
        the range is left out unless `sensors` names it. None if there is no data at all.
        """
        with self.database.read() as db:
            return align.record(db, structure, start, end, sensors, rate_hz)

    def readings(
        self, structure: str, sensor: str, start: float, end: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Times and values, in order of time, and in the sensor's latest unit."""
        with self.database.read() as db:
            known = streams.select(db, structure, "reading", [sensor])
            return (
                queries.readings_between(db, known[0], start, end)
                if known
                else (np.empty(0), np.empty(0))
            )

    def next_time(self, structure: str, sensor: str, t: float) -> float | None:
        """The first time from `t` on at which the sensor has a reading or is inside a block."""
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
        """The sensor, SHA-256 and time of each of `frames`, without loading the images."""
        with self.database.read() as db:
            return queries.frame_index(db, structure, start, end)

    def pin(self, db: Connection, sha256: str, holder: str) -> None:
        """The quota spares a frame as if it were labelled, until each holder unpins it."""
        insert_new(db, pins, {"frame": sha256, "holder": holder})

    def unpin(self, db: Connection, sha256: str, holder: str) -> None:
        db.execute(pins.delete().filter_by(frame=sha256, holder=holder))

    def add_label(self, db: Connection, structure: str, label: Label) -> int:
        """It replaces an older one of the same task on the same range or frame."""
        return labels.add(db, structure, label)

    def withdraw_label(self, db: Connection, label_id: int) -> None:
        labels.withdraw(db, label_id)

    def labels(self, task: str) -> list[StoredLabel]:
        """In order of arrival."""
        with self.database.read() as db:
            return labels.listed(db, task=task)

    def labelled_revision(self, task: str) -> int:
        """Grows when a label of the task, or a block or frame under one, arrives or goes."""
        with self.database.read() as db:
            return labels.revision(db, task)

    def imports(self, structure: str) -> list[tuple[float, float]]:
        """The span of each import of history that brought something new, in order of import."""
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
        """Totals since the gateway was set up, then the present labels, gaps and bytes."""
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
