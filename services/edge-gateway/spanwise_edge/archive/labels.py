"""Stores labels, which may come before or long after their data."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from spanwise.errors import NotFound
from spanwise.node.store.database import Connection
from spanwise.signals.values import Label
from spanwise_edge.archive import counters
from spanwise_edge.archive.chunks import Chunk
from spanwise_edge.archive.tables import labels

CHANGES = "label_changes"
"""The counter of every label added or withdrawn, for any task, and of every range pinned."""

_IN_FORCE = ~labels.c.withdrawn
_RANGES = (
    "SELECT task, start, end FROM labels INDEXED BY labels_by_end "
    "WHERE end > ? AND start <= ? AND structure = ? AND NOT withdrawn"
)
_FRAMES = (
    "SELECT task FROM labels WHERE frame IN (SELECT value FROM json_each(?)) AND NOT withdrawn"
)


@dataclass(frozen=True)
class StoredLabel:
    id: int
    structure: str
    label: Label


def add(db: Connection, structure: str, label: Label, replace: bool = True) -> int:
    """Store a label and return its id. Unless `replace`, an older one on its subject stays."""
    subject = label.frame or f"{label.start!r} {label.end!r}"
    key = {"task": label.task, "structure": structure, "subject": subject}
    if old := db.execute(labels.select().filter_by(**key)).first():
        same = (old.label, old.group) == (label.label, label.group) and not old.withdrawn
        if same or not replace:
            return old.id
        db.execute(labels.delete().filter_by(id=old.id))
    _revise(db, [label.task], CHANGES)
    return db.execute(labels.insert(), key | dict(label)).lastrowid


def withdraw(db: Connection, label_id: int) -> None:
    change = labels.update().where(labels.c.id == label_id, _IN_FORCE).values(withdrawn=True)
    task = db.scalar(change.returning(labels.c.task))
    if task is None:
        raise NotFound(f"there is no label {label_id}")
    _revise(db, [task], CHANGES)


def listed(db: Connection, **where: str) -> list[StoredLabel]:
    rows = db.execute(labels.select().where(_IN_FORCE).filter_by(**where).order_by(labels.c.id))
    return [
        StoredLabel(
            row["id"],
            row["structure"],
            Label.model_validate({field: row[field] for field in Label.model_fields}),
        )
        for row in rows.mappings()
    ]


def subjects(db: Connection) -> Sequence[Any]:
    """Return the structure, start, end and frame of every label, in order of start."""
    c = labels.c
    query = sa.select(c.structure, c.start, c.end, c.frame).where(_IN_FORCE)
    return db.execute(query.order_by(c.start)).all()


def count(db: Connection) -> int:
    return db.scalar(sa.select(sa.func.count()).select_from(labels).where(_IN_FORCE)) or 0


def revision(db: Connection, task: str) -> int:
    return counters.get(db, f"revision/{task}")


def note_data(db: Connection, chunks: Sequence[Chunk]) -> None:
    """Revise each task that has a label on these new blocks or frames."""
    tasks: set[str] = set()
    for structure in {chunk.key.structure for chunk in chunks}:
        own = [chunk for chunk in chunks if chunk.key.structure == structure]
        bounds = min(chunk.start for chunk in own), max(chunk.end for chunk in own)
        for task, start, end in db.exec_driver_sql(_RANGES, (*bounds, structure)):
            if task not in tasks and any(covers(start, end, c.start, c.end) for c in own):
                tasks.add(task)
    if hashes := [chunk.digest for chunk in chunks if chunk.key.kind == "image"]:
        tasks.update(db.exec_driver_sql(_FRAMES, (json.dumps(hashes),)).scalars())
    _revise(db, tasks)


def covers(start: float, end: float, data_start: float, data_end: float) -> bool:
    """Whether a label's range holds any of a span of data, which may be an instant."""
    return data_start < end and (data_end > start or data_start >= start)


def revise_all(db: Connection) -> None:
    _revise(db, db.scalars(sa.select(labels.c.task).distinct()).all())


def _revise(db: Connection, tasks: Iterable[str], *also: str) -> None:
    counters.add(db, dict.fromkeys([*(f"revision/{task}" for task in tasks), *also], 1))
