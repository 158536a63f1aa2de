"""Reads stored readings and frames back, in order of time."""

import math
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import sqlalchemy as sa

from spanwise.node.store.database import Connection
from spanwise.signals.bins import BIN
from spanwise.signals.types import Frame, Measurement
from spanwise_edge.archive.packing import SUMMARY, points_of
from spanwise_edge.archive.tables import frames, streams

_TOUCHING = (
    "FROM readings INDEXED BY readings_by_stream "
    "WHERE stream = ? AND end >= ? AND end <= ? AND start < ?"
)
_ROWS = f"SELECT data, packed {_TOUCHING} ORDER BY id"
_OUTLINES = (
    f"SELECT start, end, samples, CASE WHEN packed AND end - start < ? "
    f"THEN substr(data, 1, {SUMMARY.size}) ELSE ? END {_TOUCHING} ORDER BY start"
)
_NO_SUMMARY = SUMMARY.pack(math.nan, math.nan, math.nan)
_NEXT_END = "SELECT min(end) FROM readings WHERE stream = ? AND end >= ?"
_PIECE_POINTS = 1 << 20
_FRAMES = sa.select(streams.c.structure, streams.c.sensor, frames.c.end, frames.c.data).join(
    streams, streams.c.id == frames.c.stream
)


def next_reading_time(db: Connection, stream: Any, t: float) -> float:
    """Return the time of the first reading from `t` on, or else infinity."""
    end = db.exec_driver_sql(_NEXT_END, (stream.id, t)).scalar()
    return math.inf if end is None else float(readings_between(db, stream, t, end + 1)[0][0])


def readings_between(
    db: Connection, stream: Any, start: float, end: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return times and values. Of two readings at one time, the first to arrive counts."""
    rows = db.exec_driver_sql(_ROWS, (stream.id, start, end + stream.longest_s, end))
    parts = []
    for packed, run in groupby(rows, key=lambda row: row[1]):
        data = [row[0] for row in run]
        parts += [points_of(each, packed) for each in (data if packed else [b"".join(data)])]
    t, values = map(np.concatenate, zip(*parts or [points_of(b"", False)], strict=True))
    if not (inside := (t >= start) & (t < end)).all():
        t, values = t[inside], values[inside]
    if (t[1:] > t[:-1]).all():
        return t, values
    t, first = np.unique(t, return_index=True)
    return t, values[first]


def readings_in_pieces(
    db: Connection, stream: Any, start: float, end: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield what `readings_between` returns, in pieces that are small enough for memory."""
    if not stream.samples:
        return
    share = min(1.0, (end - start) / max(stream.last - stream.first, 1.0))
    pieces = max(1, math.ceil(share * stream.samples / _PIECE_POINTS))
    for low, high in pairwise(np.linspace(start, end, pieces + 1).tolist()):
        yield readings_between(db, stream, low, high)


def summarised_rows(
    db: Connection,
    stream: Any,
    start: float,
    end: float,
    width_s: float,
    step_of: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, list[tuple[float, float]]]:
    """Return a bin for each row of readings that lies alone within one step, without decoding it.

    The second result is the ranges that hold all the other readings.
    """
    bounds = stream.id, start, end + stream.longest_s, end
    rows = db.exec_driver_sql(_OUTLINES, (width_s, _NO_SUMMARY, *bounds)).all()
    if not rows:
        return np.empty(0, BIN), []
    *columns, heads = zip(*rows, strict=True)
    firsts, lasts, counts = map(np.array, columns)
    bins = np.empty(len(rows), BIN)
    bins["t"], bins["count"] = firsts, counts
    bins["min"], bins["mean"], bins["max"] = np.frombuffer(b"".join(heads), "<f8").reshape(-1, 3).T
    reached = np.maximum.accumulate(lasts)
    apart = np.r_[True, firsts[1:] > reached[:-1], True]
    whole = apart[:-1] & apart[1:] & (firsts >= start) & (lasts < end)
    whole &= np.isfinite(bins["mean"]) & (step_of(firsts) == step_of(lasts))
    runs = np.flatnonzero(np.diff(np.r_[True, whole, True])).reshape(-1, 2)
    lows = np.maximum(firsts[runs[:, 0]], start)
    highs = np.minimum(np.nextafter(reached[runs[:, 1] - 1], np.inf), end)
    return bins[whole], list(zip(lows.tolist(), highs.tolist(), strict=True))


def frame_by_hash(db: Connection, sha256: str) -> Measurement | None:
    row = db.execute(_FRAMES.where(frames.c.digest == sha256.lower()).limit(1)).first()
    return _measurement(row) if row else None


def frames_between(db: Connection, structure: str, start: float, end: float) -> list[Measurement]:
    return [_measurement(row) for row in db.execute(_between(structure, start, end))]


def frame_index(
    db: Connection, structure: str, start: float, end: float
) -> list[tuple[str, str, float]]:
    columns = streams.c.sensor, frames.c.digest, frames.c.end
    rows = db.execute(_between(structure, start, end).with_only_columns(*columns))
    return [(sensor, sha256, t) for sensor, sha256, t in rows]


def _between(structure: str, start: float, end: float) -> sa.Select[Any]:
    t = frames.c.end
    return _FRAMES.where(streams.c.structure == structure, t >= start, t < end).order_by(t)


def _measurement(row: Any) -> Measurement:
    return Measurement(row.structure, row.sensor, Frame(row.end, row.data))
