"""Counts load cycles by the rainflow method of ASTM E1049, and sums their fatigue damage."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, PositiveFloat

from spanwise.errors import BadInput
from spanwise.settings import Settings
from spanwise.signals import units

# The strength curve for direct stress of EN 1993-1-9 bends at these numbers of cycles.
CATEGORY_CYCLES, LIMIT_CYCLES, CUT_OFF_CYCLES = 2e6, 5e6, 1e8


class Cycles(NamedTuple):
    """Ranges, from peak to valley, and how often each occurred. A half cycle counts 0.5."""

    ranges: np.ndarray
    counts: np.ndarray


def merged(parts: Iterable[Cycles], bin_width: float | None = None) -> Cycles:
    """Return the count of each distinct range, rising. A bin is known by its upper edge."""
    ranges, counts = map(np.concatenate, zip(*parts, strict=True))
    if bin_width:
        ranges = np.ceil(ranges / bin_width - 1e-9) * bin_width
    distinct, index = np.unique(ranges, return_inverse=True)
    return Cycles(distinct, np.bincount(index, counts, len(distinct)))


class Rainflow(BaseModel):
    """A rainflow counter for one channel, whose counts do not depend on how the data is cut.

    >>> counter = Rainflow()
    >>> closed = [counter.add(np.array(part)) for part in ([-2, 1, -3, 5], [-1, 3, -4, 4, -2])]
    >>> [part.tolist() for part in merged([*closed, counter.open_cycles()])]
    [[3.0, 4.0, 6.0, 8.0, 9.0], [0.5, 1.5, 0.5, 1.0, 0.5]]
    """

    residue: list[float] = []
    """The peaks and valleys that no cycle has closed yet. This is the counter's whole state."""

    def add(self, values: np.ndarray) -> Cycles:
        """Return the cycles that these next values close. Missing values are skipped."""
        points = _reversals(np.concatenate([self.residue, values[np.isfinite(values)]]))
        points, whole = _without_inner_cycles(points)
        stack: list[float] = []
        ranges, counts = [], []
        for point in points.tolist():
            while len(stack) > 1 and abs(point - stack[-1]) >= (span := abs(stack[-1] - stack[-2])):
                ranges.append(span)
                if len(stack) == 2:  # the range holds the starting point, so it is half a cycle
                    counts.append(0.5)
                    del stack[0]
                else:
                    counts.append(1.0)
                    del stack[-2:]
            stack.append(point)
        self.residue = stack
        return Cycles(np.append(whole, ranges), np.append(np.ones(len(whole)), counts))

    def open_cycles(self) -> Cycles:
        """Return the half cycles that would be added if the record ended now."""
        ranges = np.abs(np.diff(self.residue))
        return Cycles(ranges, np.full(len(ranges), 0.5))


def _reversals(values: np.ndarray) -> np.ndarray:
    """Return the first value, the peaks and valleys, and the last value."""
    values = values[np.diff(values, prepend=np.nan) != 0]
    if len(values) < 3:
        return values
    rising = values[1:] > values[:-1]
    return values[np.concatenate([[True], rising[1:] != rising[:-1], [True]])]


def _without_inner_cycles(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take out, many at once, the ranges that lie within both neighbours: each is a whole cycle."""
    whole = [np.empty(0)]
    while len(points) > 64:
        spans = np.abs(np.diff(points))
        inner = 1 + np.flatnonzero((spans[1:-1] < spans[:-2]) & (spans[1:-1] <= spans[2:]))
        if 32 * len(inner) < len(points):  # a long decay would take a pass for each cycle
            break
        whole.append(spans[inner])
        points = np.delete(points, np.concatenate([inner, inner + 1]))
    return points, np.concatenate(whole)


class Detail(Settings):
    """A steel detail under direct stress, as EN 1993-1-9 classes it."""

    category_mpa: PositiveFloat
    """The stress range that it bears for two million cycles."""
    modulus_gpa: PositiveFloat = 210
    partial_factor: PositiveFloat = 1
    """The product of the factors on load and on strength, γFf·γMf."""

    def damage(self, cycles: Cycles, unit: str) -> float:
        """Return Miner's sum for cycles of strain or stress in `unit`. The life is spent at 1.

        >>> cycles = Cycles(np.array([142.0]), np.array([1000.0]))
        >>> round(Detail(category_mpa=71).damage(cycles, "MPa"), 9)
        0.004
        """
        if not is_strain_or_stress(unit):
            raise BadInput(f"fatigue damage needs strain or stress, as um/m or MPa, not {unit!r}")
        to_mpa = self.modulus_gpa * 1e3 if units.quantity(unit) == "strain" else 1e-6
        stress = units.to_si(cycles.ranges, unit)[0] * to_mpa * self.partial_factor
        limit = self.category_mpa * (CATEGORY_CYCLES / LIMIT_CYCLES) ** (1 / 3)
        cut_off = limit * (LIMIT_CYCLES / CUT_OFF_CYCLES) ** (1 / 5)
        each = (stress / limit) ** np.where(stress >= limit, 3, 5) / LIMIT_CYCLES
        return float(cycles.counts @ np.where(stress >= cut_off, each, 0))


def is_strain_or_stress(unit: str) -> bool:
    return units.quantity(unit) in ("strain", "pressure")
