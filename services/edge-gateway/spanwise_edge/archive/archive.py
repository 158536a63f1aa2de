"""Stores and reads a gateway's raw data. Ranges of time include `start` and exclude `end`."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress

import numpy as np

from spanwise.errors import BadInput
from spanwise.node.store import state
from spanwise.node.store.database import Clock, Connection, Database, insert_new, upsert
from spanwise.signals.types import Frame, Measurement
from spanwise.signals.units import in_si
from spanwise.signals.values import Label
from spanwise_edge.archive import (
    align,
    changes,
    counters,
    gaps,
    labels,
    queries,
    quota,
    rows,
    streams,
)
from spanwise_edge.archive.chunks import Chunk, StreamKey, chunk_of
from spanwise_edge.archive.counters import Reject
from spanwise_edge.archive.labels import StoredLabel
from spanwise_edge.archive.tables import RAW, pinned_ranges, pins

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
        offered = list(items)
        fresh = self.add_chunks(db, list(map(chunk_of, offered)))
        return list(map(_in_si, compress(offered, fresh)))

    def add_chunks(self, db: Connection, chunks: Sequence[Chunk]) -> list[bool]:
        """Store the chunks, and return for each whether it was new."""
        if not chunks:
            return []
        ids = self._identify(db, {chunk.key for chunk in chunks})
        placed = [(ids[chunk.key], chunk) for chunk in chunks]
        spans = streams.spans(db, ids.values())
        fresh = rows.store(db, placed, spans)
        streams.extend(db, compress(placed, fresh), spans, self.clock())
        changes.note(db, compress(placed, fresh))
        new = list(compress(chunks, fresh))
        labels.note_data(db, [chunk for chunk in new if chunk.key.kind != "reading"])
        counts = Counter({"duplicates": len(chunks) - len(new)})
        for chunk in new:
            counts[RAW[chunk.key.kind].name] += chunk.samples if chunk.key.kind == "reading" else 1
            counts["samples"] += chunk.samples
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

    def sensors(self, structure: str | None = None, removed: bool = False) -> list[streams.Sensor]:
        """Return the sensors that have raw data. With `removed`, those that were removed too."""
        with self.database.read() as db:
            return streams.describe(db, structure, removed)

    def sent_unit(self, structure: str, channel: str) -> str | None:
        """Return the unit that a `sensor` or `sensor/channel` last sent, if it ever did."""
        with self.database.read() as db, suppress(BadInput):
            for stream, index in streams.of_channel(db, structure, channel):
                return streams.sent_units(stream)[index]
        return None

    def remove_sensor(self, db: Connection, structure: str, sensor: str) -> None:
        """Take a name off the list of sensors, until it sends again. Its history stays."""
        streams.remove(db, structure, sensor)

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

    def pin_range(
        self, db: Connection, structure: str, start: float, end: float, holder: str
    ) -> None:
        """Keep a structure's raw data of a range as if it were labelled, even if it comes later.

        A holder may pin many ranges. Pinning the same start again moves its end.
        """
        row = {"holder": holder, "start": start, "end": end, "structure": structure}
        upsert(db, pinned_ranges, row)
        counters.add(db, {labels.CHANGES: 1})

    def unpin_range(self, db: Connection, holder: str) -> None:
        """Release every range that the holder pinned."""
        db.execute(pinned_ranges.delete().filter_by(holder=holder))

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
