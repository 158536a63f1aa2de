"""The trimmed mean (Yin et al., 2018): each coordinate's mean, less its f lowest and f highest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from spanwise.rules import ordering, robust
from spanwise.rules import slots as slot_rule
from spanwise.rules.rule import Outcome, Reader, Slot

if TYPE_CHECKING:
    from spanwise.tasks.merge import Merge

_IN_CACHE = 200_000
_SAMPLED = 1 << 16
"""About this many coordinates, from all over the model, show who is far from the rest."""


def least(settings: "Merge") -> int:
    return 2 * (settings.attackers or 0) + 1


def merge(slots: Sequence[Slot], model: np.ndarray, settings: "Merge") -> Outcome:
    """By default a third is trimmed from each end: trimming all that can be is the median."""
    count = len(slots)
    trim = count // 3 if settings.attackers is None else min(settings.attackers, (count - 1) // 2)
    return trimmed(slots, model, settings, trim)


def trimmed(slots: Sequence[Slot], model: np.ndarray, settings: "Merge", trim: int) -> Outcome:
    if len(slots) < robust.FEWEST:
        return slot_rule.merge(slots, model, settings)
    step, distances = of(robust.proposals(slots, model, settings), len(model), trim)
    if (share := robust.fresh_share(slots)) < 1:
        step *= share
    suspects = robust.outliers(slots, distances, "the middle")
    return Outcome(step, [float(slot.child not in suspects) for slot in slots], suspects)


def of(readers: Sequence[Reader], size: int, trim: int) -> tuple[np.ndarray, np.ndarray]:
    """The trimmed mean of some vectors, and a measure of each one's distance from it."""
    count, mean = len(readers), np.empty(size, np.float32)
    block = robust.block_size(count + 1, _IN_CACHE)
    spare = np.empty((count + 1, min(size, block)), np.float32)
    squares = np.zeros(count)
    for span, rows in robust.blocks(readers, 0, size, block):
        part = mean[span]
        ordering.middle(rows, trim, part, spare[:, : len(part)])
        some = -(-len(part) * _SAMPLED // size)
        apart = np.array([row[:some] for row in rows], np.float64) - part[:some]
        squares += np.einsum("ij,ij->i", apart, apart)
    return mean, np.sqrt(squares)
