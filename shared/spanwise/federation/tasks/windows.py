"""A user's own classifier of windows of vibration or of gauges' readings."""

from typing import Literal

from pydantic import Field

from spanwise.federation.tasks.classifier import Classifier
from spanwise.federation.tasks.response import MAX_SAMPLES, ModelChannel
from spanwise.settings import Name


class WindowModel(Classifier):
    kind: Literal["windows"] = "windows"
    network: Name
    """The name of a plug-in that is installed on each gateway."""
    channels: tuple[ModelChannel, ...] = Field(min_length=1, max_length=256)
    window_s: float = Field(gt=0, le=366 * 86_400)
    samples: int = Field(ge=2, le=MAX_SAMPLES)
    """The number of values of each channel in a window."""
    every_s: float | None = Field(None, gt=0)
    """The time between assessments; by default, `window_s`."""

    @property
    def rate_hz(self) -> float:
        return self.samples / self.window_s

    @property
    def is_plug_in(self) -> bool:
        return True

    @property
    def is_newer_than_0_1(self) -> bool:
        return True
