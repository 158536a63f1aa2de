"""A model from ground motion or load to a structure's response, and the events that it learns."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from spanwise.federation.tasks.base import ModelSettings
from spanwise.settings import Settings, Text
from spanwise.signals import units

MAX_SAMPLES = 1 << 18
MAX_WEIGHTS = 4096
"""The most weights in the linear path to one output, which is solved as a dense system."""

_STRONG_MS2 = 2.0
_TRIGGER_SHARE = 0.01


class ModelChannel(Settings):
    name: Text
    """The name: `sensor/channel`, or either part alone where that is unambiguous."""
    unit: units.KnownUnit = "m/s2"
    """The unit of its settings and results. Data in another unit of that quantity is converted."""


class Signal(ModelChannel):
    strong: float | None = Field(None, gt=0)
    """The size of a strong event here, roughly. For an acceleration, 2 m/s² unless set."""

    @property
    def scale(self) -> float:
        return self.strong or _STRONG_MS2 / units.to_si(1.0, self.unit)[0]

    @model_validator(mode="after")
    def _has_a_scale(self) -> Self:
        if self.strong is None and units.quantity(self.unit) != "acceleration":
            raise ValueError(f"give `strong` for {self.name}: a strong event's size in {self.unit}")
        return self


class Input(Signal):
    trigger: float | None = Field(None, gt=0)
    """The distance from rest at which an event begins."""

    @property
    def trigger_level(self) -> float:
        return self.trigger or _TRIGGER_SHARE * self.scale


class Output(Signal):
    limit: float | None = Field(None, gt=0)
    """The largest allowed distance from rest, in either direction."""


def _from_name(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


Named = BeforeValidator(_from_name)
"""A validator that lets a channel be written as its name alone."""


class ResponseModel(ModelSettings):
    captures_events = True
    default_personal = "head"
    joint_fit = "a response model fits its linear path to all of them"

    kind: Literal["response"] = "response"
    inputs: tuple[Annotated[Input, Named], ...] = Field(min_length=1, max_length=32)
    outputs: tuple[Annotated[Output, Named], ...] = Field(min_length=1, max_length=32)
    rate_hz: float = Field(50.0, gt=0, le=1e6)
    cell: Literal["lstm", "gru"] = "lstm"
    hidden: int = Field(32, ge=2, le=1024)
    layers: int = Field(1, ge=1, le=4)
    memory_s: float = Field(12.0, gt=0)
    """How long the structure may ring."""
    look_ahead_s: float = Field(1.0, ge=0)
    """How far an output may seem to lead: clocks differ, and a base sensor feels the structure."""
    pre_event_s: float = Field(5.0, ge=0)
    post_event_s: float = Field(20.0, gt=0)
    longest_s: float = Field(180.0, gt=0)
    departure: float = Field(0.5, gt=0)
    """The least misfit that counts: the error's RMS as a share of the measured response's."""

    @property
    def lead(self) -> int:
        return round(self.look_ahead_s * self.rate_hz)

    @property
    def taps(self) -> int:
        return self.lead + round(self.memory_s * self.rate_hz)

    @model_validator(mode="after")
    def _can_be_fitted(self) -> Self:
        names = [channel.name for channel in (*self.inputs, *self.outputs)]
        if len(set(names)) < len(names):
            raise ValueError("a channel is listed twice among the inputs and outputs")
        if self.memory_s * self.rate_hz < 8:
            raise ValueError("memory_s must hold at least 8 samples")
        if self.taps * len(self.inputs) > MAX_WEIGHTS:
            raise ValueError(
                f"inputs × (memory_s + look_ahead_s) × rate_hz is over {MAX_WEIGHTS}: lower one"
            )
        if self.longest_s * self.rate_hz > MAX_SAMPLES:
            raise ValueError(f"longest_s × rate_hz is over {MAX_SAMPLES:,} samples: lower one")
        if self.pre_event_s >= self.longest_s:
            raise ValueError("longest_s must be longer than pre_event_s")
        return self
