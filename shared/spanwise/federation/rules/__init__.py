"""Merge rules: pure functions from the children's slots to a step of the model."""

from functools import partial

from spanwise.federation.rules import (
    fedasync,
    fedavg,
    fedbuff,
    fednova,
    krum,
    median,
    slots,
    trimmed_mean,
)
from spanwise.federation.rules.rule import Rule

_robust = partial(Rule, keeps_slots=True, robust=True)

RULES = {
    "slots": Rule(slots.merge, keeps_slots=True),
    "fedavg": Rule(fedavg.merge, clip=0, weight_cap=0),
    "fedasync": Rule(fedasync.merge),
    "fedbuff": Rule(fedbuff.merge),
    "fednova": Rule(fednova.merge),
    "median": _robust(median.merge, least=trimmed_mean.least),
    "trimmed-mean": _robust(trimmed_mean.merge, least=trimmed_mean.least),
    "krum": _robust(krum.merge, least=krum.least),
    "multi-krum": _robust(krum.merge_several, least=krum.least),
}

__all__ = ["RULES", "Rule"]
