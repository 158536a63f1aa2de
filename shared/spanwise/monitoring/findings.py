"""What a detector says: that a cause is present, with its evidence, or that it has cleared."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, Field

from spanwise.signals import display

IncidentKind = Literal["structure", "sensor", "system"]
IncidentStatus = Literal["open", "acknowledged", "closed"]
State = Literal[
    "changed", "no data", "not judged", "outside learned conditions", "learning", "normal"
]
STATES: tuple[State, ...] = get_args(State)
"""The states of a structure or a part of it, from the worst to the best."""
MOVEMENTS = ("change", "speeding", "drift")
"""The types of cause that are restated only when they have grown, so their figures need a date."""
SET_ASIDE = ("refused", "sensor-limit", "logger-file")
"""The types of cause under which a structure's data arrives, and is not stored."""
SOURCES = ("limit", "vibration", "slow", "camera", "response", "fused", "other", "sensor", "system")
"""What a level can be set for: the sources of structural findings, and the two other kinds."""


@dataclass(frozen=True)
class Evidence:
    """An expected and an observed value, in `unit`. These summaries leave the gateway."""

    channel: str
    expected: float | None = None
    observed: float | None = None
    unit: str = ""
    temperature_c: float | None = None
    model: str | None = None

    def in_unit(self, sent: str | None) -> Self:
        """Return this in the unit that the sensor sent, if that measures the same quantity."""
        expected, observed = (
            None if value is None else display.convert(value, self.unit, sent)[0]
            for value in (self.expected, self.observed)
        )
        unit = display.convert(0.0, self.unit, sent)[1]
        return replace(self, expected=expected, observed=observed, unit=unit)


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
    """A report that a cause is present. `cause` is a Cause or its text, the same each time.

    A detector may report a cause each time that it measures it. The incident keeps the first, the
    worst and the latest report, and decides when people are told again. A report with the
    same `t` as the one before it corrects that one.
    """

    structure: str
    cause: str
    kind: IncidentKind
    t: float
    summary: str
    evidence: tuple[Evidence, ...] = ()
    source: str = "other"
    """One of SOURCES, which sets its level."""
    level: str | None = None
    """A grade of its own, in place of its source's."""
    since: float | None = None
    """When it began, if that was before `t`."""
    worse: bool = False
    """People are to be told again at once, whatever its `severity`."""
    task: str | None = None
    frame: str | None = None
    label: str | None = None
    """For a model's alarm: its task, the frame's SHA-256, and what it saw. A verdict labels it."""
    severity: float | None = None
    """Its size, positive and larger when worse, such as a multiple of the detector's threshold.

    It is compared only with other findings of the same cause, by ratio.
    """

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


@dataclass
class Episode:
    """One stretch of time in which a cause was present. `cleared` is None while it lasts."""

    first: Finding
    worst: Finding
    latest: Finding
    cleared: float | None = None


def is_worse(finding: Finding, severity: float | None) -> bool:
    """Return whether a finding takes the place of a worst one that had this severity."""
    if finding.severity is None or severity is None:
        return finding.worse or finding.severity is not None
    return finding.severity > severity


def episodes(changes: Iterable[Change]) -> list[Episode]:
    """Return the episodes in one structure's changes, in the order in which they began."""
    found: list[Episode] = []
    lasting: dict[str, Episode] = {}
    for change in sorted(changes, key=lambda change: change.t):
        episode = lasting.get(change.cause)
        if isinstance(change, Cleared):
            if episode:
                lasting.pop(change.cause).cleared = change.t
        elif episode is None:
            lasting[change.cause] = Episode(change, change, change)
            found.append(lasting[change.cause])
        else:
            episode.latest = change
            if change.t == episode.first.t:
                episode.first = change
            if is_worse(change, episode.worst.severity):
                episode.worst = change
    return found


def worst(states: Iterable[State]) -> State:
    """Return the worst of these states, or "learning" if there are none."""
    return min(states, key=STATES.index, default="learning")
