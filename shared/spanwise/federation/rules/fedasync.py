"""FedAsync (Xie, Koyejo and Gupta, 2019): w ← w + α · s(staleness) · (wₖ − w), for each update."""

from collections.abc import Sequence

import numpy as np

from spanwise.federation.rules.rule import MergeOutcome, RuleSettings, Slot, combine, discount


def merge(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> MergeOutcome:
    # Mixing one model in after another shrinks the part of each earlier one.
    gains, kept = [], 1.0
    for slot in reversed(slots):
        mixing = settings.mixing * discount(slot.staleness, settings)
        gains.append(kept * mixing)
        kept *= 1 - mixing
    return combine(slots, model, gains[::-1], [1.0] * len(slots))
