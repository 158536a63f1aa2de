"""Forgets the two records that only grow: the audit log, and incidents' summaries."""

import time

import sqlalchemy as sa

from spanwise.federation.reports import URGENT
from spanwise.federation.tables import reports
from spanwise.federation.tasks.merge import DAY_S
from spanwise.node.access.audit import audit
from spanwise.node.loops import Loop
from spanwise.node.store.database import Connection, Database

ALWAYS_KEPT = 10_000
"""The newest of each, so that a clock which jumps by years cannot wipe the record."""


def expiring(database: Database, keep_days: float) -> Loop:
    def step() -> float:
        with database.write() as db:
            expire(db, time.time() - keep_days * DAY_S)
        return DAY_S

    return Loop("retention", step)


def expire(db: Connection, before: float) -> None:
    """An incident stays for as long as it lacks a verdict, or its cause is still there."""
    newest = sa.select(audit.c.id).order_by(audit.c.id.desc()).limit(ALWAYS_KEPT)
    db.execute(audit.delete().where(audit.c.t < before, audit.c.id.not_in(newest)))

    incidents = reports.select().filter_by(kind=URGENT).order_by(reports.c.received.desc())
    surplus = incidents.offset(ALWAYS_KEPT).subquery()
    for row in db.execute(surplus.select().where(surplus.c.received < before)).all():
        if row.body.get("status") == "closed" and not row.body.get("active"):
            same = {"origin": row.origin, "key": row.key, "revision": row.revision}
            db.execute(reports.delete().filter_by(kind=URGENT, **same))
