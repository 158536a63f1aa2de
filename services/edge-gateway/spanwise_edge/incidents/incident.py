"""An incident as it is stored and shown, and a person's verdict on it."""

import math
import secrets
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from spanwise.monitoring import Status
from spanwise.settings import Name, Settings, Text
from spanwise_edge.incidents.finding import Evidence, Finding, Kind

Outcome = Literal["confirmed", "false-alarm", "sensor-fault", "inconclusive"]
Note = Annotated[str, Field(max_length=4000)]

_AS_FOUND = ("structure", "cause", "kind", "source", "level", "task", "frame", "label")
_MOST_EVIDENCE = 32
_MOST_STEPS = 100


class Verdict(Settings):
    """`task` and `label` say what the data should be labelled, where that is not plain."""

    verdict: Outcome
    note: Note = ""
    task: Name | None = None
    label: Text | None = None


class Step(BaseModel):
    at: float
    event: str
    by: str | None = None
    note: str = ""


class Incident(BaseModel):
    """`since`, `opened` and `latest` are by the data's clock; `history` by the gateway's."""

    id: str
    structure: str
    cause: str
    kind: Kind
    source: str
    level: str | None
    status: Status = "open"
    active: bool = True
    """Whether the cause is still there, which is apart from what people have done about it."""
    since: float
    opened: float
    latest: float
    summary: str
    channels: list[str]
    evidence: list[Evidence]
    verdict: Outcome | None = None
    task: str | None = None
    frame: str | None = None
    label: str | None = None
    label_id: int | None = None
    history: list[Step] = []

    @classmethod
    def of(cls, finding: Finding) -> Self:
        return cls(
            id=secrets.token_hex(5),
            **{name: getattr(finding, name) for name in _AS_FOUND},
            since=finding.t if finding.since is None else finding.since,
            opened=finding.t,
            latest=finding.t,
            summary=finding.summary[:1000],
            channels=finding.channels[:_MOST_EVIDENCE],
            evidence=[
                replace(item, expected=_for_json(item.expected), observed=_for_json(item.observed))
                for item in finding.evidence[:_MOST_EVIDENCE]
            ],
        )

    def log(self, step: Step) -> None:
        """A cause may come and go for months, so its oldest returns are dropped; no act is."""
        if len(self.history) >= _MOST_STEPS and (old := [s for s in self.history[1:] if not s.by]):
            self.history.remove(old[0])
        self.history.append(step)

    def for_cloud(self) -> dict[str, Any]:
        """Without people's names and notes, or anything that points at raw data."""
        return self.model_dump(mode="json", exclude={"history", "frame", "label", "label_id"})


def _for_json(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
