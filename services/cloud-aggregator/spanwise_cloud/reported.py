"""What nodes have reported, with its form checked, for the pages and the metrics.

A report is any JSON that a node chose to send. One that cannot be read is shown as such: it must
neither look healthy nor take the rest of the fleet off the screen.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from spanwise.federation import reports, versions
from spanwise.federation.aggregator.status import node_list
from spanwise.federation.contact import Contacts
from spanwise.federation.report_types import (
    Body,
    IncidentReport,
    StatusReport,
    StructureReport,
    SummaryReport,
    Time,
)
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import CLOUD
from spanwise.node.pages import formatting
from spanwise.node.store.database import Connection
from spanwise_cloud import incidents as summaries

_UNREADABLE = "the gateway's report cannot be read"

Sees = Callable[[str], bool]
"""Whether the viewer may see what this origin reports."""
B = TypeVar("B", bound=Body)


def everything(origin: str) -> bool:
    return True


class ReportedStructure(StructureReport):
    """A structure's report, with who sent it and when it came."""

    gateway: str
    received: float
    stale: bool = False

    @property
    def tone(self) -> formatting.Tone:
        return formatting.tone(self.state, self.rank, self.levels)


class Step(Body):
    """One step in the life of an incident that the cloud itself opened."""

    at: Time
    event: str
    by: str | None = None
    note: str = ""


class ReportedIncident(IncidentReport):
    """An incident's report, with who sent it."""

    gateway: str
    history: list[Step] = []


class ReportedNode(StatusReport):
    """A node's heartbeat, with what the cloud itself knows of the node."""

    name: str
    role: str
    revoked: bool
    silent_s: float | None
    in_contact: bool
    overdue: bool

    @property
    def silent(self) -> bool:
        return not self.in_contact


def each_structure(
    db: Connection, now: float, sees: Sees, name: str | None = None, region: str | None = None
) -> Iterator[ReportedStructure]:
    """Yield the structures that the viewer may see. A large fleet's are costly to hold at once."""
    unreadable = {"state": "no data", "reasons": [{"text": _UNREADABLE}]}
    for row in summaries.structures(db, now, name, region):
        if sees(row["gateway"]):
            known = _kept(row, "structure", "gateway", "received")
            yield _read(ReportedStructure, row, unreadable | known)


def structures(
    db: Connection, now: float, sees: Sees, name: str | None = None
) -> list[ReportedStructure]:
    """Return the structures that the viewer may see, the worst first."""
    found = each_structure(db, now, sees, name)
    return sorted(found, key=lambda each: (formatting.TONES.index(each.tone), each.structure))


def measured(
    db: Connection, now: float, structure: str | None = None, region: str | None = None
) -> dict[tuple[str, str], SummaryReport]:
    """Return the summaries by gateway and structure, less those of gateways out of contact."""
    found = reports.latest(db, SummaryReport.KIND, structure, region)
    contacts = Contacts(db, now, {report.origin for report in found})
    return {
        (report.origin, report.key): _read(SummaryReport, report.body, {})
        for report in found
        if now - report.received <= summaries.STALE_S
        and (contact := contacts.of(report.origin, report.received))
        and contact.in_contact
    }


def incidents(
    db: Connection, sees: Sees, key: str | None = None, **where: Any
) -> list[ReportedIncident]:
    """Return the incidents that the viewer may see, the newest first."""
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


def nodes(
    db: Connection, now: float, sees: Sees, region: str | None = None
) -> Iterator[ReportedNode]:
    """Yield the nodes that the viewer may see, in order of name."""
    for node in node_list(db, now, region):
        if sees(node["name"]):
            known = _kept(node, "name", "role", "revoked", "silent_s", "in_contact", "overdue")
            yield _read(ReportedNode, node["status"] | known, known)


def _read(kind: type[B], body: dict[str, Any], otherwise: dict[str, Any]) -> B:
    return kind.read(body) or kind.model_validate(otherwise)


def _kept(row: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: row[name] for name in names}


def stable_score(db: Connection, state: TaskState) -> dict[str, Any]:
    """Return `stable`'s mean `score` and each gateway's `scores`.

    A rollback has those of what it restored.
    """
    number = state.progress.stable.number if state.progress.stable else None
    while number is not None and (row := versions.find(db, state.name, CLOUD, number)):
        if "gate" in row.record:
            return row.record["gate"]
        number = row.record.get("restores")
    return {"score": None, "scores": {}}
