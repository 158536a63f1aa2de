"""Each child's latest update, and the receipts that make a resent one count once."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from spanwise.federation.task_store import TaskState
from spanwise.federation.update import Receipt, Update
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection, upsert
from spanwise.node.store.prepared import Prepared
from spanwise.node.store.schema import metadata

slots = sa.Table(
    "slots",
    metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("child", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("header", sa.Text, nullable=False),
    sa.Column("base_hash", sa.Text, nullable=False),
    sa.Column("base_position", sa.BigInteger, nullable=False),
    sa.Column("size_bytes", sa.BigInteger, nullable=False),  # as it travelled
    sa.Column("norm", sa.Double, nullable=False),
    sa.Column("peak_norm", sa.Double, nullable=False),
    sa.Column("arrived", sa.Double, nullable=False),
    sa.Column("fresh_since", sa.Double),  # null once merged
)

receipts = sa.Table(
    "receipts",
    metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("child", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("merge", sa.BigInteger, nullable=False),
    sa.Index("receipts_age", "task", "merge"),
)

participations = sa.Table(
    "interests",
    metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("child", sa.Text, primary_key=True),
    sa.Column("idle", sa.Boolean, nullable=False),
    sa.Column("bases", sa.Text, nullable=False),  # hashes, with spaces between
    sa.Column("allowance_bytes", sa.Double),  # null while nothing is known to limit its link
)

uploads = sa.Table(
    "uploads",
    metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("child", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
)

_OF_TASK = slots.c.task == sa.bindparam("of")
_ALL = Prepared(sa.select(slots).where(_OF_TASK).order_by(slots.c.child))
_ONE = Prepared(sa.select(slots).where(_OF_TASK, slots.c.child == sa.bindparam("by")))
_FRESH = Prepared(
    sa.select(slots.c.child, slots.c.base_hash, slots.c.fresh_since).where(
        _OF_TASK, slots.c.fresh_since.is_not(None)
    )
)
_SPEND = Prepared(
    slots.update().where(_OF_TASK, slots.c.fresh_since.is_not(None)).values(fresh_since=None)
)
_COUNT = Prepared(sa.select(sa.func.count()).where(_OF_TASK))
_CHILDREN = Prepared(sa.select(slots.c.child).where(_OF_TASK))
_BASES = Prepared(sa.select(slots.c.base_hash).where(_OF_TASK))

_RECEIPT_IS = (
    (receipts.c.task == sa.bindparam("of"))
    & (receipts.c.child == sa.bindparam("by"))
    & (receipts.c.id == sa.bindparam("update"))
)
_RECEIPT = Prepared(
    sa.select(receipts.c.id, receipts.c.sequence, receipts.c.outcome).where(_RECEIPT_IS)
)
_SETTLE = Prepared(receipts.update().where(_RECEIPT_IS))
_EXPIRE = Prepared(
    receipts.delete().where(
        receipts.c.task == sa.bindparam("of"),
        receipts.c.merge < sa.bindparam("before"),
        receipts.c.outcome != "waiting",
    )
)


@dataclass(frozen=True)
class Arrival:
    """An update that has been checked and decoded, and is ready for its slot."""

    id: str
    update: Update
    vector: np.ndarray
    size_bytes: int
    draft: Path | None = None
    """A file that ends with `vector`, and can be kept as its blob."""


def blob(task: str, child: str) -> str:
    return f"slot/{task}/{child}"


def every(db: Connection, task: str) -> list[sa.Row]:
    """Return the task's slots, sorted by child so that sums are reproducible."""
    return list(_ALL.rows(db, {"of": task}))


def fresh(db: Connection, task: str) -> list[sa.Row]:
    return list(_FRESH.rows(db, {"of": task}))


def count(db: Connection, task: str) -> int:
    return _COUNT.scalar(db, {"of": task}) or 0


def children(db: Connection, task: str) -> set[str]:
    return set(_CHILDREN.scalars(db, {"of": task}))


def find(db: Connection, task: str, child: str) -> sa.Row | None:
    return _ONE.first(db, {"of": task, "by": child})


def bases(db: Connection, task: str) -> set[str]:
    return set(_BASES.scalars(db, {"of": task}))


def receipt(db: Connection, task: str, child: str, update_id: str) -> Receipt | None:
    row = _RECEIPT.first(db, {"of": task, "by": child, "update": update_id})
    return Receipt(**row._asdict()) if row else None


def receipt_of(slot: sa.Row) -> Receipt:
    waiting = slot.fresh_since is not None
    return Receipt(id=slot.id, sequence=slot.sequence, outcome="waiting" if waiting else "merged")


def issue(db: Connection, state: TaskState, child: str, issued: Receipt) -> Receipt:
    key = {"task": state.name, "child": child, "merge": state.progress.merges}
    upsert(db, receipts, key | issued.model_dump())
    return issued


def fill(
    db: Connection,
    state: TaskState,
    child: str,
    previous: sa.Row | None,
    arrival: Arrival,
    sequence: int,
    base_position: int,
    now: float,
) -> None:
    update, vector = arrival.update, arrival.vector
    norm = state.layout.checked_norm(vector)
    peak = previous.peak_norm if previous else 0.0
    if norm and not peak:
        # A site that joins a model which fits it already must not make every other look too long.
        peak = state.progress.typical_norm
    # Replacing a waiting update must not put the deadline off.
    waiting = previous is not None and previous.fresh_since is not None
    if previous and waiting:
        _settle(db, state, [previous], "superseded")
    row = {
        "task": state.name,
        "child": child,
        "id": arrival.id,
        "sequence": sequence,
        "size_bytes": arrival.size_bytes,
        "header": update.model_dump_json(exclude_defaults=True),
        "base_hash": update.base.hash,
        "base_position": base_position,
        "norm": norm,
        "peak_norm": max(norm, peak),
        "arrived": now,
        "fresh_since": previous.fresh_since if previous and waiting else now,
    }
    upsert(db, slots, row)
    blobs.put(db, blob(state.name, child), vector, arrival.draft)


def mark_merged(db: Connection, state: TaskState, rows: list[sa.Row]) -> None:
    _settle(db, state, [row for row in rows if row.fresh_since is not None], "merged")
    _SPEND.run(db, {"of": state.name})
    before = state.progress.merges - state.task.keep_versions
    _EXPIRE.run(db, {"of": state.name, "before": before})


def clear(db: Connection, state: TaskState, child: str | None = None) -> None:
    """Empty one child's slot, or all of them."""
    rows = [row for row in every(db, state.name) if child in (None, row.child)]
    _settle(db, state, [row for row in rows if row.fresh_since is not None], "superseded")
    for row in rows:
        blobs.delete(db, blob(state.name, row.child))
        db.execute(slots.delete().where(slots.c.task == state.name, slots.c.child == row.child))


def _settle(db: Connection, state: TaskState, rows: list[sa.Row], outcome: str) -> None:
    change = {"of": state.name, "outcome": outcome, "merge": state.progress.merges}
    _SETTLE.run_each(db, [change | {"by": row.child, "update": row.id} for row in rows])
