"""What a detector says: that a cause is present, with its evidence, or that it has cleared."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

IncidentKind = Literal["structure", "sensor", "system"]
IncidentStatus = Literal["open", "acknowledged", "closed"]

CLIMATE = "climate"
"""The kind of the reports that go up, and the key of the bulletin that comes down."""


@dataclass(frozen=True)
class Evidence:
    """Expected against observed, in `unit`. These are summaries, and they leave the gateway."""

    channel: str
    expected: float | None = None
    observed: float | None = None
    unit: str = ""
    temperature_c: float | None = None
    model: str | None = None


class IncidentQuery(BaseModel):
    """A page of incidents, at a gateway or at the cloud."""

    structure: str | None = None
    kind: IncidentKind | None = None
    status: IncidentStatus | None = None
    current: bool | None = None
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)

    @property
    def where(self) -> dict[str, Any]:
        return self.model_dump(exclude={"limit", "offset"})


__all__ = ["Change", "Cleared", "Evidence", "Finding", "IncidentKind"]


@dataclass(frozen=True)
class Finding:
    """`cause` names what is wrong on this structure, the same way each time it is found."""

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
    """The cause was measured again, and is gone. Silence clears nothing."""

    structure: str
    cause: str
    t: float


Change = Finding | Cleared
