"""A classifier of camera frames, and when it raises an alarm."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spanwise.federation.tasks.classifier import Classifier
from spanwise.settings import Name, Settings

Recall = Annotated[float, Field(gt=0, lt=1)]
FROM_SCRATCH = "none"
DINOV2 = "dinov2-small"
DINOV2_WEIGHTS = "facebook/dinov2-small"
BUILT_IN = ("se-resnet18", "resnet18", DINOV2, "small-cnn")
PATCH_PX = 14
_DINOV2_DEFAULTS = {"weights": DINOV2_WEIGHTS, "size_px": 154}


class ImageModel(Classifier):
    takes_records = False

    kind: Literal["images"] = "images"
    network: Name = "se-resnet18"
    """The architecture: this, "resnet18", "dinov2-small", "small-cnn" or a plug-in's name."""
    weights: str = "timm/resnet18.a1_in1k"
    """Where it starts: a model hub name, a folder that holds `model.safetensors`, or "none"."""
    train: Literal["solve", "head", "later", "full"] = "head"
    """The part of a pretrained network that trains, or "solve" for a head that is solved from sums.
    Other networks train whatever needs a gradient."""
    first_head: Literal["new", "solved"] = Field("new", exclude_if=lambda v: v == "new")
    """Whether `later` or `full` starts from a solved model. The default is never written out, since
    release 0.1.0 would refuse the key."""
    features: Literal["pooled", "marks"] | None = Field(None, exclude_if=lambda v: v is None)
    """What a solved head reads: by default all of the network's, or 20 responses to marks."""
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
    def is_plug_in(self) -> bool:
        return self.network not in BUILT_IN

    @property
    def is_pretrained(self) -> bool:
        return (self.is_resnet or self.network == DINOV2) and self.weights != FROM_SCRATCH

    @property
    def is_frozen(self) -> bool:
        """Whether only a head learns, on features that never change."""
        return self.is_pretrained and self.train in ("solve", "head")

    @property
    def is_solved(self) -> bool:
        return self.train == "solve"

    @property
    def is_newer_than_0_1(self) -> bool:
        return self.is_solved or self.network == DINOV2 or self.first_head == "solved"

    @property
    def is_linear(self) -> bool:
        return self.network != "se-resnet18" and self.is_frozen and not self.hidden

    @model_validator(mode="before")
    @classmethod
    def _network_defaults(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("network") in (
            DINOV2,
            _DINOV2_DEFAULTS["weights"],
        ):
            return _DINOV2_DEFAULTS | given | {"network": DINOV2}
        return given

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if self.is_resnet and self.weights == FROM_SCRATCH and self.train != "full":
            raise ValueError('with no weights, frozen stages would stay random: set train = "full"')
        if self.network == DINOV2 and not self.is_frozen:
            raise ValueError(
                'DINOv2 stays frozen: it needs weights, and train = "solve" or "head". To train '
                'more, use network = "se-resnet18"'
            )
        if self.first_head == "solved" and (self.is_frozen or not self.is_pretrained):
            raise ValueError('first_head is for a pretrained ResNet with train = "later" or "full"')
        if self.network == DINOV2 and self.size_px % PATCH_PX:
            raise ValueError(f"DINOv2 needs a size_px that is a multiple of {PATCH_PX}")
        if self.is_solved and not self.is_frozen:
            raise ValueError('train = "solve" needs a pretrained network: DINOv2 or a ResNet')
        if self.features == "marks" and not (self.is_solved and self.network == DINOV2):
            raise ValueError('features = "marks" needs DINOv2 and train = "solve"')
        if self.hidden and not (self.is_frozen and self.train == "head"):
            raise ValueError('`hidden` is for a pretrained network with train = "head"')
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
