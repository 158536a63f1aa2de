"""FedAvg (McMahan et al., 2017): the weighted mean of the children's models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from spanwise.federation.rules.rule import MergeOutcome, Slot, combine

if TYPE_CHECKING:
    from spanwise.federation.tasks.merge import Merge


def merge(slots: Sequence[Slot], model: np.ndarray, settings: "Merge") -> MergeOutcome:
    return combine(slots, model, [slot.weight for slot in slots], [1.0] * len(slots))
