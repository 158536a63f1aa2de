"""An aggregator's tasks, versions and nodes, as users and Prometheus look them up."""

from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spanwise.errors import BadInput, NotFound
from spanwise.federation import tables, task_store, versions
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.contact import Contacts
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import CLOUD, Base
from spanwise.node.access import accounts
from spanwise.node.access.accounts import NODE_ROLES, Account
from spanwise.node.store.database import Connection

_NAMING_SITES: Any = {"merge": {"priorities"}, "cloud_merge": True, "structures": True}


def task_summary(
    db: Connection, aggregator: Aggregator, state: TaskState, who: Account | None = None
) -> dict[str, Any]:
    """Summarise a task. A node, or a user confined to an owner, is not told other sites' names."""
    progress = state.progress
    confined = who is not None and (who.owner is not None or who.role in NODE_ROLES)
    named = {"latest": progress.head, "stable": progress.stable, "candidate": progress.candidate}
    return {
        "name": state.name,
        "kind": state.task.model.kind,
        **{name: version.number if version else None for name, version in named.items()},
        "pinned": progress.pinned,
        "rounds": progress.rounds,
        "finished": progress.finished,
        "waiting_for": None if confined else aggregator.waiting_for(db, state),
        "settings": state.task.model_dump(mode="json", exclude=_NAMING_SITES if confined else None),
    }


def resolve_version(db: Connection, state: TaskState, which: str) -> Base:
    """Find the version that `which` names: a number, `latest` or `stable`."""
    if which in ("latest", "stable"):
        version = state.progress.head if which == "latest" else state.progress.stable
        if version is None:
            raise NotFound(f"task {state.name!r} has no {which} version yet")
        return version
    if not (which.isascii() and which.isdigit() and len(which) < 16):
        raise BadInput("a version is a number, `latest` or `stable`")
    row = versions.find(db, state.name, CLOUD, int(which))
    if row is None:
        raise NotFound(f"task {state.name!r} has no version {which}")
    if not row.stored:
        raise NotFound(f"the weights of version {which} were pruned; see keep_versions")
    return versions.base_of(row)


def version_history(
    db: Connection,
    name: str,
    publisher: str,
    limit: int,
    before: int | None = None,
    who: Account | None = None,
) -> list[dict[str, Any]]:
    """Return the newest `limit` versions below `before`, oldest first."""
    stable, table = task_store.get(db, name).progress.stable, tables.versions
    query = sa.select(table).where(table.c.task == name, table.c.publisher == publisher)
    if before is not None:
        query = query.where(table.c.number < before)
    rows = db.execute(query.order_by(table.c.number.desc()).limit(limit)).all()
    listed = [
        {"number": row.number, "epoch": row.epoch, "hash": row.hash, "stored": row.stored}
        | {"stable": stable is not None and stable == versions.base_of(row)}
        | {"contributors": [], "shares": {}, "metrics": {}}
        | row.record
        for row in reversed(rows)
    ]
    if who is None or who.owner is None:
        return listed
    visible = accounts.visible_to(db, who)
    return [_confined(version, visible) for version in listed]


def _confined(version: dict[str, Any], visible: Callable[[str], bool]) -> dict[str, Any]:
    def own(by_site: dict[str, Any]) -> dict[str, Any]:
        return {site: value for site, value in by_site.items() if visible(site)}

    shown = {name: own(version.get(name, {})) for name in ("shares", "suspects")}
    if gate := version.get("gate"):
        shown["gate"] = gate | {"scores": own(gate["scores"])}
    return version | shown | {"contributors": []}


def node_status(aggregator: Aggregator, who: Account | None = None) -> dict[str, Any]:
    with aggregator.database.read() as db:
        summaries = [task_summary(db, aggregator, state, who) for state in task_store.every(db)]
        children = [a for a in accounts.every(db) if a.role in accounts.NODE_ROLES]
        contacts = Contacts(db, aggregator.clock())
        visible = accounts.visible_to(db, who) if who else lambda origin: True
    told = contacts.heartbeats
    revoked = {child.name for child in children if child.revoked}
    roles = {origin: "gateway" for origin in told if origin} | {c.name: c.role for c in children}
    nodes = [
        {
            "name": name,
            "role": role,
            "revoked": name.split("/")[0] in revoked,
            "silent_s": contact.silent_s if (contact := contacts.of(name)) else None,
            "in_contact": bool(contact and contact.in_contact),
            "overdue": bool(contact and contact.overdue),
            "status": told[name].body if name in told else {},
        }
        for name, role in sorted(roles.items())
        if visible(name)
    ]
    return {"name": aggregator.name, "tasks": summaries, "nodes": nodes}


class AggregatorCollector(Collector):
    """Gives Prometheus an aggregator's figures."""

    def __init__(self, aggregator: Aggregator) -> None:
        self._aggregator = aggregator

    def collect(self) -> Iterator[Metric]:
        now = node_status(self._aggregator)
        version = GaugeMetricFamily("spanwise_version", "Version number", labels=["task", "which"])
        for task in now["tasks"]:
            for which in ("latest", "stable"):
                if task[which] is not None:
                    version.add_metric([task["name"], which], task[which])
        silence = GaugeMetricFamily(
            "spanwise_node_silent_seconds", "Time since a node reported", labels=["node", "role"]
        )
        for node in now["nodes"]:
            if node["silent_s"] is not None and not node["revoked"]:
                silence.add_metric([node["name"], node["role"]], node["silent_s"])
        yield from (version, silence)
