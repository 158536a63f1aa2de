"""The block that every reader yields, and its conversion to evenly sampled records."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from spanwise.signals.files.source import Source
from spanwise.signals.types import Record

BLOCK_VALUES = 1 << 20
MAX_PADDING_VALUES = 50_000_000
STEP_TOLERANCE = 0.6  # of a step: stamps rounded to milliseconds jitter by half of one at 500 Hz


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that share a clock. `samples` is (channels, rows) in the file's units; NaN is missing.

    `t` is each row's time: Unix seconds if `dated`, or else seconds on the file's own clock. Rows
    are in the file's order, so they may have gaps or repeat; `rate_hz` is their usual rate.
    """

    t: np.ndarray
    dated: bool
    rate_hz: float
    channels: tuple[str, ...]
    units: tuple[str, ...]
    samples: np.ndarray

    def in_order(self) -> "Block":
        if (self.t[1:] >= self.t[:-1]).all():
            return self
        order = np.argsort(self.t, kind="stable")
        return replace(self, t=self.t[order], samples=self.samples[:, order])

    def records(self) -> Iterator[Record]:
        """Yield evenly sampled runs, split at gaps and repeats. No row is dropped or moved far."""
        block = self.in_order()
        breaks = np.flatnonzero(np.abs(np.diff(block.t) * self.rate_hz - 1) > STEP_TOLERANCE) + 1
        for first, last in pairwise([0, *breaks, len(block.t)]):
            yield from block._runs(first, last, self.rate_hz)

    def _runs(self, first: int, last: int, rate_hz: float) -> Iterator[Record]:
        t = self.t[first:last]
        for rate in (rate_hz, (len(t) - 1) / (t[-1] - t[0]) if len(t) > 1 else rate_hz):
            if np.abs((t - t[0]) * rate - np.arange(len(t))).max() <= 1:
                samples = self.samples[:, first:last]
                yield Record(float(t[0]), float(rate), self.channels, self.units, samples)
                return
        middle = (first + last) // 2  # the rate changes somewhere in this run
        yield from self._runs(first, middle, rate_hz)
        yield from self._runs(middle, last, rate_hz)


def even_blocks(
    start: float,
    dated: bool,
    rate_hz: float,
    channels: Sequence[str],
    units: Sequence[str],
    samples: np.ndarray,
) -> Iterator[Block]:
    """Yield evenly sampled (channels, rows) as blocks of a bounded size."""
    rows = max(1, BLOCK_VALUES // len(channels))
    for first in range(0, samples.shape[1], rows):
        part = np.array(samples[:, first : first + rows], dtype=np.float64)
        t = start + np.arange(first, first + part.shape[1]) / rate_hz
        yield Block(t, dated, rate_hz, tuple(channels), tuple(units), part)


def distinct(names: Sequence[str]) -> list[str]:
    """Number the names that repeat, since a channel is known by its name."""
    taken: dict[str, int] = {}
    for name in names:
        unique = name
        while unique in taken:
            taken[name] += 1
            unique = f"{name} #{taken[name]}"
        taken[unique] = 1
    return list(taken)


def on_one_grid(blocks: list[Block], source: Source) -> Record:
    """Return the blocks as one evenly sampled record, with NaN where a channel has no value."""
    rate_hz = blocks[0].rate_hz
    if other := [b.rate_hz for b in blocks if not math.isclose(b.rate_hz, rate_hz, rel_tol=1e-3)]:
        # Holes between samples would put false peaks in a spectrum, but do slow readings no harm.
        if max(rate_hz, *other) >= 1:
            raise source.error(
                f"it holds samples at {rate_hz:g} Hz and at {other[0]:g} Hz: save one rate to a "
                "file, or leave a table's other columns out with --columns"
            )
        rate_hz = max(rate_hz, *other)
    units = {name: unit for b in blocks for name, unit in zip(b.channels, b.units, strict=True)}
    rows = {name: index for index, name in enumerate(units)}
    start = min(float(block.t.min()) for block in blocks)
    places = [_places(block.t, start, rate_hz) for block in blocks]
    length = max(int(place.max()) for place in places) + 1
    if len(rows) * length > MAX_PADDING_VALUES + 2 * sum(block.samples.size for block in blocks):
        raise source.error(
            f"its rows are scattered over {length / rate_hz:.0f} s, too thinly for one record "
            f"at {rate_hz:g} Hz: save each recording to a file of its own"
        )
    samples = np.full((len(rows), length), np.nan)
    for block, place in zip(blocks, places, strict=True):
        for name, values in zip(block.channels, block.samples, strict=True):
            known = ~np.isnan(values)
            samples[rows[name], place[known]] = values[known]
    lost = sum(np.count_nonzero(~np.isnan(block.samples)) for block in blocks)
    if lost := lost - np.count_nonzero(~np.isnan(samples)):
        source.notice(f"{lost} samples share a time with a later row, which replaces them")
    return Record(start, rate_hz, tuple(units), tuple(units.values()), samples)


def _places(t: np.ndarray, start: float, rate_hz: float) -> np.ndarray:
    steps = (t - start) * rate_hz
    even = round(steps[0]) + np.arange(len(t))
    # Stamps jitter; rounding each one alone would open gaps in a series that has none.
    return even if np.abs(steps - even).max() < 0.9 else np.rint(steps).astype(np.int64)
