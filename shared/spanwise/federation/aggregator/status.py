"""An aggregator's tasks, versions and nodes, as users and Prometheus look them up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from heapq import nlargest
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spanwise.errors import BadInput, NotFound
from spanwise.federation import reports, tables, task_store, versions
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.contact import Contacts
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import CLOUD, Base
from spanwise.node.access import accounts
from spanwise.node.access.accounts import NODE_ROLES, Account
from spanwise.node.store import schema
from spanwise.node.store.database import Connection

_NAMING_SITES: Any = {"merge": {"priorities"}, "cloud_merge": True, "structures": True}
_HEARD = sa.select(schema.reports.c.origin).filter_by(kind=reports.STATUS)
_CONTACTS = ("in_contact", "out_of_contact", "overdue", "revoked")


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
    sites: int | None = None,
) -> list[dict[str, Any]]:
    """Return the newest `limit` versions below `before`, oldest first.

    With `sites`, each names only so many, those with the largest shares.
    """
    stable, table = task_store.get(db, name).progress.stable, tables.versions
    query = sa.select(table).where(table.c.task == name, table.c.publisher == publisher)
    if before is not None:
        query = query.where(table.c.number < before)
    visible = accounts.visible_to(db, who) if who and who.owner else None
    listed = []
    for row in db.execute(query.order_by(table.c.number.desc()).limit(limit)):
        version = (
            {"number": row.number, "epoch": row.epoch, "hash": row.hash, "stored": row.stored}
            | {"stable": stable is not None and stable == versions.base_of(row)}
            | {"contributors": [], "shares": {}, "metrics": {}}
            | row.record
        )
        if visible:
            version = _of_sites(version, visible) | {"contributors": []}
        version["site_count"] = len(version["shares"])
        listed.append(version if sites is None else _of_largest(version, sites))
    return listed[::-1]


def _of_sites(version: dict[str, Any], is_shown: Callable[[str], bool]) -> dict[str, Any]:
    def own(by_site: dict[str, Any]) -> dict[str, Any]:
        return {site: value for site, value in by_site.items() if is_shown(site)}

    shown = {name: own(version.get(name, {})) for name in ("shares", "suspects")}
    if gate := version.get("gate"):
        shown["gate"] = gate | {"scores": own(gate["scores"])}
    return version | shown


def _of_largest(version: dict[str, Any], sites: int) -> dict[str, Any]:
    """Return a version that names only the sites with the largest shares, and every suspect."""
    shares, suspects = version["shares"], version.get("suspects", {})
    named = set(nlargest(sites, shares, key=shares.get))
    contributors = nlargest(sites, version["contributors"], key=lambda each: each["share"])
    shown = _of_sites(version, named.__contains__)
    return shown | {"contributors": contributors, "suspects": suspects}


def version_sites(
    db: Connection, name: str, publisher: str, number: int, who: Account, limit: int, after: str
) -> dict[str, Any]:
    """Return a page of the sites that a version names, with the share and the score of each."""
    found = version_history(db, name, publisher, 1, number + 1, who)
    if not found or found[0]["number"] != number:
        raise NotFound(f"task {name!r} has no record of version {number}")
    shares, scores = found[0]["shares"], found[0].get("gate", {}).get("scores", {})
    names, following = _page(sorted(shares.keys() | scores.keys()), limit, after)
    sites = [{"name": site, "share": shares.get(site), "score": scores.get(site)} for site in names]
    return {"sites": sites, "next": following}


def _page(names: list[str], limit: int | None, after: str) -> tuple[list[str], str | None]:
    """Return a page of sorted names, and the `after` of the next page if there is one."""
    rest = [name for name in names if name > after]
    page = rest[:limit]
    return page, page[-1] if len(page) < len(rest) else None


def node_status(
    aggregator: Aggregator,
    who: Account | None = None,
    region: str | None = None,
    limit: int | None = None,
    after: str = "",
) -> dict[str, Any]:
    """Return the tasks, and a page of the nodes. The first page also counts the nodes by region."""
    with aggregator.database.read() as db:
        summaries = [task_summary(db, aggregator, state, who) for state in task_store.every(db)]
        roles = _roles(db, who, region)
        names, following = _page(list(roles), limit, after)
        wanted = {name: roles[name] for name in names} if after else roles
        nodes = _described(db, aggregator.clock(), wanted)
    page = {"name": aggregator.name, "tasks": summaries, "nodes": nodes[:limit], "next": following}
    return page if after else page | {"regions": _counted(nodes)}


def node_list(db: Connection, now: float, region: str | None = None) -> list[dict[str, Any]]:
    """Return every node below, or those that `reports.in_region` finds."""
    return _described(db, now, _roles(db, None, region))


def _roles(db: Connection, who: Account | None, region: str | None) -> dict[str, str]:
    """Return the role of each node that `who` may see, in order of name."""
    children = {a.name: str(a.role) for a in accounts.every(db) if a.role in NODE_ROLES}
    roles = dict.fromkeys(filter(None, db.scalars(_HEARD)), "gateway") | children
    visible = accounts.visible_to(db, who) if who else lambda origin: True
    return {
        name: role
        for name, role in sorted(roles.items())
        if region in (None, reports.region_of(name)) and visible(name)
    }


def _described(db: Connection, now: float, roles: dict[str, str]) -> list[dict[str, Any]]:
    contacts = Contacts(db, now, roles)
    told = contacts.heartbeats
    return [
        {
            "name": name,
            "role": role,
            "revoked": contacts.is_revoked(name),
            "silent_s": contact.silent_s if (contact := contacts.of(name)) else None,
            "in_contact": bool(contact and contact.in_contact),
            "overdue": bool(contact and contact.overdue),
            "status": told[name].body if name in told else {},
        }
        for name, role in roles.items()
    ]


def _counted(nodes: list[dict[str, Any]]) -> dict[str, dict[str, int]]:
    """Count each region's nodes by their contact. Each node is counted once."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for node in nodes:
        contact = next((each for each in _CONTACTS if node.get(each)), "out_of_contact")
        counts[reports.region_of(node["name"])][contact] += 1
    return {name: {each: own[each] for each in _CONTACTS} for name, own in sorted(counts.items())}


class AggregatorCollector(Collector):
    """Gives Prometheus an aggregator's figures."""

    def __init__(self, aggregator: Aggregator, region: str | None = None) -> None:
        """With `region`, it gives only the figures of the nodes that `reports.in_region` finds."""
        self._aggregator = aggregator
        self._region = region

    def collect(self) -> Iterator[Metric]:
        with self._aggregator.database.read() as db:
            tasks = [] if self._region else task_store.every(db)
            nodes = node_list(db, self._aggregator.clock(), region=self._region)
        version = GaugeMetricFamily("spanwise_version", "Version number", labels=["task", "which"])
        for task in tasks:
            for which, found in (("latest", task.progress.head), ("stable", task.progress.stable)):
                if found:
                    version.add_metric([task.name, which], found.number)
        silence = GaugeMetricFamily(
            "spanwise_node_silent_seconds", "Time since a node reported", labels=["node", "role"]
        )
        for node in nodes:
            if node["silent_s"] is not None and not node["revoked"]:
                silence.add_metric([node["name"], node["role"]], node["silent_s"])
        yield from (version, silence)
