"""Keeps the database inside its disk quota, by dropping the data that matters least.

In order: data dated in the future, raw vibration and frames, what is over ten years old, raw data
that is labelled or pinned, and last the slow readings and summaries. Each goes oldest first.
"""

import heapq
import logging
import math
import shutil
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from spanwise.durations import DAY_S
from spanwise.node.store import blobs, state
from spanwise.node.store.database import Connection, Database
from spanwise_edge.archive import counters, gaps, labels, tables
from spanwise_edge.archive import summaries as summarising
from spanwise_edge.archive.rows import ROW_BYTES, WRITTEN
from spanwise_edge.archive.streams import shorten
from spanwise_edge.archive.tables import RAW, blocks, frames, readings, streams, summaries

log = logging.getLogger(__name__)

KEPT_S = 3653 * DAY_S
FUTURE_S = DAY_S
"""How far ahead of the gateway's clock data may be dated, and still count as good."""

_RELEASED = 1_798_761_600.0
"""2027-01-01, before which no clock that runs this code is right."""
_HEADROOM_SHARE = 0.05
_HEADROOM_BYTES = 4 << 20
_NEWEST_SHARE = 0.1
"""The share of the quota that always keeps the newest data, since monitoring needs it."""
_BATCH_ROWS = 5000
_BATCH_BYTES = 16 << 20
_PACE_ROWS = 1000
_ROWID = sa.literal_column("rowid", sa.Integer)


class _Tier(NamedTuple):
    """The rows that are dropped together: those of `tables` that end between two times."""

    tables: tuple[sa.Table, ...]
    after: float = -math.inf
    before: float = math.inf
    held: bool = False
    """Whether it is the labelled and pinned rows of raw data, or the others."""
    is_future: bool = False
    warning: str | None = None

    @property
    def rolls(self) -> bool:
        """Whether it is raw data that is meant to give way."""
        return blocks in self.tables and not self.held


class _Row(NamedTuple):
    end: float
    table: str
    id: int
    stream: int
    start: float
    digest: int | str
    samples: int
    size: int


def _tiers(now: float) -> list[_Tier]:
    raw, history = (blocks, frames), (readings, summaries)
    return [
        _Tier(raw, after=now + FUTURE_S, is_future=True),
        # A gateway that boots in 1970 must not take its whole history for the future.
        _Tier((readings,), after=max(now, _RELEASED) + KEPT_S, is_future=True),
        _Tier(raw),
        _Tier(history, before=now - KEPT_S),
        _Tier(raw, held=True, warning="labelled and pinned data"),
        _Tier(history, warning="the history of slow readings and summaries"),
    ]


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


def raw_bytes(db: Connection) -> int:
    """Return about how much of the database is raw vibration and frames."""
    total = 0.0
    for kind in ("vibration", "image"):
        if rows := _newest(db, RAW[kind]):
            samples = db.scalar(sa.select(sa.func.sum(streams.c.samples)).filter_by(kind=kind)) or 0
            total += samples * sum(row.size for row in rows) / sum(row.samples for row in rows)
    return round(total)


def raw_days(db: Connection, limit: int) -> float | None:
    """Return how many days of raw data fit the quota, at the pace of the newest; None if none."""
    by_stream = defaultdict(list)
    for row in _newest(db, blocks) + _newest(db, frames):
        by_stream[row.stream].append(row)
    per_s = 0.0
    for own in by_stream.values():
        span_s = max(row.end for row in own) - min(row.start for row in own)
        # A frame has no length, so n of them span n - 1 intervals.
        counted = own[1:] if own[0].table == frames.name else own
        per_s += sum(row.size for row in counted) / span_s if span_s else 0
    room = limit - max(used_bytes(db) - raw_bytes(db), 0)
    return round(max(room, 0) / per_s / DAY_S, 2) if per_s else None


def _newest(db: Connection, table: sa.Table) -> list[_Row]:
    query = _described(table).order_by(table.c.id.desc()).limit(_PACE_ROWS)
    return list(map(_Row._make, db.execute(query)))


def _described(table: sa.Table) -> sa.Select[*tuple[Any, ...]]:
    c, size = table.c, sa.func.length(table.c.data) + ROW_BYTES
    name = sa.literal(table.name)
    return sa.select(c.end, name, c.id, c.stream, c.start, c.digest, c.samples, size)


def enforce(
    database: Database, limit: int, now: float | None = None, raw_only: bool = False
) -> None:
    """Drop data until the database fits `limit`. With `raw_only`, only raw data that may roll."""
    with database.read() as db:
        if used_bytes(db) <= limit:
            return
    tiers = [t for t in _tiers(time.time() if now is None else now) if t.rolls or not raw_only]
    while True:
        # All tiers are tried in one snapshot, so data that comes meanwhile cannot make a tier seem
        # spent. Nor does a long search among labelled data hold up a writer.
        with database.read() as db:
            changes, excess = counters.get(db, labels.CHANGES), used_bytes(db) - limit
            for tier in tiers:
                headroom = min(_HEADROOM_SHARE * limit, _HEADROOM_BYTES) if tier.rolls else 0
                size = min(excess + headroom, _BATCH_BYTES)
                if rows := _oldest(db, tier, size, 0 if raw_only else _NEWEST_SHARE * limit):
                    break
            else:
                return
            newest_block = max((row.id for row in rows if row.table == blocks.name), default=0)
            is_summarised = newest_block <= summarising.mark(db)
        if not is_summarised:
            while summarising.advance(database):
                pass
            continue
        with database.write() as db:
            if counters.get(db, labels.CHANGES) == changes:
                _drop(db, rows, tier)


def _oldest(db: Connection, tier: _Tier, size: float, spared_bytes: float) -> list[_Row]:
    if size <= 0:
        return []
    newest = counters.get(db, WRITTEN) - spared_bytes
    held = _Held(db) if blocks in tier.tables else None
    chosen = []
    with ExitStack() as cursors:
        queries = (_query(table, tier, newest) for table in tier.tables)
        for row in heapq.merge(*(_rows(cursors, db, query) for query in queries)):
            if held is None or held.holds(row) == tier.held:
                chosen.append(row)
                size -= row.size
                if size <= 0 or len(chosen) == _BATCH_ROWS:
                    break
    return chosen


def _rows(cursors: ExitStack, db: Connection, query: sa.Executable) -> Iterator[_Row]:
    return map(_Row._make, cursors.enter_context(db.execute(query)))


def _query(table: sa.Table, tier: _Tier, newest: float) -> sa.Executable:
    c, name, nothing = table.c, sa.literal(table.name), sa.literal(0)
    size = sa.func.length(c.data) + ROW_BYTES
    if table is summaries:
        end = (c.hour + 1) * 3600
        query = sa.select(end, name, _ROWID, c.stream, end, nothing, nothing, size)
        hours = c.hour.between(tier.after / 3600 - 1, tier.before / 3600 - 1)
        return query.where(hours).order_by(end)
    query = _described(table).where(c.end.between(tier.after, tier.before)).order_by(c.end)
    if table is readings:  # its index is by stream
        reaching = sa.select(streams.c.id).filter_by(kind="reading")
        query = query.where(c.stream.in_(reaching))
    if not tier.is_future:
        query = query.where(c.serial + size <= newest)
    return query


class _Held:
    """Which rows lie under a label of any task, or are pinned."""

    def __init__(self, db: Connection) -> None:
        self._structures = {row.id: row.structure for row in db.execute(streams.select())}
        self._frames = set(db.scalars(sa.select(tables.pins.c.frame)))
        spans = [(r.start, r.end, r.structure) for r in db.execute(tables.pinned_ranges.select())]
        for structure, start, end, frame in labels.subjects(db):
            if frame is None:
                spans.append((start, end, structure))
            else:
                self._frames.add(frame)
        self._ranges: dict[str, list[list[float]]] = defaultdict(list)
        for start, end, structure in sorted(spans):
            ranges = self._ranges[structure]
            if ranges and start <= ranges[-1][1]:
                ranges[-1][1] = max(ranges[-1][1], end)
            else:
                ranges.append([start, end])

    def holds(self, row: _Row) -> bool:
        ranges = self._ranges[self._structures[row.stream]]
        at = bisect_right(ranges, row.start, key=lambda span: span[1])
        return row.digest in self._frames or any(
            labels.covers(start, end, row.start, row.end) for start, end in ranges[at : at + 1]
        )


def _drop(db: Connection, rows: list[_Row], tier: _Tier) -> None:
    for table in tier.tables:
        db.execute(table.delete().where(_ROWID.in_(r.id for r in rows if r.table == table.name)))
    summarising.note_deletion(db)
    raw = [row for row in rows if row.table != summaries.name]
    for stream, table_name in {row.stream: row.table for row in raw}.items():
        own = [row for row in raw if row.stream == stream]
        _shorten(db, stream, next(t for t in RAW.values() if t.name == table_name), own)
    kind = "labelled" if tier.held else "unlabelled"
    samples, size = sum(row.samples for row in raw), sum(row.size for row in rows)
    counters.add(db, {f"dropped_{kind}_samples": samples, "dropped_bytes": size})
    if tier.held:
        labels.revise_all(db)
    if tier.warning:
        log.warning("%s fills the quota, so the oldest is dropped: raise quota_gb", tier.warning)


def _shorten(db: Connection, stream: int, table: sa.Table, dropped: list[_Row]) -> None:
    """Bring a stream's count, span and gaps into line with the rows that it has left."""
    if shorten(db, stream, sum(row.samples for row in dropped)) is None:
        return
    c, own = table.c, streams.c.id == stream
    first, last = db.execute(sa.select(streams.c.first, streams.c.last).where(own)).one()
    left = sa.select(c.start, c.end).where(c.stream == stream, c.end.between(first, last)).limit(1)
    if min(row.start for row in dropped) <= first:
        first = db.execute(left.order_by(c.end)).one().start
    if dropped[-1].end >= last:
        last = db.execute(left.order_by(c.end.desc())).one().end
    db.execute(streams.update().where(own).values(first=first, last=last))
    gaps.keep_within(db, stream, first, last)
