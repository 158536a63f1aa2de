"""The settings of a gateway's training round, and of the methods that change plain descent."""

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
    """Whether a site's classes weigh equally, however rare one is."""
    held_out: float = Field(0.1, ge=0, le=0.5)
    """The share of a site's groups that it keeps for scoring versions."""
    max_examples: int = Field(20_000, ge=1)
    """The newest of each class are kept."""
    max_mb: float = Field(250.0, gt=0)
    """The same limit, on the memory that they take."""
    min_interval_s: float = Field(3600.0, ge=0)


class MethodSettings(Settings):
    standardise: bool = True
    """Whether features are scaled by the fleet's mean and spread, gathered before round one."""

    proximal: float = Field(0.0, ge=0, le=100)
    """FedProx's μ."""
    scaffold: bool = False
    adjust_logits: bool = False

    align: Literal["none", "mmd", "adversarial"] = "none"
    align_weight: float = Field(0.1, gt=0, le=100)

    personal: Literal["auto", "none", "fine-tune", "head"] = "auto"
    """How a site personalises the model. `auto` is the kind's own `default_personal`."""
    personal_rounds: int = Field(3, ge=1, le=1000)
    freeze_encoder: bool = False
    """Whether a personal head and the encoder are trained in turn."""
    meta_lr: float = Field(0.0, ge=0, le=100)
    """The inner step of first-order MAML; 0 is off."""
