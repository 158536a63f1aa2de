"""An incident as it is stored and shown, a person's verdict on it, and the verdict's label."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

from pydantic import BaseModel, model_validator

from spanwise.errors import BadInput, Conflict
from spanwise.federation.orders.bodies import Outcome, Verdict
from spanwise.federation.report_types import IncidentReport
from spanwise.federation.tasks.classifier import Classifier
from spanwise.federation.tasks.task import Task
from spanwise.monitoring.findings import (
    MOVEMENTS,
    Cause,
    Evidence,
    Finding,
    IncidentKind,
    IncidentStatus,
)
from spanwise.signals.values import Label

DISMISSALS = ("false-alarm", "sensor-fault")
_MOST_EVIDENCE = 32
_MOST_STEPS = 100
_REPORTED_EPISODES = 20
"""A report is sent again each minute while its cause lasts, so it must stay small."""


class Step(BaseModel):
    at: float
    event: str
    by: str | None = None
    note: str = ""


class Measured(BaseModel):
    """What one finding said."""

    t: float
    summary: str
    level: str | None = None
    severity: float | None = None
    evidence: list[Evidence] = []

    @classmethod
    def of(cls, finding: Finding) -> Self:
        return cls(
            t=finding.t,
            summary=finding.summary[:1000],
            level=finding.level,
            severity=_for_json(finding.severity),
            evidence=[
                replace(item, expected=_for_json(item.expected), observed=_for_json(item.observed))
                for item in finding.evidence[:_MOST_EVIDENCE]
            ],
        )


class EpisodeSummary(BaseModel):
    """One stretch of time in which the cause was present. `worst` is without its evidence."""

    since: float
    latest: float
    cleared: float | None = None
    worst: Measured


class AlarmFrame(BaseModel):
    """A frame that raised a camera's alarm, and the incident's revision that it made."""

    frame: str
    t: float
    label: str | None = None
    score: float | None = None
    revision: int = 1


class Mark(BaseModel):
    """How bad the cause was at some moment, by the gateway's clock."""

    at: float = 0
    severity: float | None = None
    level: str | None = None


class Incident(BaseModel):
    """An incident. Its times are by the data's clock, and its `history` by the gateway's.

    `summary`, `level`, `evidence`, `frame` and `label` are those of its worst finding.
    """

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
    where: str | None = None
    """For changed frequencies: where the structure changed, or why that cannot be told."""
    verdict: Outcome | None = None
    task: str | None = None
    frame: str | None = None
    label: str | None = None
    label_id: int | None = None
    history: list[Step] = []
    first: Measured
    worst: Measured
    last: Measured
    episodes: list[EpisodeSummary]
    episode_count: int = 1
    frames: list[AlarmFrame] = []
    revision: int = 1
    """Rises with each new alarm frame, and whenever the evidence gets worse."""
    worse_revision: int = 1
    revised: Mark = Mark()
    """The worst evidence as it was at `worse_revision`."""
    alerts: int = 1
    """How many times it has been opened, has recurred or has worsened."""
    told: Mark = Mark()
    """What people last heard, or gave their verdict on."""

    @model_validator(mode="before")
    @classmethod
    def _from_one_finding(cls, stored: Any) -> Any:
        """Fill in the record of an incident that holds one finding, as those of 0.1.0 do."""
        if not isinstance(stored, dict) or "worst" in stored:
            return stored
        brief = {"t": stored["opened"], "summary": stored["summary"], "level": stored["level"]}
        if stored["cause"].startswith("limit:") and stored["evidence"]:
            brief["severity"] = _limit_severity(stored["evidence"][0])
        found = brief | {"evidence": stored["evidence"]}
        episode = {"since": stored["since"], "latest": stored["latest"], "worst": brief}
        episode["cleared"] = None if stored.get("active", True) else stored["latest"]
        frame = {"frame": stored.get("frame"), "t": stored["opened"], "label": stored.get("label")}
        return stored | {
            **dict.fromkeys(("first", "worst", "last"), found),
            **dict.fromkeys(("revised", "told"), brief),
            "episodes": [episode],
            "frames": [frame] if frame["frame"] else [],
        }

    @property
    def worst_t(self) -> float:
        return self.worst.t

    @property
    def episode_spans(self) -> list[tuple[float, float, str | None]]:
        """The start, the end and the level of each episode, as the cloud has them.

        An episode ends when it clears, since most detectors do not repeat a finding that lasts.
        """
        spans = []
        for each in self.episodes:
            end = each.latest if self.is_event else max(each.latest, each.cleared or each.latest)
            spans.append((each.since, end, each.worst.level))
        return spans

    @property
    def is_movement(self) -> bool:
        return Cause(self.cause).type in MOVEMENTS

    @property
    def is_event(self) -> bool:
        """Whether it is of a past event, whose cause stays `active` only until a verdict."""
        return Cause(self.cause).type == "event"

    def log(self, step: Step) -> None:
        """Add a step to the history. A full one drops its oldest automatic step."""
        if len(self.history) >= _MOST_STEPS and (old := [s for s in self.history[1:] if not s.by]):
            self.history.remove(old[0])
        self.history.append(step)

    def for_cloud(self) -> dict[str, Any]:
        """Return the incident without names, notes or anything that points at raw data."""
        named = IncidentReport.model_fields.keys() - {"episode_count"}
        shown = self.model_dump(mode="json", include=named)
        shown["worst_t"] = self.worst_t
        if self.episode_count > 1 or not self.active:
            shown["episode_count"] = self.episode_count
            shown["episode_spans"] = [
                [round(since), round(latest), level]
                for since, latest, level in self.episode_spans[-_REPORTED_EPISODES:]
            ]
        return shown | ({"frame_count": len(self.frames)} if self.frames else {})

    def worst_frames(self) -> list[AlarmFrame]:
        """Return the alarm frames: that of the worst finding, then the others by their scores."""
        return sorted(self.frames, key=lambda each: (each.frame != self.frame, -(each.score or 0)))

    def check_seen(self, verdict: Verdict) -> None:
        """Raise Conflict if there is evidence that the verdict's author has not seen.

        Any unseen frame could show a real defect, so it stops a dismissal. A verdict that names no
        revision may still confirm the incident, since that hides nothing.
        """
        seen = verdict.seen or 1
        if seen > self.revision:
            raise BadInput(f"incident {self.id} has no revision {seen}: it is at {self.revision}")
        dismisses = verdict.verdict in DISMISSALS or verdict.label not in (None, self.label)
        is_worse = seen < self.worse_revision
        if (is_worse and verdict.seen) or (dismisses and seen < self.revision):
            what = f"has got worse ({self.summary})" if is_worse else "has new frames"
            raise Conflict(
                f"incident {self.id} {what} since revision {seen}: look at it again, "
                f"and give the verdict with `seen` (--seen) {self.revision}"
            )


def _limit_severity(evidence: dict[str, Any]) -> float | None:
    bound, observed = evidence.get("expected"), evidence.get("observed")
    if bound is None or observed is None:
        return None
    return 1 + abs(observed - bound) / (abs(bound) or 1)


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
