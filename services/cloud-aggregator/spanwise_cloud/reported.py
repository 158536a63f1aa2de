"""What nodes have reported, with its form checked, for the pages and the metrics.

A report is any JSON that a node chose to send. One that cannot be read is shown as such: it must
neither look healthy nor take the rest of the fleet off the screen.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from spanwise.federation import reports, versions
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.aggregator.status import node_status
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import CLOUD
from spanwise.monitoring.findings import Evidence
from spanwise.node.pages import formatting
from spanwise.node.store.database import Connection
from spanwise.settings import Name, Text
from spanwise_cloud import incidents as summaries

SILENT_S = 600
"""More than two of the longest heartbeats."""
_UNREADABLE = "the gateway's report cannot be read"

Sees = Callable[[str], bool]
"""Whether the viewer may see what this origin reports."""
Count = Annotated[int, Field(ge=0, lt=2**53)]
Time = Annotated[float, Field(gt=-1e15, lt=1e15)]


def everything(origin: str) -> bool:
    return True


class _Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class Reason(_Body):
    text: str
    incident: Text | None = None


class ReportedStructure(_Body):
    structure: Text
    gateway: str
    received: float
    state: Text
    grade: Text | None = None
    rank: Count | None = None
    levels: list[Text] = []
    reasons: list[Reason] = []
    condition_class: Text | None = None

    @property
    def tone(self) -> formatting.Tone:
        return formatting.tone(self.state, self.rank, self.levels)


class Summary(_Body):
    t: Time | None = None
    modes_hz: dict[str, float] = {}
    temperature_c: float | None = None
    sensors: dict[str, Text] = {}


class ReportedIncident(_Body):
    id: Text
    gateway: str
    structure: Text
    kind: Text
    summary: str
    opened: Time
    since: Time | None = None
    latest: Time | None = None
    status: Text = "open"
    active: bool = True
    verdict: Text | None = None
    evidence: list[Evidence] = []


class Work(_Body):
    """A gateway's part in one task."""

    serving: Count | None = None
    idle: bool = False
    unsent: Count = 0
    problem: str | None = None
    not_sharing: str | None = None
    epsilon_spent: float | None = None


class ReportedNode(_Body):
    name: str
    role: str
    revoked: bool
    silent_s: float | None
    bytes_up: Count | None = None
    bytes_down: Count | None = None
    tasks: dict[Name, Work] = {}

    @property
    def silent(self) -> bool:
        return self.silent_s is None or self.silent_s > SILENT_S


Body = TypeVar("Body", bound=_Body)


def structures(
    db: Connection, now: float, sees: Sees, name: str | None = None
) -> list[ReportedStructure]:
    """The worst first."""
    unreadable = {"state": "no data", "reasons": [{"text": _UNREADABLE}]}
    found = [
        _read(ReportedStructure, row, unreadable | _kept(row, "structure", "gateway", "received"))
        for row in summaries.structures(db, now, name)
        if sees(row["gateway"])
    ]
    return sorted(found, key=lambda each: (formatting.TONES.index(each.tone), each.structure))


def measured(
    db: Connection, now: float, structure: str | None = None
) -> dict[tuple[str, str], Summary]:
    """By gateway and structure. What is too old to be the present is left out."""
    return {
        (report.origin, report.key): _read(Summary, report.body, {})
        for report in reports.latest(db, "summary", structure)
        if now - report.received <= summaries.STALE_S
    }


def incidents(
    db: Connection, sees: Sees, key: str | None = None, **where: Any
) -> list[ReportedIncident]:
    """The newest first."""
    unreadable = {"structure": "unknown", "kind": "system", "summary": _UNREADABLE}
    found = [
        _read(
            ReportedIncident,
            row,
            unreadable | _kept(row, "id", "gateway") | {"opened": row["received"]},
        )
        for row in summaries.incidents(db, key, **where)
        if sees(row["gateway"])
    ]
    return sorted(found, key=lambda each: -each.opened)


def nodes(cloud: Aggregator, sees: Sees) -> list[ReportedNode]:
    known = [
        (node["status"], _kept(node, "name", "role", "revoked", "silent_s"))
        for node in node_status(cloud)["nodes"]
        if sees(node["name"])
    ]
    return [_read(ReportedNode, told | ours, ours) for told, ours in known]


def _read(kind: type[Body], body: dict[str, Any], otherwise: dict[str, Any]) -> Body:
    try:
        return kind.model_validate(body)
    except ValidationError:
        return kind.model_validate(otherwise)


def _kept(row: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: row[name] for name in names}


def stable_score(db: Connection, state: TaskState) -> dict[str, Any]:
    """The mean `score` and each gateway's `scores`. A rollback has those of what it restored."""
    number = state.progress.stable.number if state.progress.stable else None
    while number is not None and (row := versions.find(db, state.name, CLOUD, number)):
        if "gate" in row.record:
            return row.record["gate"]
        number = row.record.get("restores")
    return {"score": None, "scores": {}}
