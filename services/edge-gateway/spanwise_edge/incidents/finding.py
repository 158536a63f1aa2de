"""What any part of a gateway says to raise or clear the cause of an incident."""

from dataclasses import dataclass

from spanwise.monitoring import Evidence, Kind

__all__ = ["Change", "Cleared", "Evidence", "Finding", "Kind"]


@dataclass(frozen=True)
class Finding:
    """`cause` names what is wrong on this structure, the same way each time it is found."""

    structure: str
    cause: str
    kind: Kind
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
