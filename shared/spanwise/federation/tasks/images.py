"""A classifier of camera frames, and when it raises an alarm."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spanwise.federation.tasks.classifier import Classifier
from spanwise.settings import Name, Settings

Recall = Annotated[float, Field(gt=0, lt=1)]
FROM_SCRATCH = "none"


class ImageModel(Classifier):
    takes_records = False

    kind: Literal["images"] = "images"
    network: Name = "se-resnet18"
    """The architecture: this, "resnet18", "small-cnn" or a `spanwise.networks` entry point."""
    weights: str = "timm/resnet18.a1_in1k"
    """ResNet-18's start: a model hub name, a folder that holds `model.safetensors`, or "none"."""
    train: Literal["head", "later", "full"] = "head"
    """The part of a ResNet that trains. Other networks train whatever needs a gradient."""
    hidden: int = Field(0, ge=0, le=4096)
    """The width of a layer between the frozen stages and the head."""
    size_px: int = Field(128, ge=32, le=1024)
    tile_px: int = Field(512, ge=0)
    """The side of the tiles that a larger frame is cut into, before resizing. 0 never cuts."""
    shift: float | None = Field(None, ge=0, le=0.25)
    """The most that training on pixels moves an image, as a share of its side."""

    @property
    def is_resnet(self) -> bool:
        return self.network in ("se-resnet18", "resnet18")

    @property
    def is_pretrained(self) -> bool:
        return self.is_resnet and self.weights != FROM_SCRATCH

    @property
    def is_linear(self) -> bool:
        return self.network == "resnet18" and self.train == "head" and not self.hidden

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if self.is_resnet and self.weights == FROM_SCRATCH and self.train != "full":
            raise ValueError('with no weights, frozen stages would stay random: set train = "full"')
        if self.hidden and not (self.is_resnet and self.train == "head"):
            raise ValueError('`hidden` is for a ResNet with train = "head"')
        return self


class Alarms(Settings):
    recall: Recall = 0.9
    """The share of defective frames that must raise an alarm. Each site finds its own threshold."""


def _ready(normal: str, defect: str, tile_px: int) -> dict[str, Any]:
    model = {"kind": "images", "labels": [normal, defect], "normal": normal, "tile_px": tile_px}
    return {"model": model}


READY: dict[str, dict[str, Any]] = {
    "railway-intrusion": _ready("normal", "foreign_object", 320) | {"alarms": {"recall": 0.95}},
    "lining-cracks": _ready("no_crack", "crack", 256),
    "water-leakage": _ready("no_leakage", "leakage", 512),
}
"""The ready-made tasks: each has all of its settings but the name."""
