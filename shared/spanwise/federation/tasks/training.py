"""How a gateway trains: one round's settings, and the methods that change plain descent."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from spanwise.settings import Settings

if TYPE_CHECKING:
    from spanwise.federation.tasks.task import Task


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


class MethodSettings(Settings):
    standardise: bool = True
    """Scale features by the fleet's mean and spread, gathered in a round before the first."""

    proximal: float = Field(0.0, ge=0, le=100)
    """FedProx's μ."""
    scaffold: bool = False
    adjust_logits: bool = False

    align: Literal["none", "mmd", "adversarial"] = "none"
    align_weight: float = Field(0.1, gt=0, le=100)

    personal: Literal["auto", "none", "fine-tune", "head"] = "auto"
    """`auto` is `head` for a response model, and `fine-tune` for a classifier."""
    personal_rounds: int = Field(3, ge=1, le=1000)
    freeze_encoder: bool = False
    """Train a personal head and the encoder in turn."""
    meta_lr: float = Field(0.0, ge=0, le=100)
    """The inner step of first-order MAML; 0 is off."""

    def personal_for(self, kind: str) -> str:
        if self.personal != "auto":
            return self.personal
        return "head" if kind == "response" else "fine-tune"

    def refuse_unsound(self, task: "Task") -> None:
        has_head = self.personal_for(task.model.kind) == "head"
        if self.scaffold and not is_synchronous(task):
            raise ValueError('SCAFFOLD is sound only in synchronous rounds: set quorum = "all"')
        if task.merge.server_optimiser == "adam" and task.merge.server_lr >= 1:
            raise ValueError(
                "server Adam moves every weight by about merge.server_lr a round: "
                "set it, such as to 0.1 for a linear model or 0.001 for a deep one"
            )
        if self.adjust_logits and not hasattr(task.model, "labels"):
            raise ValueError("adjust_logits is for classifiers")
        if self.adjust_logits and task.privacy.epsilon is not None:
            raise ValueError("adjust_logits uses exact class counts, which epsilon does not cover")
        if self.freeze_encoder and not has_head:
            raise ValueError('freeze_encoder is for personal heads: set personal = "head"')
        if (has_head or self.align != "none") and _is_linear(task.model):
            wanted = "a personal head" if has_head else f"align = {self.align!r}"
            raise ValueError(f"{wanted} needs an encoder: set model.hidden, such as to 64")


def is_synchronous(task: "Task") -> bool:
    return all(task.merge_of(regions).quorum == "all" for regions in (False, True))


def _is_linear(model: Settings) -> bool:
    settings = model.model_dump()
    is_frozen = settings.get("network") == "resnet18" and settings["train"] == "head"
    return (settings["kind"] == "vibration" or is_frozen) and not settings["hidden"]
