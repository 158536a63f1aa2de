"""The records, readings and frames that sensors send. Times are Unix seconds, UTC."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Record:
    """A set of evenly sampled channels. `samples` is (channels, time), and NaN where missing."""

    start: float
    rate_hz: float
    channels: tuple[str, ...]
    units: tuple[str, ...]
    samples: np.ndarray

    @property
    def duration_s(self) -> float:
        return self.samples.shape[1] / self.rate_hz

    @property
    def end(self) -> float:
        """The time of the sample that would follow the last."""
        return self.start + self.duration_s


@dataclass(frozen=True)
class Reading:
    """One value of a slow channel, such as temperature, tilt or crack width."""

    t: float
    value: float
    unit: str


@dataclass(frozen=True)
class Frame:
    """A camera's JPEG or PNG, as it was sent."""

    t: float
    data: bytes

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


@dataclass(frozen=True)
class Measurement:
    """A record, reading or frame, with the sensor that took it."""

    structure: str
    sensor: str
    value: Record | Reading | Frame
