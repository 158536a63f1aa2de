"""Forgets the two records that only grow: the audit log, and incidents' summaries."""

import time
from typing import Any

import sqlalchemy as sa

from spanwise.durations import DAY_S
from spanwise.node.access.audit import audit
from spanwise.node.loops import Loop
from spanwise.node.store.database import Connection, Database
from spanwise.node.store.schema import reports

ALWAYS_KEPT = 10_000
"""The newest of each, so that a clock which jumps by years cannot wipe the record."""


def is_over(incident: dict[str, Any]) -> bool:
    """Return whether a reported incident has its verdict, and its cause has gone."""
    return incident.get("status") == "closed" and not incident.get("active")


def expiring(database: Database, keep_days: float) -> Loop:
    """Return a loop that, once a day, deletes what is older than `keep_days`."""

    def step() -> float:
        with database.write() as db:
            expire(db, time.time() - keep_days * DAY_S)
        return DAY_S

    return Loop("retention", step)


def expire(db: Connection, before: float) -> None:
    """Delete the audit entries, and the incidents that are over, from before a time."""
    newest = sa.select(audit.c.id).order_by(audit.c.id.desc()).limit(ALWAYS_KEPT)
    db.execute(audit.delete().where(audit.c.t < before, audit.c.id.not_in(newest)))

    incidents = reports.select().filter_by(kind="incident").order_by(reports.c.received.desc())
    surplus = incidents.offset(ALWAYS_KEPT).subquery()
    for row in db.execute(surplus.select().where(surplus.c.received < before)).all():
        if is_over(row.body):
            same = {"origin": row.origin, "key": row.key, "revision": row.revision}
            db.execute(reports.delete().filter_by(kind=row.kind, **same))
