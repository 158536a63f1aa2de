"""A channel's history over any range, reduced to the minimum, mean and maximum of each step."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from spanwise.errors import BadInput, NotFound
from spanwise.node.store.database import Connection
from spanwise.signals.bins import BIN, MOST, Series, bins_of, merge
from spanwise_edge.archive import queries, streams, summaries
from spanwise_edge.archive.archive import Archive

_RAW_VALUES = 1 << 23
"""The most samples that are decoded for a close look. Wider ranges show whole minutes."""


def channels(archive: Archive, structure: str) -> list[str]:
    """Return the name of every channel of a structure that has a history."""
    with archive.database.read() as db:
        return _channels(db, structure)


def _channels(db: Connection, structure: str) -> list[str]:
    return sorted({name for row in streams.every(db, structure) for name in streams.names(row)})


def read(
    archive: Archive,
    structure: str,
    channel: str,
    start: float = -math.inf,
    end: float = math.inf,
    most: int = 1000,
    step_s: float | None = None,
) -> Series:
    """Return at most `most` steps, each timed by its first value, or all values if so few.

    With `step_s`, steps are that long instead, and are timed by their start, a multiple of it.
    """
    if not 1 <= most <= MOST:
        raise BadInput(f"`most` must be from 1 to {MOST:,}")
    with archive.database.read() as db:
        found = streams.of_channel(db, structure, channel)
        if not found:
            raise NotFound(
                f"{structure} has no channel {channel[:200]!r}; "
                f"its channels are: {', '.join(_channels(db, structure)[:50]) or 'none'}"
            )
        ends = [t for row, index in found for t in _span(db, row, index)]
        low = max(start, min(ends, default=math.inf))
        high = min(end, math.nextafter(max(ends, default=-math.inf), math.inf))
        bins = np.empty(0, BIN)
        if low < high:
            bins = _reduce(db, found, low, high, most, step_s)
    newest, index = found[0]
    return Series.of(bins, streams.sent_units(newest)[index])


def _span(db: Connection, row: Any, index: int) -> list[float]:
    raw = [] if row.first is None else [row.first, row.last]
    minutes = summaries.span(db, row.id, index)
    # Where samples reach as far as their summaries, the samples' own times are more exact.
    return raw + [t for t in minutes if not raw or not row.first - 60 < t < row.last + 60]


def _reduce(
    db: Connection,
    found: list[tuple[Any, int]],
    start: float,
    end: float,
    most: int,
    step_s: float | None,
) -> np.ndarray:
    origin, width_s = (0.0, step_s) if step_s else (start, (end - start) / most)

    def step_of(t: np.ndarray) -> np.ndarray:
        steps = np.floor((t - origin) / width_s)
        return steps if step_s else np.clip(steps, 0, most - 1)

    parts, total = [np.empty(0, BIN)], 0
    for row, index in found:
        minutes, ranges = np.empty(0, BIN), [(start, end)]
        if row.kind == "vibration":
            minutes = summaries.minutes(db, row, index, start, end)
        elif row.samples:
            rows, rest = queries.summarised_rows(db, row, start, end, width_s, step_of)
            if (count := rows["count"].sum()) > most:  # or every value might be asked for
                parts.append(rows)
                total, ranges = total + count, rest
        for low, high in ranges:
            for t, values in _values(db, row, index, low, high, width_s):
                total += len(t)
                parts.append(bins_of(t, values, t if total <= most else step_of(t)))
                if len(minutes):
                    minutes = minutes[~np.isin(minutes["t"], np.unique(np.floor(t / 60) * 60))]
        parts.append(minutes)
        total += len(minutes)
    bins = np.concatenate(parts)
    bins = merge(bins, step_of(bins["t"]) if step_s or total > most else bins["t"])
    if step_s:
        bins["t"] = step_of(bins["t"]) * step_s
    return bins


def _values(
    db: Connection, row: Any, index: int, start: float, end: float, width_s: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a stream's own times and values, unless its summaries serve as well."""
    if row.kind == "reading":
        yield from queries.readings_in_pieces(db, row, start, end)
        return
    values = (end - start) * row.rate_hz * len(streams.layout_of(row.layout)[0])
    is_close = width_s < 60 and values <= _RAW_VALUES
    if is_close and (rows := summaries.rows_between(db, row, start, end)):
        t, samples = summaries.timed_samples(rows)
        inside = (t >= start) & (t < end)
        yield t[inside], samples[index, inside]
