"""The coordinate median (Yin et al., 2018): a trimmed mean that keeps only the middle."""

from collections.abc import Sequence

import numpy as np

from spanwise.federation.rules import trimmed_mean
from spanwise.federation.rules.rule import MergeOutcome, Reader, RuleSettings, Slot


def merge(slots: Sequence[Slot], model: np.ndarray, settings: RuleSettings) -> MergeOutcome:
    return trimmed_mean.trimmed(slots, model, settings, (len(slots) - 1) // 2)


def of(readers: Sequence[Reader], size: int) -> np.ndarray:
    return trimmed_mean.of(readers, size, (len(readers) - 1) // 2)[0]
