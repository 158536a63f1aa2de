"""FedAsync (Xie, Koyejo and Gupta, 2019): w ← w + α · s(staleness) · (wₖ − w), for each update."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from spanwise.federation.rules.rule import MergeOutcome, Slot, combine, discount

if TYPE_CHECKING:
    from spanwise.federation.tasks.merge import Merge


def merge(slots: Sequence[Slot], model: np.ndarray, settings: "Merge") -> MergeOutcome:
    # Mixing one model in after another shrinks the part of each earlier one.
    gains, kept = [], 1.0
    for slot in reversed(slots):
        mixing = settings.mixing * discount(slot.staleness, settings)
        gains.append(kept * mixing)
        kept *= 1 - mixing
    return combine(slots, model, gains[::-1], [1.0] * len(slots))
