"""Aligns several sensors' stored blocks on one time grid, as one record.

Blocks rarely meet exactly. Repeated samples are an overlap; a small, steady mismatch is a sample
clock that runs fast or slow; a small, random one is jitter in the timestamps; the rest are gaps.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from spanwise.errors import TooLarge
from spanwise.node.store.database import Connection
from spanwise.signals.resample import HALF_WIDTH, fill_short_gaps, sample_at
from spanwise.signals.types import Record
from spanwise_edge.archive import gaps, packing, streams

SHORT_GAP_SAMPLES = 3
MAX_VALUES = 1 << 27
_USUAL_VALUES = 1 << 24
"""The size beyond which slower sensors are not raised to the rate of a very fast one."""
_MOST_VALUES_A_SAMPLE = 1000
"""Beyond the usual size, a grid emptier than this is refused. An absurd rate gives one."""
_LEAST_SHARE = 0.05
_MAX_DRIFT = 0.03
_TIMESTAMP_STEP_S = 1e-3
_CONVINCING_VALUES = 4
"""Fewer equal values than this can be chance."""
_CONTEXT_BLOCKS = 15
_MAX_CONTEXT_S = 120
_ROUNDING_S = 1e-6
SAME_INSTANT = 0.02
"""The distance from the grid, in samples, under which samples are copied and not resampled."""

_IN_RANGE = (
    "FROM blocks WHERE end > ? AND end <= ? "
    "AND start < ? AND stream IN (SELECT value FROM json_each(?))"
)
_BLOCKS = f"SELECT stream, start, id, rate_hz, data, packed {_IN_RANGE}"
_SIZES = f"SELECT samples {_IN_RANGE}"
_NEXT_END = (
    "SELECT end FROM blocks WHERE end > ? AND stream IN (SELECT value FROM json_each(?)) "
    "ORDER BY end LIMIT 1"
)
_FIRST_START = (
    "SELECT min(start) FROM blocks WHERE end > ? AND end <= ? "
    "AND stream IN (SELECT value FROM json_each(?))"
)


class ContiguousRun(NamedTuple):
    """One stream's samples, (channels, time), evenly spaced and with no gap."""

    start: float
    rate_hz: float
    samples: np.ndarray

    @property
    def length(self) -> int:
        return self.samples.shape[1]

    @property
    def end(self) -> float:
        return self.start + self.length / self.rate_hz


@dataclass(frozen=True, eq=False)
class AlignedRecord(Record):
    """A record of several sensors' channels on one time grid."""

    interpolated: np.ndarray
    """A mask with the shape of `samples`, true where a short gap was filled."""


def record(
    db: Connection,
    structure: str,
    start: float,
    end: float,
    sensors: Iterable[str] | None,
    rate_hz: float | None,
    short_gap: int = SHORT_GAP_SAMPLES,
) -> AlignedRecord | None:
    known = streams.select(db, structure, "vibration", sensors)
    _check_size(db, known, start, end)
    blocks = _blocks(db, known, start, end, rate_hz)
    if not blocks:
        return None
    joined = {stream: _join(own) for stream, own in blocks.items()}
    rates = _usual_rates(blocks, start, end)
    fastest = max(sorted(rates), key=rates.__getitem__)
    if rate_hz is None:
        width = sum(len(own[0].samples) for own in blocks.values())
        first = max(start, min(own[0].start for own in joined.values()))
        affordable_hz = _USUAL_VALUES / width / max(end - first, _ROUNDING_S)
        rate_hz = min(rates[fastest], max(affordable_hz, min(rates.values())))
        stored = sum(run.samples.size for own in joined.values() for run in own)
        if rate_hz > affordable_hz * max(1, _MOST_VALUES_A_SAMPLE * stored / _USUAL_VALUES):
            raise TooLarge("that record would be huge, and all but empty: ask for a shorter time")
    # The grid falls on the fastest sensor's own samples, so that those come back untouched.
    own = joined[fastest]
    origin = next((run for run in own if run.end > start + _ROUNDING_S), own[-1]).start
    origin += math.ceil((start - origin) * rate_hz - SAME_INSTANT) / rate_hz
    count = math.ceil((end - origin) * rate_hz - SAME_INSTANT)
    if count < 1:
        return None

    with_data = {row.sensor for row in known if row.id in blocks}
    shown = [row for row in known if row.id in blocks or (sensors and row.sensor not in with_data)]
    units: dict[str, str] = {}
    for row in shown:
        for channel, unit in zip(*streams.layout_of(row.layout), strict=True):
            units.setdefault(f"{row.sensor}/{channel}", unit)
    _check_values(count * len(units))
    place = {name: index for index, name in enumerate(sorted(units))}
    samples = np.full((len(place), count), np.nan)
    for row in shown:
        for run in joined.get(row.id, ()):
            span, values = _on_grid(run, origin, rate_hz, count)
            for channel, unit, signal in zip(*streams.layout_of(row.layout), values, strict=True):
                if units[name := f"{row.sensor}/{channel}"] == unit:
                    target = samples[place[name], span]
                    np.copyto(target, signal, where=np.isnan(target))
    interpolated = fill_short_gaps(samples, short_gap)
    ordered = tuple(units[name] for name in place)
    return AlignedRecord(origin, rate_hz, tuple(place), ordered, samples, interpolated)


def next_time(db: Connection, known: Sequence[Any], t: float) -> float:
    """Return the first time from `t` on that one of these streams covers, or else infinity."""
    known = [row for row in known if row.last > t + _ROUNDING_S]
    if not known:
        return math.inf
    # The index is by time alone, so a search through a long gap would read every other sensor.
    after = min(max(row.first, gaps.skip(db, row.id, t + _ROUNDING_S)) for row in known)
    ids = json.dumps([row.id for row in known])
    end = db.exec_driver_sql(_NEXT_END, (after, ids)).scalar()
    if end is None:
        return math.inf
    latest = end + max(row.longest_s for row in known)
    return max(t, db.exec_driver_sql(_FIRST_START, (after, latest, ids)).scalar_one())


def _usual_rates(
    blocks: dict[int, list[ContiguousRun]], start: float, end: float
) -> dict[int, float]:
    """Return the rate that each stream had for most of the range, if it covers a real share.

    So one stray message at a wild rate does not set the grid for every sensor.
    """
    rates, covered_s = {}, {}
    for stream, own in blocks.items():
        by_rate = sorted((b.rate_hz, max(0, min(b.end, end) - max(b.start, start))) for b in own)
        seconds = np.cumsum([duration_s for _, duration_s in by_rate])
        covered_s[stream] = seconds[-1]
        rates[stream] = by_rate[min(np.sum(seconds <= seconds[-1] / 2), len(own) - 1)][0]
    least_s = _LEAST_SHARE * min(max(covered_s.values()), end - start)  # blocks may overlap
    return {stream: rate_hz for stream, rate_hz in rates.items() if covered_s[stream] >= least_s}


def _check_size(db: Connection, known: Sequence[Any], start: float, end: float) -> None:
    values = 0.0
    for row in known:
        span_s = max(0, min(end, row.last) - max(start, row.first))
        values += min(row.samples, span_s * row.rate_hz * len(streams.layout_of(row.layout)[0]))
    if values > MAX_VALUES:  # a stream's rate is only its last block's, so count
        latest = end + max(row.longest_s for row in known)
        ids = json.dumps([row.id for row in known])
        total = 0
        with db.exec_driver_sql(_SIZES, (start, latest, end, ids)) as sizes:
            for (samples,) in sizes:
                _check_values(total := total + samples)


def _check_values(count: float) -> None:
    if count > MAX_VALUES:
        raise TooLarge(f"a record holds at most {MAX_VALUES:,} values: ask for a shorter time")


def _blocks(
    db: Connection, known: Sequence[Any], start: float, end: float, rate_hz: float | None
) -> dict[int, list[ContiguousRun]]:
    """Return each stream's blocks in the range, with the neighbours that a filter reaches."""
    present = [row for row in known if row.first < end and row.last > start]
    if not present:
        return {}
    slowest_hz = min(rate_hz or math.inf, *(row.rate_hz for row in present))
    margin_s = min(HALF_WIDTH / slowest_hz, end - start)
    blocks = _read(db, present, start - margin_s, end + margin_s)
    # It takes more than a few timestamps to tell jitter from drift and gaps.
    few = [
        row
        for row in present
        if len(own := blocks[row.id]) < 2 * _CONTEXT_BLOCKS and not _are_contiguous(own)
    ]
    if few:
        margin_s += min(_CONTEXT_BLOCKS * max(row.longest_s for row in few), _MAX_CONTEXT_S)
        blocks |= _read(db, few, start - margin_s, end + margin_s)
    return {
        stream: own
        for stream, own in blocks.items()
        if any(b.end > start + _ROUNDING_S and b.start < end - _ROUNDING_S for b in own)
    }


def _read(
    db: Connection, present: Sequence[Any], low: float, high: float
) -> dict[int, list[ContiguousRun]]:
    widths = {row.id: len(streams.layout_of(row.layout)[0]) for row in present}
    latest = high + max(row.longest_s for row in present)
    rows = db.exec_driver_sql(_BLOCKS, (low, latest, high, json.dumps(list(widths))))
    found = [
        (stream, block.start, row, block)
        for stream, first, row, own_hz, data, packed in rows
        for block in packing.blocks_of(first, own_hz, data, packed, widths[stream])
        if block.start < high and block.start + block.samples.shape[1] / block.rate_hz > low
    ]
    blocks = defaultdict(list)
    for stream, _, _, block in sorted(found, key=lambda each: each[:3]):
        blocks[stream].append(ContiguousRun(*block))
    return blocks


def _on_grid(
    run: ContiguousRun, origin: float, rate_hz: float, count: int
) -> tuple[slice, np.ndarray]:
    step = run.rate_hz / rate_hz
    offset = (run.start - origin) * rate_hz
    low = max(0, math.ceil(offset - 0.5))
    high = min(count, math.ceil(offset + run.length / step - 0.5))
    if low >= high:
        return slice(0, 0), run.samples[:, :0]
    first = (low - offset) * step
    whole = round(first)
    samples = np.where(np.isinf(run.samples), np.nan, run.samples)
    if abs(first - whole) + abs(step - 1) * (high - low) < SAME_INSTANT:
        values = samples[:, whole : whole + high - low]
    else:
        values = sample_at(samples.astype(np.float64), first, step, high - low)
    return slice(low, low + values.shape[1]), values


def _join(blocks: Sequence[ContiguousRun]) -> list[ContiguousRun]:
    """Return time-ordered blocks as runs with no gap. Where two overlap, the first counts."""
    kept = [blocks[0]]
    for block in blocks[1:]:
        if block.end > kept[-1].end + 0.5 / block.rate_hz:
            kept.append(block)
    if _are_contiguous(kept):
        return [kept[0]._replace(samples=np.hstack([block.samples for block in kept]))]
    kept = _without_repeats(kept)
    edges = [0, *(np.flatnonzero(_breaks(kept)) + 1), len(kept)]
    return [_fit(kept[low:high]) for low, high in pairwise(edges)]


def _are_contiguous(blocks: Sequence[ContiguousRun]) -> bool:
    return all(a.rate_hz == b.rate_hz and abs(_mismatch(a, b)) < 0.02 for a, b in pairwise(blocks))


def _mismatch(before: ContiguousRun, after: ContiguousRun) -> float:
    """Return the space between two blocks in samples, negative where they overlap."""
    return (after.start - before.end) * before.rate_hz


def _without_repeats(blocks: list[ContiguousRun]) -> list[ContiguousRun]:
    repeats = [_repeated(*pair) for pair in pairwise(blocks)]
    overlaps = sum(_mismatch(*pair) < -0.5 for pair in pairwise(blocks))
    overlap_is_usual = np.count_nonzero(repeats) > overlaps / 2
    result = [blocks[0]]
    for block, count in zip(blocks[1:], repeats, strict=True):
        if count and (overlap_is_usual or count * len(block.samples) >= _CONVINCING_VALUES):
            block = ContiguousRun(
                block.start + count / block.rate_hz, block.rate_hz, block.samples[:, count:]
            )
        result.append(block)
    return result


def _repeated(before: ContiguousRun, after: ContiguousRun) -> int:
    """Return how many samples at the start of `after` repeat the end of `before`."""
    expected = round(-_mismatch(before, after))
    if expected < 1:
        return 0
    alike = np.flatnonzero((before.samples == after.samples[:, :1]).all(axis=0))
    counts = before.length - alike
    for count in [expected, *counts[np.argsort(np.abs(counts - expected))[:8]].tolist()]:
        near = count == expected or _CONVINCING_VALUES <= count <= 2 * expected
        tail, head = before.samples[:, -count:], after.samples[:, :count]
        if near and count < after.length and np.array_equal(tail, head, equal_nan=True):
            return count
    return 0


def _breaks(blocks: list[ContiguousRun]) -> np.ndarray:
    """Return, for each two neighbours, whether the second starts a new run."""
    rates = np.array([block.rate_hz for block in blocks])
    lengths = np.array([block.length for block in blocks[:-1]])
    mismatch = np.array([_mismatch(*pair) for pair in pairwise(blocks)])
    slack = np.maximum(0.5, 1.01 * _TIMESTAMP_STEP_S * rates[:-1])
    close = np.abs(mismatch) < lengths / 2
    if close.sum() >= 3:
        drift = np.median((mismatch / lengths)[close])
        mismatch = mismatch - np.clip(drift, -_MAX_DRIFT, _MAX_DRIFT) * lengths
        scatter = np.abs(mismatch[close] - np.median(mismatch[close]))
        slack = np.maximum(slack, 8 * np.median(scatter))
    new_rate = np.abs(rates[1:] / rates[:-1] - 1) > _MAX_DRIFT
    return new_rate | ~close | (np.abs(mismatch) > slack)


def _fit(blocks: list[ContiguousRun]) -> ContiguousRun:
    """Return one run fitted to the blocks' times, at the stated rate unless they refute it."""
    if len(blocks) == 1:
        return blocks[0]
    index = np.cumsum([0, *(block.length for block in blocks[:-1])])
    times = np.array([block.start for block in blocks]) - blocks[0].start
    period_s = 1 / float(np.median([block.rate_hz for block in blocks]))
    if len(blocks) > 2:
        centred = index - index.mean()
        slope = centred @ times / (centred @ centred)
        error = np.std(times - slope * index, ddof=2) / np.linalg.norm(centred)
        # A few points can line up by chance, so ask more of them, as Student's t does.
        uncertainty = max((4 + 100 / (len(blocks) - 2) ** 2) * error, _TIMESTAMP_STEP_S / index[-1])
        if uncertainty < abs(slope - period_s) <= 1.01 * _MAX_DRIFT * period_s:
            period_s = slope
    start = blocks[0].start + float(np.median(times - period_s * index))
    return ContiguousRun(start, 1 / period_s, np.hstack([block.samples for block in blocks]))
