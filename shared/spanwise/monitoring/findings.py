"""What a detector says: that a cause is present, with its evidence, or that it has cleared."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, Field

IncidentKind = Literal["structure", "sensor", "system"]
IncidentStatus = Literal["open", "acknowledged", "closed"]
State = Literal["changed", "no data", "outside learned conditions", "learning", "normal"]
STATES: tuple[State, ...] = get_args(State)
"""The states of a structure or a part of it, from the worst to the best."""


@dataclass(frozen=True)
class Evidence:
    """An expected and an observed value, in `unit`. These summaries leave the gateway."""

    channel: str
    expected: float | None = None
    observed: float | None = None
    unit: str = ""
    temperature_c: float | None = None
    model: str | None = None


class IncidentQuery(BaseModel):
    """A request for a page of incidents, at a gateway or at the cloud."""

    structure: str | None = None
    kind: IncidentKind | None = None
    status: IncidentStatus | None = None
    current: bool | None = None
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)

    @property
    def where(self) -> dict[str, Any]:
        return self.model_dump(exclude={"limit", "offset"})


class Cause(str):
    """What is wrong on a structure: a type, and the subject that it concerns.

    It is stored and sent as the text `type:subject`. `Cause("sensor", "a1")` builds one, and
    `Cause("sensor:a1")` reads one.
    """

    def __new__(cls, *parts: str) -> Self:
        return super().__new__(cls, ":".join(parts))

    @property
    def type(self) -> str:
        return self.partition(":")[0]

    @property
    def subject(self) -> str:
        return self.partition(":")[2]


@dataclass(frozen=True)
class Finding:
    """A report that a cause is present. `cause` is a Cause or its text, the same each time."""

    structure: str
    cause: str
    kind: IncidentKind
    t: float
    summary: str
    evidence: tuple[Evidence, ...] = ()
    source: str = "other"
    """What the grade draws it from: "limit", "vibration", "slow" or "camera"."""
    level: str | None = None
    """A grade of its own, in place of its source's."""
    since: float | None = None
    """When it began, if that was before `t`."""
    worse: bool = False
    """Much worse than when last raised, so people are told again."""
    task: str | None = None
    frame: str | None = None
    label: str | None = None
    """For a model's alarm: its task, the frame's SHA-256, and what it saw. A verdict labels it."""

    @property
    def channels(self) -> list[str]:
        return list(dict.fromkeys(item.channel for item in self.evidence))


@dataclass(frozen=True)
class Cleared:
    """A report that a cause was measured again and is gone. Silence clears nothing."""

    structure: str
    cause: str
    t: float


Change = Finding | Cleared


def worst(states: Iterable[State]) -> State:
    """Return the worst of these states, or "learning" if there are none."""
    return min(states, key=STATES.index, default="learning")
