"""FedAvg (McMahan et al., 2017): the weighted mean of the children's models."""

from collections.abc import Sequence

import numpy as np

from spanwise.federation.rules.rule import MergeOutcome, RuleSettings, Slot, combine


def merge(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> MergeOutcome:
    return combine(slots, model, [slot.weight for slot in slots], [1.0] * len(slots))
