"""When an aggregator merges, and by which rule."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from spanwise.durations import DAY_S
from spanwise.federation.rules import RULES, Rule
from spanwise.settings import Name, Settings

_LEAST_ABSENCE_S = 300.0


class Merge(Settings):
    rule: str = "slots"
    quorum: Literal["all"] | Annotated[int, Field(ge=1)] = "all"
    deadline_s: float = Field(DAY_S, gt=0, le=365 * DAY_S)
    """How long a merge waits for its quorum, counted from the first fresh update."""
    sample: float = Field(1.0, gt=0, le=1)
    """The share of gateways invited to train on each version."""

    server_optimiser: Literal["sgd", "momentum", "adam"] = "sgd"
    server_lr: float = Field(1.0, gt=0, le=100)
    server_momentum: float = Field(0.9, ge=0, lt=1)

    pull: float = Field(0.1, ge=0, le=1)
    """λ of a slot that holds one round of work."""
    slot_life_s: float = Field(30 * DAY_S, gt=0)
    """How long a slot counts in full. It then fades to nothing over as long again."""

    mixing: float = Field(0.6, gt=0, le=1)
    """FedAsync's α."""
    staleness: Literal["constant", "polynomial", "hinge"] = "polynomial"
    staleness_decay: float = Field(0.5, ge=0, le=100)
    staleness_grace: int = Field(4, ge=0)
    max_staleness: int | None = Field(None, ge=0)

    attackers: int | None = Field(None, ge=0)
    """How many children a robust rule withstands; by default, as many as it can."""

    weighting: Literal["samples", "equal"] = "samples"
    priorities: dict[Name, Annotated[float, Field(gt=0, le=100)]] = {}
    """A factor for the weight of a structure or a gateway."""
    weight_cap: float | None = Field(None, ge=0)
    """The most that a site weighs, in medians. 0 is no cap; by default, the rule's own."""
    clip: float | None = Field(None, ge=0)
    """The longest update, in typical lengths. 0 is no clipping; by default, the rule's own."""

    @field_validator("rule")
    @classmethod
    def _is_known(cls, rule: str) -> str:
        if rule not in RULES:
            raise ValueError(f"no rule {rule!r}: choose from {', '.join(RULES)}")
        return rule

    @property
    def algorithm(self) -> Rule:
        return RULES[self.rule]

    @property
    def clip_lengths(self) -> float:
        return self.algorithm.clip if self.clip is None else self.clip

    @property
    def absent_after_s(self) -> float:
        """How long a child may be silent before merges stop waiting for it."""
        return max(self.deadline_s, _LEAST_ABSENCE_S)

    def above(self, changes: dict[str, Any]) -> "Merge":
        """Return the settings for merging regions, which sample for themselves and may be late."""
        defaults = {
            "rule": self.algorithm.above or self.rule,
            "sample": 1.0,
            "attackers": None,
            "deadline_s": min(1.5 * self.deadline_s, 365 * DAY_S),
        }
        if not changes:
            return self.model_copy(update=defaults)
        return Merge.model_validate(self.model_dump() | defaults | changes)
