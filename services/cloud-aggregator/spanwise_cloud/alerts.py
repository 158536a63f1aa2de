"""Turns the incidents that reach the cloud into events, once, whichever replica sees them first.

Only an incident's latest report travels, so its events are found by comparing that with the last.
The cloud has no parent, so a report's `unsent` flag says that this is still to be done.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from spanwise.durations import DAY_S
from spanwise.federation import reports
from spanwise.federation.report_types import IncidentReport
from spanwise.monitoring.settings import Grades
from spanwise.node.access import accounts
from spanwise.node.loops import Loop
from spanwise.node.retention import is_over
from spanwise.node.store import schema, state
from spanwise.node.store.database import Clock, Connection, Database
from spanwise.notifications.events import Event, incident_key
from spanwise.notifications.service import Notifications
from spanwise_cloud import site_settings
from spanwise_cloud.config import CloudConfig
from spanwise_cloud.silence import SilentNodes

_POLL_S = 1.0
_GRADES = Grades()
_NEW = schema.reports.select().filter_by(kind=reports.URGENT, unsent=True)


class Incident(IncidentReport):
    """An incident's report. That of a silent node also lists the structures that it watches."""

    structures: list[str] = []


@contextmanager
def alerting(config: CloudConfig, database: Database, clock: Clock) -> Iterator[Notifications]:
    notifications = Notifications(
        "cloud", config.incidents, database, clock, _GRADES, config.listen, replicas=True
    )
    with (
        notifications,
        Loop("alerts", lambda: announce(database, notifications, clock())),
        Loop("silent nodes", SilentNodes(database, clock).step),
    ):
        yield notifications


def announce(database: Database, notifications: Notifications, now: float) -> float:
    """Queue the events of a batch of new reports, as one step of a `Loop`."""
    with database.read() as db:
        if db.execute(_NEW.limit(1)).first() is None:
            return _POLL_S
    with notifications.writing() as db:
        owners = accounts.owners_by_node(db)
        batch = _NEW.order_by("received").limit(reports.BATCH).with_for_update(skip_locked=True)
        rows = db.execute(batch).all()
        for row in rows:
            owner = owners.get(row.origin, owners.get(row.origin.split("/")[0]))
            for event in _events(db, row, now):
                notifications.add(db, event.model_copy(update={"owner": owner}))
            same = {"kind": row.kind, "origin": row.origin, "key": row.key}
            db.execute(schema.reports.update().filter_by(**same).values(unsent=False))
    return 0 if rows else _POLL_S


def _events(db: Connection, row: sa.Row[Any], now: float) -> list[Event]:
    incident = Incident.read(row.body | {"id": row.key})
    if incident is None:
        return []
    key = f"announced/{incident_key(row.origin, row.key)}"
    before = state.get(db, key)
    if is_over(row.body):
        db.execute(schema.state.delete().filter_by(key=key))
        if before is None and now - row.received > DAY_S:  # history, at the first start
            return []
    else:
        state.put(db, key, incident.model_dump(include={"status", "active", "alerts", "summary"}))
    by_source = incident.source if incident.kind == "structure" else incident.kind
    shown = incident.model_dump() | {"level": incident.level or _GRADES.level(by_source)}
    place = site_settings.places(db, incident.structure).get((row.origin, incident.structure))
    zone = place.time_zone if place else None
    return [
        Event(event=name, at=now, gateway=row.origin, incident=shown, time_zone=zone)
        for name in _steps(before, incident)
    ]


def _steps(before: dict[str, Any] | None, now: Incident) -> Iterator[str]:
    """Yield the events that lead from what was last announced to this report."""
    status, active = (before["status"], before["active"]) if before else ("open", True)
    if before is None:
        yield "opened"
    elif (
        _has_alerted(before, now)
        or (now.active and not active)
        or (now.status == "open" and status != "open")
    ):
        yield "worsened" if active else "recurred"
        status, active = "open", True
    if active and not now.active:
        yield "cleared"
    if now.status != status and now.status in ("acknowledged", "closed"):
        yield "withdrawn" if status == "closed" else now.status


def _has_alerted(before: dict[str, Any], now: Incident) -> bool:
    if now.alerts is None:  # a 0.1.0 gateway counts none, and changes the summary only with one
        return bool(now.summary != before["summary"])
    return bool(now.alerts > (before["alerts"] or 1))
