"""How gateways' updates are hidden from their aggregator, which then sees only cohorts' sums."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from spanwise.settings import Settings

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
