"""FedNova (Wang et al., 2020): w + (Σ pₖτₖ) · Σ pₖ(wₖ − w)/τₖ, for τₖ local steps.

A region forwards its Σ pₖτₖ as its own τ, so tiers give the flat result.
"""

from collections.abc import Sequence

import numpy as np

from spanwise.federation.rules.rule import MergeOutcome, RuleSettings, Slot, combine


def merge(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> MergeOutcome:
    typical = sum(slot.weight * slot.steps for slot in slots)
    gains = [typical * slot.weight / slot.steps for slot in slots]
    return combine(slots, model, gains, [0.0] * len(slots))
