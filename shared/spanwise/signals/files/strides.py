"""Splits a table's channels by rate, where some fill only every nth row."""

import math
from collections.abc import Iterator

import numpy as np

from spanwise.signals.files.block import Block
from spanwise.signals.files.clock import usual_rate

_FEWEST_STEPS = 4
_REGULAR_SHARE = 0.8


class Strides:
    """The rates of a table's channels, each settled by the first block that shows it."""

    def __init__(self) -> None:
        self._own_hz: dict[int, float | None] = {}
        """By channel: its slower rate, or None if it keeps pace with the rows."""

    def split(self, block: Block) -> Iterator[Block]:
        present = ~np.isnan(block.samples)
        groups: dict[tuple[float | None, bytes], list[int]] = {}
        for row, filled in enumerate(present):
            own_hz = self._rate(row, filled, block)
            groups.setdefault((own_hz, filled.tobytes() if own_hz else b""), []).append(row)
        if list(groups) == [(None, b"")]:
            yield block
            return
        for (own_hz, _), rows in groups.items():
            kept = present[rows[0]] if own_hz else slice(None)
            names = tuple(block.channels[row] for row in rows)
            units = tuple(block.units[row] for row in rows)
            samples = block.samples[rows][:, kept]
            yield Block(block.t[kept], block.dated, own_hz or block.rate_hz, names, units, samples)

    def _rate(self, row: int, filled: np.ndarray, block: Block) -> float | None:
        if (
            row not in self._own_hz
            and len(steps := np.diff(np.flatnonzero(filled))) >= _FEWEST_STEPS
        ):
            stride, own_hz = int(np.median(steps)), None
            if stride > 1 and np.mean(steps == stride) >= _REGULAR_SHARE:
                own_hz = usual_rate(block.t[filled])
                if own_hz and math.isclose(own_hz, block.rate_hz / stride, rel_tol=0.01):
                    own_hz = block.rate_hz / stride
            self._own_hz[row] = own_hz
        return self._own_hz.get(row)
