"""The settings of differential privacy and of secure aggregation."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from spanwise.settings import Settings

VOTES_SHARE = 0.1
"""The votes' share of the training units' budget. Updates have the rest."""

_NEED_EPSILON = ("delta", "unit", "noise_at", "rounds", "schedule", "clip", "sample_rate")
_UNITS_AT_EPSILON_1 = 50
"""At ε = 1, sites of 27 files each learned nothing."""


class Privacy(Settings):
    epsilon: float | None = Field(None, ge=0.01, le=100)
    """The most that the task ever spends on one unit. With none, nothing is noised."""
    delta: float = Field(1e-5, ge=1e-15, le=0.01)
    unit: Literal["file", "group", "site"] = "file"
    """What the guarantee hides: one recording or image, one group of them, or all of a site."""
    noise_at: Literal["gateway", "aggregator"] = "gateway"
    rounds: int = Field(30, ge=1, le=100_000)
    """How many updates the budget is spread over, in training by gradients."""
    schedule: Literal["uniform", "adaptive"] = "uniform"
    clip: float | None = Field(None, gt=0, le=1e6)
    """The longest gradient of a file or group, or the longest update of a site."""
    sample_rate: float = Field(1.0, ge=0.001, le=1)
    """The chance that a file or group is in a step's batch."""
    hide_healthy: bool = True
    """Whether the guarantee covers healthy files. If not, they may serve as a reference."""

    @property
    def by_record(self) -> bool:
        """Whether ε hides each file or group, by DP-SGD or by noised sums."""
        return self.epsilon is not None and self.unit != "site"

    @property
    def fewest_units(self) -> int:
        """How many files or groups a site needs before more is learned from them than noise."""
        return math.ceil(_UNITS_AT_EPSILON_1 / self.epsilon) if self.epsilon else 0

    @property
    def fewest_text(self) -> str:
        units = f"{self.fewest_units} labelled {self.unit}s"
        return f"the {units} to train on that ε = {self.epsilon:g} needs"

    @property
    def trusts_aggregator(self) -> bool:
        return self.noise_at == "aggregator"

    @property
    def site_sensitivity(self) -> float:
        """How far apart two clipped updates can be, whatever data the site holds."""
        return 2 * (self.clip or 1.0)

    @model_validator(mode="after")
    def _states_a_budget(self) -> Self:
        for name in _NEED_EPSILON if self.epsilon is None else ():
            if getattr(self, name) != Privacy.model_fields[name].default:
                raise ValueError(f"{name} protects nothing by itself: set epsilon too")
        return self


LEAST_SITES = 3
MOST_SITES = 128
MOST_SERVERS = 16


class Secure(Settings):
    scheme: Literal["masks", "shamir", "ckks"] | None = None
    least: int = Field(LEAST_SITES, le=MOST_SITES)
    """The fewest sites in any sum that is opened."""
    dropouts: float = Field(0.34, ge=0, lt=0.5)
    """The share of a cohort that may go missing before it has to start again."""
    step_s: float = Field(300.0, gt=0, le=86_400)
    """How long a cohort waits for a member that has fallen silent."""
    servers: int = Field(3, ge=2, le=MOST_SERVERS)
    servers_needed: int = 2
    """Shamir's n and t."""

    @property
    def least_trainers(self) -> int:
        """How many gateways an aggregator needs before it can merge at all."""
        return self.least if self.scheme else 1

    def survivors_needed(self, members: int) -> int:
        return max(self.least, members - math.floor(self.dropouts * members))

    @model_validator(mode="after")
    def _hides(self) -> Self:
        if self.least < LEAST_SITES:
            raise ValueError("a cohort needs 3 sites: of 2, each can subtract its own update")
        if not 2 <= self.servers_needed <= self.servers:
            raise ValueError(
                "servers_needed must be from 2, so that no server opens an update alone, "
                f"to servers = {self.servers}"
            )
        for name, field in Secure.model_fields.items() if self.scheme is None else ():
            if getattr(self, name) != field.default:
                raise ValueError(f"{name} protects nothing by itself: set scheme too")
        return self
