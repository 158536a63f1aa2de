"""An incident as it is stored and shown, a person's verdict on it, and the verdict's label."""

import math
import secrets
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from spanwise.errors import BadInput
from spanwise.federation.tasks.classifier import Classifier
from spanwise.federation.tasks.task import Task
from spanwise.monitoring.findings import Evidence, Finding, IncidentKind, IncidentStatus
from spanwise.settings import Name, Settings, Text
from spanwise.signals.values import Label

Outcome = Literal["confirmed", "false-alarm", "sensor-fault", "inconclusive"]
Note = Annotated[str, Field(max_length=4000)]

_AS_FOUND = ("structure", "cause", "kind", "source", "level", "task", "frame", "label")
_MOST_EVIDENCE = 32
_MOST_STEPS = 100


class Verdict(Settings):
    """A person's verdict. `task` and `label` choose the training label, if several fit."""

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
    """An incident. Its times are by the data's clock, and its `history` by the gateway's."""

    id: str
    structure: str
    cause: str
    kind: IncidentKind
    source: str
    level: str | None
    status: IncidentStatus = "open"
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
        """Add a step to the history. A full one drops its oldest automatic step."""
        if len(self.history) >= _MOST_STEPS and (old := [s for s in self.history[1:] if not s.by]):
            self.history.remove(old[0])
        self.history.append(step)

    def for_cloud(self) -> dict[str, Any]:
        """Return the incident without names, notes or anything that points at raw data."""
        return self.model_dump(mode="json", exclude={"history", "frame", "label", "label_id"})


def _for_json(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def label_for(incident: Incident, verdict: Verdict, tasks: Iterable[Task]) -> Label | None:
    """Return the training label that a verdict gives, or None if there is no plain one."""
    asked = verdict.task is not None or verdict.label is not None
    if incident.kind != "structure" or verdict.verdict not in ("confirmed", "false-alarm"):
        if asked:
            raise BadInput("only a structural incident, confirmed or a false alarm, takes a label")
        return None
    models = {
        task.name: task.model
        for task in tasks
        if isinstance(task.model, Classifier) and task.model.takes_records != bool(incident.frame)
    }
    name = verdict.task or incident.task
    plain = [each for each, model in models.items() if not model.multimodal]
    if name is None and len(plain) == 1 and (asked or incident.source == "vibration"):
        [name] = plain
    if name is None or name not in models:
        if asked:
            raise BadInput(f"give the `task` to label, from: {', '.join(models) or 'none here'}")
        return None
    model = models[name]
    faults = [label for label in model.labels if label != model.normal]
    if verdict.verdict == "false-alarm":
        label = verdict.label or model.normal
    else:
        label = verdict.label or (faults[0] if len(faults) == 1 else None)
        label = label or (incident.label if name == incident.task else None)
    if label is None and not asked:
        return None
    if label not in model.labels:
        raise BadInput(f"give a `label` of {name}: {', '.join(model.labels)}")
    subject: dict[str, object] = {"frame": incident.frame}
    if incident.frame is None:
        subject = {"from": incident.since, "to": max(incident.latest, incident.since + 1)}
    return Label.model_validate({"task": name, "label": label, "group": incident.id} | subject)
