"""A classifier of vibration, slow readings and images together."""

from typing import Literal, Self

from pydantic import Field, model_validator

from spanwise.federation.tasks.classifier import Classifier
from spanwise.federation.tasks.images import ImageModel
from spanwise.federation.tasks.response import ModelChannel
from spanwise.federation.tasks.vibration import VibrationModel
from spanwise.settings import Settings


class VibrationPart(Settings):
    features: Literal["spectrum", "relative"] = "spectrum"
    max_hz: float = Field(40.0, gt=0, le=1e6)
    bands: int = Field(256, ge=4, le=4096)
    channels: int = Field(1, ge=1, le=256)


class ImagePart(Settings):
    weights: str = ImageModel.model_fields["weights"].default
    size_px: int = Field(128, ge=32, le=1024)


class FusedModel(Classifier):
    multimodal = True

    kind: Literal["fused"] = "fused"
    fusion: Literal["early", "late", "hybrid"] = "hybrid"
    ordered: bool = False
    """The labels run from best to worst, and a structure is as bad as its worst sign."""
    window_s: float = Field(20.0, gt=0, le=3600)
    hold_s: float = Field(900.0, ge=0)
    """How long a reading or a frame stays valid. After that, it counts as missing."""
    vibration: VibrationPart | None = None
    environment: tuple[ModelChannel, ...] = Field((), max_length=256)
    images: ImagePart | None = None
    hidden: int = Field(16, ge=2, le=4096)
    dropout: float = Field(0.05, ge=0, le=0.5)
    """How often training hides each modality, so that the model can answer without it."""

    @property
    def modalities(self) -> tuple[str, ...]:
        return tuple(name for name in ("vibration", "environment", "images") if getattr(self, name))

    @property
    def is_relative(self) -> bool:
        return self.vibration is not None and self.vibration.features == "relative"

    def vibration_model(self) -> VibrationModel | None:
        if self.vibration is None:
            return None
        shared = self.model_dump(include={"labels", "normal", "sensors", "window_s"})
        return VibrationModel(**shared, **self.vibration.model_dump())

    @model_validator(mode="after")
    def _has_something_to_fuse(self) -> Self:
        if len(self.modalities) < 2:
            raise ValueError("give at least two of `vibration`, `environment` and `images`")
        if self.ordered and self.normal not in (None, self.labels[0]):
            raise ValueError(f"ordered labels run from best to worst: put {self.normal!r} first")
        self.vibration_model()
        return self
