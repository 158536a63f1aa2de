"""The simulator's config, which says what it publishes and where."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from spanwise.mqtt import Broker
from spanwise.settings import LocalPath, Name, Settings
from spanwise.signals.values import Time
from spanwise_sim.physics.sensors import FaultKind

_YEAR_1980, _YEAR_3000 = 315_532_800, 32_503_680_000


class Replay(Settings):
    data: LocalPath
    task: Name | None = None
    """The labels belong to this task. With none, the files are published without their labels."""
    split: Literal["train", "test", "all"] = "train"
    structure: Name | None = None
    """Items with no site are published as this structure. The default is the data set's name."""
    sensor: Name | None = None
    start: Time | None = Field(None, ge=_YEAR_1980, le=_YEAR_3000)


class Period(Settings):
    """A period during which damage or a fault is present, in simulated seconds from the start."""

    at_s: float = Field(0, ge=0)
    for_s: float | None = Field(None, gt=0)
    every_s: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _ends_before_it_repeats(self) -> Self:
        if self.every_s and (self.for_s or np.inf) >= self.every_s:
            raise ValueError("`every_s` needs a shorter `for_s`")
        return self

    def since_s(self, elapsed_s: np.ndarray | float) -> np.ndarray:
        """Return the time since the period last began, or NaN outside it."""
        since_s = np.subtract(elapsed_s, self.at_s)
        within_s = since_s % self.every_s if self.every_s else since_s
        return np.where((since_s >= 0) & (within_s < (self.for_s or np.inf)), within_s, np.nan)

    def holds(self, elapsed_s: float) -> bool:
        return not np.isnan(self.since_s(elapsed_s))


class DamagePeriod(Period):
    zone: str | None = None
    loss: float = Field(0.35, gt=0, le=0.95)
    shows: Literal["crack", "leakage", "spalling", "object"] | None = None

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.zone is None and self.shows is None:
            raise ValueError("damage needs a `zone` to weaken, or what the camera `shows`")
        return self


class FaultPeriod(Period):
    channel: str
    kind: FaultKind
    size: float = 10


class Earthquake(Settings):
    at_s: float = Field(ge=0)
    peak_g: float = Field(0.1, gt=0, le=2)
    strong_s: float = Field(8, ge=1, le=30)


class LiveStructure(Settings):
    name: Name
    kind: Literal["span", "girder", "continuous", "cable-stayed", "building", "tunnel"]
    rate_hz: float | None = Field(None, ge=10, le=2000)
    mean_c: float | None = Field(None, ge=-30, le=50)
    block_s: float = Field(10.24, ge=0.1, le=120)
    reading_every_s: float = Field(60, ge=0.1)
    image_every_s: float = Field(60, ge=0.1)
    image_pixels: int = Field(64, ge=32, le=2048)
    camera: Literal["concrete", "track", "none"] = "concrete"
    vibration_task: Name | None = None
    image_task: Name | None = None
    damage: tuple[DamagePeriod, ...] = ()
    faults: tuple[FaultPeriod, ...] = ()
    soil: Literal["firm", "medium", "soft"] = "medium"
    earthquakes: tuple[Earthquake, ...] = ()

    @model_validator(mode="after")
    def _can_shake(self) -> Self:
        if self.earthquakes and self.kind != "building":
            raise ValueError('only a structure of kind "building" takes earthquakes')
        return self


class SimulatorConfig(Settings):
    broker: Broker = Broker()
    replay: tuple[Replay, ...] = ()
    structures: tuple[LiveStructure, ...] = ()
    seed: int = Field(0, ge=0)
    speed: float = Field(1, ge=0.001)
    duration_s: float | None = Field(None, gt=0)
    start: Time | None = Field(None, ge=_YEAR_1980, le=_YEAR_3000)

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not self.replay and not self.structures:
            raise ValueError("nothing to publish: add a [[replay]] or a [[structures]] entry")
        names = [structure.name for structure in self.structures]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two structures are called {min(repeated)!r}")
        return self
