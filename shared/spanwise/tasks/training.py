"""One round of training at a gateway. What is left unset comes from the model's own recipe."""

from typing import Literal

from pydantic import Field

from spanwise.settings import Settings


class Training(Settings):
    epochs: int | None = Field(None, ge=1, le=10_000)
    batch_size: int | None = Field(None, ge=1)
    optimiser: Literal["sgd", "adamw", "relative-adamw"] | None = None
    lr: float | None = Field(None, gt=0)
    momentum: float | None = Field(None, ge=0, lt=1)
    weight_decay: float | None = Field(None, ge=0)
    decay_rounds: float | None = Field(None, gt=0)
    """The learning rate of round r is lr / (1 + r / decay_rounds), but at least lr / 10."""
    balance: bool = True
    """Weigh a site's classes equally, however rare one is."""
    held_out: float = Field(0.1, ge=0, le=0.5)
    """The share of a site's groups that it keeps for scoring versions."""
    max_examples: int = Field(20_000, ge=1)
    """The newest of each class are kept."""
    max_mb: float = Field(250.0, gt=0)
    """The same limit, on the memory that they take."""
    min_interval_s: float = Field(3600.0, ge=0)
