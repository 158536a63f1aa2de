"""The slot rule: w ← w + η · Σ pᵢ · (Δᵢ + λᵢ · (bᵢ − w)).

Every child's latest update counts in every merge, so what a rarely connected site learned is not
washed out between its updates. η is the weight that is fresh: without it, a quorum of one diverges
as the fleet grows. λ corrects an update by how far the model has moved since its base. It is 1 for
an update that holds many rounds, which would overshoot if it were replayed as it is.

λ is also 1 along the sum of the fresh updates. That is the direction in which sites pull against
each other, and where one round takes a site all the way: replayed there, an update swings the
model from one side's classes to the other's.
"""

from collections.abc import Sequence

import numpy as np

from spanwise.federation.rules.rule import MergeOutcome, RuleSettings, Slot, combine, towards_bases


def merge(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> MergeOutcome:
    fresh = sum(slot.weight for slot in slots if slot.fresh)
    gains = [fresh * slot.weight for slot in slots]
    pulls = [1.0 if slot.rounds > 1 else settings.pull for slot in slots]
    outcome = combine(slots, model, gains, pulls)
    slack = [
        gain * (1 - pull) if slot.base else 0.0
        for slot, gain, pull in zip(slots, gains, pulls, strict=True)
    ]
    if any(slack):
        none = [0.0] * len(slots)
        contested = combine(slots, model, [s.weight * s.fresh for s in slots], none).step
        if square := float(contested @ contested):
            behind = towards_bases(slots, model, slack)
            outcome.step[:] += np.float32(float(behind @ contested) / square) * contested
    return outcome
