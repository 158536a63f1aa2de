"""A classifier of a structure's state from its vibration."""

from typing import Literal, Self

from pydantic import Field, model_validator

from spanwise.federation.sums import MOST_FEATURES
from spanwise.federation.tasks.classifier import Classifier


class VibrationModel(Classifier):
    kind: Literal["vibration"] = "vibration"
    features: Literal["spectrum", "relative"] = "spectrum"
    """The features: `spectrum` for like structures, or `relative` to each one's healthy record."""
    window_s: float = Field(20.0, gt=0, le=3600)
    max_hz: float = Field(40.0, gt=0, le=1e6)
    bands: int = Field(256, ge=4, le=4096)
    channels: int = Field(1, ge=1, le=256)
    """How many channels are kept apart. 1 averages the spectra of any number."""
    hidden: int = Field(0, ge=0, le=4096)
    """The width of a hidden layer; 0 is a linear model."""
    train: Literal["gradient", "solve"] | None = Field(None, exclude_if=lambda v: v is None)
    """How it learns. With none it is by gradients, and release 0.1.0 can read these settings."""
    normal_odds: float = Field(1.0, ge=1e-6, le=1e6)
    """A factor on the odds of `normal`. Above 1: fewer false alarms, and more missed damage."""

    @property
    def is_linear(self) -> bool:
        return not self.hidden

    @property
    def is_solved(self) -> bool:
        return self.train == "solve"

    @property
    def is_newer_than_0_1(self) -> bool:
        return self.train is not None

    @property
    def is_relative(self) -> bool:
        return self.features == "relative"

    @property
    def spread(self) -> float:
        """The usual spread of a feature. Relative ones are made to have 1, and the log₁₀ of a line
        in a periodogram varies by 0.55, before any change in the structure."""
        return 1.0 if self.is_relative else 0.75

    @property
    def _most_features(self) -> float:
        return self.channels * (min(self.bands, self.window_s * self.max_hz) + 1)

    @model_validator(mode="after")
    def _resolves_bands(self) -> Self:
        if self.window_s * self.max_hz < 4:
            raise ValueError("the window must hold at least 4 cycles at max_hz: lengthen window_s")
        if self.is_relative and self.normal is None:
            raise ValueError("relative features need `normal`, the label of healthy records")
        if self.is_solved and self.hidden:
            raise ValueError("only a linear model can be solved: remove `hidden`, or `train`")
        if self.is_solved and not self.is_relative and self._most_features > MOST_FEATURES:
            raise ValueError(f"{MOST_FEATURES} features can be solved at most: lower `bands`")
        return self
