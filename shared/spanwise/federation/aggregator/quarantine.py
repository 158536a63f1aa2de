"""The record of suspected sites, and quarantine: an operator's order that a site does not count.

Unlike a revoked site, one in quarantine still gets models and still reports its incidents. The
cloud's orders are a bulletin, so a region follows them as soon as it hears; a region's operator can
also give orders of their own while the cloud is away.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from spanwise.errors import Forbidden, NotFound
from spanwise.federation import bulletins, reports, task_store
from spanwise.federation.aggregator import slots
from spanwise.federation.aggregator.defences import MOST_LISTED, History, Poisoning
from spanwise.federation.report_types import Body
from spanwise.federation.reports import VOTE
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import CLOUD
from spanwise.node.access import accounts, audit
from spanwise.node.store import state
from spanwise.node.store.database import Connection, Database
from spanwise.node.store.prepared import Prepared

SUSPECTS = "suspects"
_BULLETIN = "quarantine"
_OWN = "quarantine/own"
_HELD = "quarantine/held"
_REGIONS = Prepared(sa.select(accounts.accounts.c.name).filter_by(role="region"))

Orders = dict[str, dict[str, Any]]


class _Suspicion(Body):
    reason: str
    times: int
    last: float
    merge: int


def load_history(db: Connection, task: TaskState) -> History:
    """Read what the defences remember of a task. A rollback clears the signs of poisoning."""
    kept, epoch = state.get(db, f"setbacks/{task.name}"), task.head.epoch
    poisoning = Poisoning(**kept) if kept and kept["epoch"] == epoch else Poisoning(epoch=epoch)
    return History(poisoning, state.get(db, f"suspects/{task.name}", {}), set(_REGIONS.scalars(db)))


def save_history(db: Connection, task: TaskState, before: History, after: History) -> None:
    """Store what a merge changed, and report the suspects to the cloud."""
    if after.poisoning != before.poisoning:
        state.put(db, f"setbacks/{task.name}", after.poisoning.model_dump())
    if after.suspects != before.suspects:
        state.put(db, f"suspects/{task.name}", after.suspects)
        reports.post(db, SUSPECTS, task.name, after.suspects)


def name_suspects(db: Connection, task: TaskState, found: dict[str, str], now: float) -> None:
    """List the sites that an audit of labels found, with the reasons.

    A solved task has no other suspects, so those that it no longer finds are cleared.
    """
    before = load_history(db, task)
    kept = {} if task.task.model.is_solved else before.suspects
    named = {
        site: {"reason": reason, "last": now, "merge": task.progress.merges}
        | {"times": before.suspects.get(site, {}).get("times", 0) + 1}
        for site, reason in list(found.items())[:MOST_LISTED]
    }
    save_history(db, task, before, replace(before, suspects=kept | named))


def all_suspects(db: Connection) -> list[dict[str, Any]]:
    """Return the suspects here and in the regions below, the most often suspected first."""
    # Any node can post a report, but only an aggregator's accusations count.
    judges = {"", *_REGIONS.scalars(db)}
    listed = [
        {"site": f"{report.origin}/{child}" if report.origin else child, "task": report.key}
        | suspicion.model_dump(exclude={"merge"})
        for report in reports.latest(db, SUSPECTS)
        if report.origin in judges
        for child, body in report.body.items()
        if (suspicion := _Suspicion.read(body))
    ]
    return sorted(listed, key=lambda each: (-each["times"], each["site"]))


def held(db: Connection) -> set[str]:
    """Return the children in quarantine and, at the cloud, any `region/gateway` that is."""
    return set(state.get(db, _HELD, ()))


def covers(sites: Collection[str], origin: str) -> bool:
    return origin in sites or origin.partition("/")[0] in sites


def refuse(db: Connection, child: str) -> None:
    if child in held(db):
        raise Forbidden(f"{child} is in quarantine: its updates are refused until it is released")


def orders(db: Connection, aggregator: str) -> Orders:
    """Return who is in quarantine here, with the reason, the operator and the time."""
    prefix = "" if aggregator == CLOUD else f"{aggregator}/"
    posted = bulletins.get(db, _BULLETIN) or {}
    return state.get(db, _OWN, {}) | {
        site.removeprefix(prefix): order
        for site, order in posted.items()
        if site.startswith(prefix)
    }


def impose(db: Connection, aggregator: str, site: str, reason: str, by: str, now: float) -> None:
    _check_known(db, site)
    order = {"reason": reason, "by": by, "since": now}
    _save(db, aggregator, _own(db, aggregator) | {site: order})
    audit.record(db, by, "quarantine", site, reason=reason)


def release(db: Connection, aggregator: str, site: str, by: str) -> None:
    own = _own(db, aggregator)
    if own.pop(site, None) is None:
        if site in orders(db, aggregator):
            raise Forbidden(f"the cloud put {site} in quarantine: release it there")
        raise NotFound(f"{site!r} is not in quarantine")
    _save(db, aggregator, own)
    audit.record(db, by, "release", site)


def enforce(database: Database, aggregator: str) -> None:
    """Act on orders that have come from the cloud."""
    with database.read() as db:
        if orders(db, aggregator).keys() == held(db):
            return
    with database.write() as db:
        _apply(db, aggregator)


def _own(db: Connection, aggregator: str) -> Orders:
    for task in task_store.every(db):  # in the order in which a merge takes its locks
        task_store.lock(db, task.name)
    task_store.advance_revision(db)  # the lock among replicas
    return orders(db, CLOUD) if aggregator == CLOUD else state.get(db, _OWN, {})


def _save(db: Connection, aggregator: str, own: Orders) -> None:
    if aggregator == CLOUD:
        bulletins.post(db, _BULLETIN, own)
    else:
        state.put(db, _OWN, own)
    _apply(db, aggregator)


def _apply(db: Connection, aggregator: str) -> None:
    sites = sorted(orders(db, aggregator))
    for task in task_store.every(db):
        locked = task_store.lock(db, task.name)
        for site in sites:
            slots.clear(db, locked, site)
    state.put(db, _HELD, sites)
    task_store.advance_revision(db)


def _check_known(db: Connection, site: str) -> None:
    """Refuse a name that no site has, so that a mistyped one does not look like success."""
    children = {a.name for a in accounts.every(db) if a.role in accounts.NODE_ROLES}
    heard = {
        report.origin
        for kind in (reports.STATUS, VOTE)
        for report in reports.latest(db, kind)
        if report.origin
    }
    if site not in children | heard:
        alike = sorted(name for name in heard if name.endswith(f"/{site}"))
        hint = f"did you mean {alike[0]}?" if alike else "`spanwise status` lists them"
        raise NotFound(f"there is no site or region {site[:200]!r} below this service: {hint}")
