"""The trimmed mean (Yin et al., 2018): each coordinate's mean, less its f lowest and f highest.

Sorting a million short columns one by one is slow. A sorting network (Batcher's merge exchange)
does the same with the elementwise minimum and maximum of whole rows.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from spanwise.federation.rules import robust
from spanwise.federation.rules import slots as slot_rule
from spanwise.federation.rules.rule import MergeOutcome, Reader, RuleSettings, Slot

_IN_CACHE = 200_000
_SAMPLED = 1 << 16
"""About this many coordinates, from all over the model, show who is far from the rest."""

_MOST_FOR_NETWORK = 64
"""Above this, its n·log²n comparisons cost more than NumPy's sort."""


def least(settings: RuleSettings) -> int:
    return 2 * (settings.attackers or 0) + 1


def merge(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> MergeOutcome:
    """Merge by the trimmed mean. By default a third is trimmed from each end."""
    count = len(slots)
    trim = count // 3 if settings.attackers is None else min(settings.attackers, (count - 1) // 2)
    return trimmed(slots, model, settings, trim)


def trimmed(
    slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings, trim: int
) -> MergeOutcome:
    if len(slots) < robust.FEWEST:
        return slot_rule.merge(slots, model, settings)
    step, distances = of(robust.proposals(slots, model, settings), len(model), trim)
    if (share := robust.fresh_share(slots)) < 1:
        step *= share
    suspects = robust.outliers(slots, distances, "the middle")
    return MergeOutcome(step, [float(slot.child not in suspects) for slot in slots], suspects)


def of(readers: Sequence[Reader], size: int, trim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the trimmed mean of some vectors, and a measure of each one's distance from it."""
    count, mean = len(readers), np.empty(size, np.float32)
    block = robust.block_size(count + 1, _IN_CACHE)
    spare = np.empty((count + 1, min(size, block)), np.float32)
    squares = np.zeros(count)
    for span, rows in robust.blocks(readers, 0, size, block):
        part = mean[span]
        middle(rows, trim, part, spare[:, : len(part)])
        some = -(-len(part) * _SAMPLED // size)
        apart = np.array([row[:some] for row in rows], np.float64) - part[:some]
        squares += np.einsum("ij,ij->i", apart, apart)
    return mean, np.sqrt(squares)


def middle(rows: Sequence[np.ndarray], trim: int, out: np.ndarray, spare: np.ndarray) -> None:
    """Write to `out` each column's mean without its `trim` lowest and highest values.

    `spare` is scratch, with one row more than `rows`.
    """
    count = len(rows)
    if count > _MOST_FOR_NETWORK:
        columns = np.stack(rows, axis=1)
        columns.sort(axis=1)
        columns[:, trim : count - trim].mean(axis=1, out=out)
        return
    wires, free, owned = list(rows), list(spare), [False] * count
    for low, high, keeps_low, keeps_high in _network(count, trim):
        a, b = wires[low], wires[high]
        if keeps_low:
            wires[low] = np.minimum(a, b, out=free.pop())
        if keeps_high:
            wires[high] = np.maximum(a, b, out=b if owned[high] else free.pop())
        if owned[low]:
            free.append(a)
        owned[low], owned[high] = keeps_low, keeps_high
    np.copyto(out, wires[trim])
    for wire in wires[trim + 1 : count - trim]:
        out += wire
    out /= count - 2 * trim


@cache
def _network(count: int, trim: int) -> list[tuple[int, int, bool, bool]]:
    """Return the comparisons that the middle needs, and which of their two results are used."""
    needed = kept = frozenset(range(trim, count - trim))
    untouched, network = set(kept), []
    for low, high in reversed(_merge_exchange(count)):
        if {low, high} <= untouched:  # the order within the middle does not change its mean
            continue
        if low in needed or high in needed:
            network.append((low, high, low in needed, high in needed))
            needed |= {low, high}
            untouched -= {low, high}
    return network[::-1]


def _merge_exchange(count: int) -> list[tuple[int, int]]:
    pairs = []
    top = stride = 1 << (count - 1).bit_length() >> 1
    while stride:
        span, phase, distance = top, 0, stride
        while distance:
            pairs += [(i, i + distance) for i in range(count - distance) if i & stride == phase]
            distance, span, phase = span - stride, span >> 1, stride
        stride >>= 1
    return pairs
