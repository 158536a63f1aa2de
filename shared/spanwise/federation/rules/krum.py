"""Krum and multi-Krum (Blanchard et al., 2017).

An update's score is the sum of its squared distances to its n − f − 2 nearest neighbours. Krum
takes the update with the lowest score, and multi-Krum the mean of the n − f lowest.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from spanwise.federation.rules import robust
from spanwise.federation.rules import slots as slot_rule
from spanwise.federation.rules.rule import (
    MergeOutcome,
    Reader,
    RuleSettings,
    Slot,
    combine,
    in_threads,
)

_BLAS = ThreadpoolController().select(user_api="blas")
_IN_CACHE = 1_400_000
_FEW = 16
"""Up to so many rows, a product for each beats the matrix product, which first repacks them."""


def least(settings: RuleSettings) -> int:
    return 1 if settings.attackers is None else 2 * settings.attackers + 3


def merge(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> MergeOutcome:
    return _choose(slots, model, settings, several=False)


def merge_several(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> MergeOutcome:
    return _choose(slots, model, settings, several=True)


def squared_distances(readers: Sequence[Reader], size: int) -> np.ndarray:
    """Return the squared distance between each pair, from a Gram matrix.

    Each block is centred first, or float32 would lose the small distances between like updates; and
    on its row of middling length, which no minority can make huge.
    """
    count = len(readers)
    block = min(size, robust.block_size(count, _IN_CACHE))

    def upper_gram(start: int, stop: int) -> np.ndarray:
        gram, room = np.zeros((count, count)), np.empty(count * block, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for _, rows in robust.blocks(readers, start, stop, block):
                centre = rows[np.argsort([np.dot(row, row) for row in rows])[count // 2]]
                centred = room[: count * len(centre)].reshape(count, -1)
                for row, out in zip(rows, centred, strict=True):
                    np.subtract(row, centre, out=out)
                if count > _FEW:
                    gram += np.triu(np.dot(centred, centred.T))
                    continue
                for index, row in enumerate(centred):
                    gram[index, index:] += np.dot(centred[index:], row)
        return gram

    # BLAS's own threads would only get in the way of these.
    with _BLAS.limit(limits=1), np.errstate(over="ignore", invalid="ignore"):
        upper = np.sum(in_threads(upper_gram, size), axis=0)
        squares = upper.diagonal()[:, None] + upper.diagonal() - 2 * (upper + np.triu(upper, 1).T)
    return np.nan_to_num(squares, nan=1e300, posinf=1e300, neginf=1e300).clip(min=0)


def _choose(
    slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings, several: bool
) -> MergeOutcome:
    count = len(slots)
    if count < robust.FEWEST:
        return slot_rule.merge(slots, model, settings)
    attackers = robust.withstood(settings, (count - 3) // 2)
    squares = squared_distances(robust.proposals(slots, model, settings), len(model))
    np.fill_diagonal(squares, np.inf)
    scores = np.sort(squares, axis=1)[:, : count - attackers - 2].sum(axis=1)
    chosen = np.argsort(scores, kind="stable")[: count - attackers if several else 1]
    gains = np.zeros(count)
    gains[chosen] = robust.fresh_share(slots) / len(chosen)
    outcome = combine(slots, model, gains.tolist(), robust.pulls(slots, settings))
    return replace(outcome, suspects=robust.outliers(slots, np.sqrt(scores), "its neighbours"))
