"""The one door to a gateway's raw data. Ranges of time include `start` and exclude `end`."""

import time
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from spanwise.signals.label import Label
from spanwise.signals.types import Frame, Measurement
from spanwise.signals.units import in_si
from spanwise.store import state
from spanwise.store.database import Clock, Connection, Database, insert_new
from spanwise_edge.archive import (
    align,
    counters,
    frames,
    gaps,
    labels,
    quota,
    rejects,
    series,
    streams,
)
from spanwise_edge.archive.chunks import Chunk, chunk_of
from spanwise_edge.archive.labels import StoredLabel
from spanwise_edge.archive.rejects import Reject
from spanwise_edge.archive.tables import pins
from spanwise_edge.archive.writer import Writer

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
            return series.between(db, known[0], start, end) if known else (np.empty(0), np.empty(0))

    def next_time(self, structure: str, sensor: str, t: float) -> float | None:
        """The first time from `t` on at which the sensor has a reading or is inside a block."""
        with self.database.read() as db:
            found = align.next_time(db, streams.select(db, structure, "vibration", [sensor]), t)
            for stream in streams.select(db, structure, "reading", [sensor])[:1]:
                found = min(found, series.next_time(db, stream, t))
        return None if found == np.inf else found

    def sensors(self, structure: str | None = None) -> list[streams.Sensor]:
        with self.database.read() as db:
            return streams.describe(db, structure)

    def frame(self, sha256: str) -> Measurement | None:
        with self.database.read() as db:
            return frames.by_hash(db, sha256)

    def frames(self, structure: str, start: float, end: float) -> list[Measurement]:
        with self.database.read() as db:
            return frames.between(db, structure, start, end)

    def frame_index(self, structure: str, start: float, end: float) -> list[tuple[str, str, float]]:
        """The sensor, SHA-256 and time of each of `frames`, without loading the images."""
        with self.database.read() as db:
            return frames.index(db, structure, start, end)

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
            return rejects.latest(db)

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
