"""Keeps the database inside its disk quota by dropping the oldest raw data, unlabelled first."""

import heapq
import logging
import shutil
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from spanwise.node.store import blobs, state
from spanwise.node.store.database import Connection, Database
from spanwise_edge.archive import counters, gaps, labels
from spanwise_edge.archive.streams import shorten
from spanwise_edge.archive.tables import RAW, pins, streams

log = logging.getLogger(__name__)

WRITTEN = "written_bytes"
"""The counter of all the raw bytes ever stored."""
ROW_BYTES = 100
"""About what a row costs beside its data."""

_PRUNE_TO = 0.95
_NEWEST_SHARE = 0.1
"""The share of the quota that always keeps the newest data, since monitoring needs it."""
_BATCH_ROWS = 5000
_BATCH_BYTES = 16 << 20


class _Row(NamedTuple):
    end: float
    table: str
    id: int
    stream: int
    start: float
    digest: int | str
    samples: int
    size: int


def used_bytes(db: Connection) -> int:
    """Return the bytes in use, without freed pages, which are used again before the file grows."""
    pages, free, size = (
        db.exec_driver_sql(f"PRAGMA {name}").scalar_one()
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size + blobs.file_bytes(db)


def limit_bytes(database: Database, quota_gb: float | None) -> int:
    """Return the quota: by default, half of the most room that the disk has ever had.

    It never shrinks by itself, so another program that fills the disk costs no stored data.
    """
    if quota_gb is not None:
        return int(quota_gb * 1e9)
    with database.read() as db:
        file = db.exec_driver_sql("PRAGMA database_list").all()[0].file
        half = (shutil.disk_usage(Path(file).parent).free + used_bytes(db)) // 2
        before = state.get(db, "quota_bytes", 0)
    if half > before:
        with database.write() as db:
            state.put(db, "quota_bytes", half)
    return max(half, before)


def enforce(database: Database, limit: int) -> None:
    with database.read() as db:
        if used_bytes(db) <= limit:
            return
    for keep_labelled, target in ((True, _PRUNE_TO * limit), (False, limit)):
        after = float("-inf")
        while True:
            # Chosen in a snapshot, so that a long search among labelled data holds up no writer.
            with database.read() as db:
                excess = used_bytes(db) - target
                changes = counters.get(db, labels.CHANGES)
                rows = _oldest(db, after, min(excess, _BATCH_BYTES), limit, keep_labelled)
            if not rows:
                break
            with database.write() as db:
                if counters.get(db, labels.CHANGES) == changes:
                    _drop(db, rows, labelled=not keep_labelled)
                    after = rows[-1].end


def _oldest(
    db: Connection, after: float, size: float, limit: int, keep_labelled: bool
) -> list[_Row]:
    if size <= 0:
        return []
    newest = counters.get(db, WRITTEN) - _NEWEST_SHARE * limit
    labelled = _Labelled(db)
    chosen = []
    with ExitStack() as cursors:
        tables = [_rows(cursors, db, table, after, newest) for table in RAW.values()]
        for row in heapq.merge(*tables):
            if labelled.holds(row) != keep_labelled:
                chosen.append(row)
                size -= row.size
                if size <= 0 or len(chosen) == _BATCH_ROWS:
                    break
    return chosen


def _rows(
    cursors: ExitStack, db: Connection, table: sa.Table, after: float, newest: float
) -> Iterator[_Row]:
    c = table.c
    size = sa.func.length(c.data) + ROW_BYTES
    query = sa.select(
        c.end, sa.literal(table.name), c.id, c.stream, c.start, c.digest, c.samples, size
    )
    query = query.where(c.end >= after, c.serial + size <= newest).order_by(c.end)
    return map(_Row._make, cursors.enter_context(db.execute(query)))


class _Labelled:
    """Which rows lie under a label of any task, or are pinned."""

    def __init__(self, db: Connection) -> None:
        self._structures = {row.id: row.structure for row in db.execute(streams.select())}
        self._frames = set(db.scalars(sa.select(pins.c.frame)))
        self._ranges: dict[str, list[list[float]]] = defaultdict(list)
        for structure, start, end, frame in labels.subjects(db):
            ranges = self._ranges[structure]
            if frame is not None:
                self._frames.add(frame)
            elif ranges and start <= ranges[-1][1]:
                ranges[-1][1] = max(ranges[-1][1], end)
            else:
                ranges.append([start, end])

    def holds(self, row: _Row) -> bool:
        ranges = self._ranges[self._structures[row.stream]]
        at = bisect_right(ranges, row.start, key=lambda span: span[1])
        return row.digest in self._frames or any(
            labels.covers(start, end, row.start, row.end) for start, end in ranges[at : at + 1]
        )


def _drop(db: Connection, rows: list[_Row], labelled: bool) -> None:
    for table in RAW.values():
        db.execute(
            table.delete().where(table.c.id.in_(r.id for r in rows if r.table == table.name))
        )
    samples: Counter[int] = Counter()
    for row in rows:
        samples[row.stream] += row.samples
    for stream, oldest in {row.stream: row for row in reversed(rows)}.items():
        _shorten(db, stream, samples[stream], oldest)
    kind = "labelled" if labelled else "unlabelled"
    size = sum(row.size for row in rows)
    counters.add(db, {f"dropped_{kind}_samples": samples.total(), "dropped_bytes": size})
    if labelled:
        labels.revise_all(db)
        log.warning("labelled data fills the disk quota, so the oldest is dropped: raise quota_gb")


def _shorten(db: Connection, stream: int, samples: int, oldest: _Row) -> None:
    first = shorten(db, stream, samples)
    if first is not None and oldest.start <= first:
        table = next(table for table in RAW.values() if table.name == oldest.table)
        remaining = sa.select(table.c.start).where(table.c.stream == stream, table.c.end >= first)
        first = db.execute(remaining.order_by(table.c.end).limit(1)).scalar_one()
        db.execute(streams.update().filter_by(id=stream).values(first=first))
        gaps.forget(db, stream, first)
