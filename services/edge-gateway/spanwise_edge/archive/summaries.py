"""Keeps the minimum, mean and maximum of each minute of vibration, which outlive its samples.

Rows of blocks are summarised once, in order of id. A mark says how far that has got, so the work
resumes after a kill, and a reader adds the rows beyond the mark itself.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from spanwise.node.store import state
from spanwise.node.store.database import Connection, Database
from spanwise.signals.bins import BIN, bins_of, merge
from spanwise_edge.archive import packing, streams
from spanwise_edge.archive.tables import blocks, summaries

MINUTE = np.dtype(
    [("minute", "<i4"), ("count", "<f4"), ("min", "<f4"), ("mean", "<f4"), ("max", "<f4")]
)
"""One stored minute. `minute` counts from the start of its row's hour."""

_MARK = "archive/summarised"
_BATCH_VALUES = 1 << 21
_COLUMNS = (
    "SELECT blocks.id, stream, start, blocks.rate_hz, data, packed, blocks.samples, layout "
    "FROM blocks {} JOIN streams ON streams.id = stream "
)
_AFTER = _COLUMNS.format("NOT INDEXED") + "WHERE blocks.id > ? ORDER BY blocks.id"
_UNSUMMARISED = (
    _COLUMNS.format("NOT INDEXED") + "WHERE blocks.id > ? AND stream = ? AND end > ? AND start < ?"
)
_BETWEEN = (
    _COLUMNS.format("INDEXED BY blocks_by_time")
    + "WHERE end > ? AND end <= ? AND start < ? AND stream = ? AND blocks.id <= ?"
)
_HOURS = (
    "SELECT hour, data FROM summaries "
    "WHERE stream = ? AND channel = ? AND hour >= ? AND hour <= ? ORDER BY hour"
)
_PUT = (
    "INSERT INTO summaries (stream, channel, hour, data) VALUES (?, ?, ?, ?) "
    "ON CONFLICT DO UPDATE SET data = excluded.data"
)


def mark(db: Connection) -> int:
    """Return the id of the last row of blocks that is summarised."""
    return state.get(db, _MARK, 0)


def advance(database: Database) -> bool:
    """Summarise the next batch of blocks, and say whether more are waiting."""
    with database.read() as db:
        before, rows, values = mark(db), [], 0
        with db.exec_driver_sql(_AFTER, (before,)) as waiting:
            for row in waiting:
                rows.append(row)
                if (values := values + row.samples) >= _BATCH_VALUES:
                    break
    if not rows:
        return False
    minutes = _by_channel(rows)  # outside the write, which it would hold up
    with database.write() as db:
        same = sa.select(blocks.c.data).where(blocks.c.id == rows[-1].id)
        if mark(db) != before or db.scalar(same) != rows[-1].data:
            return True
        _add(db, minutes)
        state.put(db, _MARK, rows[-1].id)
    return values >= _BATCH_VALUES


def note_deletion(db: Connection) -> None:
    """Move the mark back if the newest rows were deleted, since SQLite uses their ids again."""
    newest = db.scalar(sa.select(sa.func.max(blocks.c.id))) or 0
    if newest < mark(db):
        state.put(db, _MARK, newest)


def retract(db: Connection, stream: Any, start: float, end: float) -> None:
    """Summarise a span afresh, after its blocks were deleted as wrong."""
    note_deletion(db)
    start, end = start // 60 * 60, math.ceil(end / 60) * 60
    hours = range(int(start // 3600), math.ceil(end / 3600))
    for channel in range(len(streams.layout_of(stream.layout)[0])):
        for hour in hours:
            bins = _stored(db, stream.id, channel, hour, hour)
            _put(db, stream.id, channel, hour, bins[(bins["t"] < start) | (bins["t"] >= end)])
    left = _by_channel(rows_between(db, stream, start, end, mark(db)))
    _add(db, {key: b[(b["t"] >= start) & (b["t"] < end)] for key, b in left.items()})


def minutes(db: Connection, stream: Any, channel: int, start: float, end: float) -> np.ndarray:
    """Return the bins of the minutes that touch a range. A minute may have several."""
    start = start // 60 * 60
    rows = db.exec_driver_sql(_UNSUMMARISED, (mark(db), stream.id, start, end + 60))
    parts = [_stored(db, stream.id, channel, start // 3600, end // 3600)]
    for some in rows.partitions(256):
        t, samples = timed_samples(some)
        parts.append(_minutes(t, samples[channel]))
    bins = np.concatenate(parts)
    inside = (bins["t"] >= start) & (bins["t"] < end)
    return bins if inside.all() else bins[inside]


def span(db: Connection, stream: int, channel: int) -> list[float]:
    """Return the start of a channel's first summarised minute and the end of its last, if any."""
    hours = sa.select(summaries.c.hour).filter_by(stream=stream, channel=channel).limit(1)
    hours = hours.where(sa.func.length(summaries.c.data) > 0)
    first = db.scalar(hours.order_by(summaries.c.hour))
    last = db.scalar(hours.order_by(summaries.c.hour.desc()))
    if first is None or last is None:
        return []
    oldest, newest = (_stored(db, stream, channel, hour, hour)["t"] for hour in (first, last))
    return [oldest[0], newest[-1] + 60]


def rows_between(
    db: Connection, stream: Any, start: float, end: float, last_id: float = math.inf
) -> Sequence[Any]:
    bounds = start, end + stream.longest_s, end
    return db.exec_driver_sql(_BETWEEN, (*bounds, stream.id, last_id)).all()


def timed_samples(rows: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and the samples, (channels, time), of some rows of one stream."""
    channels = len(streams.layout_of(rows[0].layout)[0])
    found = [
        block
        for row in rows
        for block in packing.blocks_of(row.start, row.rate_hz, row.data, row.packed, channels)
    ]
    t = np.concatenate([b.start + np.arange(b.samples.shape[1]) / b.rate_hz for b in found])
    return t, np.hstack([block.samples for block in found])


def _minutes(t: np.ndarray, values: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
    bins = bins_of(t, values, np.floor(t / 60) if keys is None else keys)
    bins["t"] = np.floor(bins["t"] / 60) * 60
    return bins


def _by_channel(rows: Iterable[Any]) -> dict[tuple[int, int], np.ndarray]:
    by_stream = defaultdict(list)
    for row in rows:
        by_stream[row.stream].append(row)
    found: dict[tuple[int, int], np.ndarray] = {}
    for stream, own in by_stream.items():
        t, samples = timed_samples(own)
        keys = np.floor(t / 60)
        found |= {(stream, i): _minutes(t, values, keys) for i, values in enumerate(samples)}
    return found


def _add(db: Connection, new: dict[tuple[int, int], np.ndarray]) -> None:
    for (stream, channel), bins in new.items():
        hours = (bins["t"] // 3600).astype(int)
        for hour in np.unique(hours).tolist():
            both = np.concatenate([_stored(db, stream, channel, hour, hour), bins[hours == hour]])
            _put(db, stream, channel, hour, merge(both, both["t"]))


def _put(db: Connection, stream: int, channel: int, hour: int, bins: np.ndarray) -> None:
    stored = np.empty(len(bins), MINUTE)
    stored["minute"] = bins["t"] // 60 - hour * 60
    with np.errstate(over="ignore"):
        for name in ("count", "min", "mean", "max"):
            stored[name] = bins[name]
    db.exec_driver_sql(_PUT, (stream, channel, hour, stored.tobytes()))


def _stored(db: Connection, stream: int, channel: int, first: float, last: float) -> np.ndarray:
    rows = db.exec_driver_sql(_HOURS, (stream, channel, first, last)).all()
    stored = np.frombuffer(b"".join(data for _, data in rows), MINUTE)
    hours = np.repeat([hour for hour, _ in rows], [len(d) // MINUTE.itemsize for _, d in rows] or 0)
    bins = np.empty(len(stored), BIN)
    bins["t"] = hours * 3600.0 + stored["minute"] * 60
    for name in ("count", "min", "mean", "max"):
        bins[name] = stored[name]
    return bins
