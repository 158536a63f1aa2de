"""FedBuff (Nguyen et al., 2022): the mean of a buffer of updates, each discounted for staleness.

The quorum is the buffer's size.
"""

from collections.abc import Sequence

import numpy as np

from spanwise.federation.rules.rule import MergeOutcome, RuleSettings, Slot, combine, discount


def merge(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> MergeOutcome:
    gains = [slot.weight * discount(slot.staleness, settings) for slot in slots]
    # An update of many rounds may hold one that was merged already, so it is taken as a model.
    return combine(slots, model, gains, [float(slot.rounds > 1) for slot in slots])
