"""What a person sends with each action, to a gateway's route or to the cloud's for an order."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spanwise.settings import Name, Settings, Text
from spanwise.signals.values import Sha256, Time

Outcome = Literal["confirmed", "false-alarm", "sensor-fault", "inconclusive"]
Note = Annotated[str, Field(max_length=4000)]


class Remark(Settings):
    note: Note = ""


class Verdict(Settings):
    """A person's verdict. `task` and `label` choose the training label, if several fit."""

    verdict: Outcome
    note: Note = ""
    task: Name | None = None
    label: Text | None = None
    seen: int | None = Field(None, ge=1)
    """The `revision` of the incident that the person judged. None stands for its first."""


class Reasoned(Settings):
    reason: Annotated[Note, Field(min_length=1)]


class Rebaseline(Reasoned):
    """A request for a new baseline. By default learning starts now, and lasts `learn_s`."""

    start: Time | None = Field(None, alias="from")
    end: Time | None = Field(None, alias="to")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.end is not None and (self.start is None or self.start >= self.end):
            raise ValueError("`to` needs a `from` that comes before it")
        return self


class Condition(Settings):
    """An inspector's class, in the owner's own scheme. It has no part in the grade."""

    condition_class: Text
    inspected: Text | None = None
    note: Note = ""


class SensorChoice(Settings):
    sensor: Name


class LabelChoice(Settings):
    id: int = Field(ge=0, lt=2**63)


class Nothing(Settings):
    """The body of an order whose subject says it all."""


class WaveformRequest(Settings):
    """A request for the samples of a range of time, from all sensors unless some are named."""

    start: Time = Field(alias="from")
    end: Time = Field(alias="to")
    sensors: tuple[Name, ...] = Field((), max_length=100)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.start >= self.end:
            raise ValueError("`from` must come before `to`")
        return self


class FrameRequest(Settings):
    """A request for an `incident`'s worst frame, a `frame` by its hash, or a `sensor`'s last."""

    incident: Text | None = None
    frame: Sha256 | None = None
    sensor: Name | None = None
    at: Time | None = None
    """With `sensor`, its last frame up to this time."""
    held: tuple[Annotated[str, Field(pattern="^[0-9a-f]{8}$")], ...] = Field((), max_length=1000)
    """With `incident`, the frames to pass over, by the start of their hashes."""
    rank: int = Field(0, ge=0)
    """With `incident`, how many more of the worst frames to pass over."""

    @model_validator(mode="after")
    def _names_one_frame(self) -> Self:
        if [self.incident, self.frame, self.sensor].count(None) != 2:
            raise ValueError("give one of `incident`, `frame` and `sensor`")
        if self.at is not None and self.sensor is None:
            raise ValueError("`at` goes with `sensor`")
        if (self.held or self.rank) and self.incident is None:
            raise ValueError("`held` and `rank` go with `incident`")
        return self
