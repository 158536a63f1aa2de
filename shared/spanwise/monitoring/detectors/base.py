"""What a detector is: its inputs, its findings and its saved state."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, TypeVar

from pydantic import BaseModel, TypeAdapter

from spanwise.monitoring.baseline import Baseline, Observation
from spanwise.monitoring.channels import JUDGED_ROLES, MODES, Channel, member_of
from spanwise.monitoring.findings import Cause, Change, State
from spanwise.monitoring.settings import MonitorSettings, Role
from spanwise.monitoring.temperature import Prior
from spanwise.signals.types import Measurement

Stage = Literal["arrival", "observation"]
T = TypeVar("T")
History = Callable[[str, float, float], Sequence[Observation]]
"""A group's observations from one time to another, in order."""


class SavedParts(BaseModel, extra="allow"):
    """The saved state of one stage's detectors, each under a key of its own."""

    def part(self, key: str, model: type[T]) -> T:
        """Return the state under `key`, or a new one. Changes made to it are saved."""
        if key not in type(self).model_fields:
            setattr(self, key, TypeAdapter(model).validate_python(getattr(self, key, {})))
        part: T = getattr(self, key)
        return part


@dataclass
class Context:
    """What the detectors of one structure share."""

    structure: str
    settings: MonitorSettings
    saved: SavedParts = field(default_factory=SavedParts)
    baselines: dict[str, Baseline] = field(default_factory=dict)
    fleet: Prior = field(default_factory=dict)
    channels: dict[str, Channel] = field(default_factory=dict)
    history: History = lambda group, start, end: ()

    def role(self, group: str) -> Role:
        """Return the role of a group's observations. The structure's modes are "vibration"."""
        if group == MODES:
            return "vibration"
        if member_of(group):
            return "member"
        return self.channels[group].role if group in self.channels else "gauge"


class Detector:
    """The base of every detector, which overrides only the methods that it needs.

    At the "arrival" stage it sees each message at once, unchecked. At the "observation" stage it
    sees checked values in order of time, and a new baseline clears its `causes` and its state.
    """

    stage: ClassVar[Stage] = "observation"
    causes: ClassVar[tuple[str, ...]] = ()
    """The types of cause that a new baseline clears."""
    roles: ClassVar[tuple[Role, ...]] = JUDGED_ROLES
    """The roles whose observations it is given. Those of temperatures and loads come first."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def observe(self, seen: Observation) -> list[Change]:
        """Judge the frequencies of one record, or one gauge's value in SI units."""
        return []

    def judgement(self, group: str) -> State | None:
        """Return what it made of a group's latest observation, or None if it judges no such."""
        return self.states().get(group)

    def wants(self, channel: str, unit: str) -> bool:
        """Return whether `arrive` needs this channel. Replay skips those that none needs."""
        return True

    def arrive(self, item: Measurement) -> list[Change]:
        """Judge a message's values as they arrive."""
        return []

    def hear(self, sensor: str, now: float) -> list[Change]:
        """Note that a sensor has sent something."""
        return []

    def tick(self, now: float) -> list[Change]:
        """Judge the passing of time."""
        return []

    def resume(self, raised: Collection[Cause], now: float) -> None:
        """Agree with the incidents on which causes are raised, as after a restart."""

    def stop_waiting(self, now: float) -> list[Change]:
        """Forget the inputs that have gone, since a person has asked for a new baseline."""
        return []

    def states(self) -> dict[str, State]:
        """Return the state of each part of the structure that this detector judges."""
        return {}
