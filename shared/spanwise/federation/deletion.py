"""Deleting a task, at every node. Its name is never used again, so no node can confuse two."""

import sqlalchemy as sa

from spanwise.federation import bulletins, task_store
from spanwise.federation.reports import VOTE
from spanwise.federation.tables import tasks
from spanwise.node.store import blobs, schema, state
from spanwise.node.store.database import Connection
from spanwise.node.store.schema import metadata, reports

_BULLETIN = "deleted tasks"
_KINDS = (
    *("part", "slot", "upload", "residual", "optimiser", "work", "unanswered"),
    *("suspects", "setbacks", "summed", "masked", "lacking"),
    *("outbox", "download", "interrupted", "seed", "admitted", "held_out"),
    *("learner", "local", "alone", "considered", "served", "best", "notes", "sums", "statistics"),
    *(f"secure/{kind}" for kind in ("book", "cohort", "statistics", "offering", "update")),
)
"""A task's blobs and values are named `KIND/TASK` or `KIND/TASK/…`."""


def is_deleted(db: Connection, task: str) -> bool:
    return task in (bulletins.get(db, _BULLETIN) or {})


def announce(db: Connection, task: str, now: float) -> None:
    """Post a task's deletion, at the cloud.

    Only this makes a child erase a task, since a restored parent may just lack it.
    """
    task_store.advance_revision(db)  # the lock among replicas
    bulletins.post(db, _BULLETIN, (bulletins.get(db, _BULLETIN) or {}) | {task: now})


def erase(db: Connection, task: str) -> None:
    """Delete a task's models and updates. A gateway's data, labels and incidents stay."""
    if state.get(db, f"privacy/ledger/{task}"):  # what it spent must go on counting
        return
    db.execute(tasks.delete().where(tasks.c.name == task))
    db.execute(
        reports.delete().where(reports.c.kind.in_([VOTE, "suspects"]), reports.c.key == task)
    )
    for table in metadata.tables.values():
        if "task" in table.c:
            db.execute(table.delete().where(table.c.task == task))
    prefixes = tuple(f"{kind}/{task}/" for kind in _KINDS)
    for name in db.scalars(sa.select(schema.blobs.c.name).distinct()).all():
        if f"{name}/".startswith(prefixes):
            blobs.delete(db, name)
    db.execute(schema.state.delete().where(schema.state.c.key.in_([p[:-1] for p in prefixes])))
    task_store.advance_revision(db)
