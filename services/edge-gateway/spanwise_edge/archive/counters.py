"""The archive's counters, and the latest rejected messages with the reason for each."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import sqlalchemy as sa

from spanwise.node.store.database import Connection
from spanwise_edge.archive.tables import counters, rejects

KEPT = 1000
_HEAD_BYTES = 4096
_TEXT_CHARACTERS = 500

# Plain SQL, since SQLAlchemy compiles an upsert afresh on every call.
_ADD = (
    f"INSERT INTO {counters.name} (name, value) VALUES (?, ?) "
    "ON CONFLICT (name) DO UPDATE SET value = value + excluded.value"
)
_GET = sa.select(counters.c.value).where(counters.c.name == sa.bindparam("name"))


@dataclass(frozen=True)
class Reject:
    """A message that could not be decoded, in whole or in part."""

    received: float
    topic: str
    reason: str
    size: int
    head: bytes
    """The start of the payload."""

    @classmethod
    def of(cls, topic: str, payload: bytes, reason: str, now: float) -> Self:
        topic, reason = topic[:_TEXT_CHARACTERS], reason[:_TEXT_CHARACTERS]
        return cls(now, topic, reason, len(payload), payload[:_HEAD_BYTES])


def add(db: Connection, changes: Mapping[str, int]) -> None:
    if rows := [(name, change) for name, change in changes.items() if change]:
        db.exec_driver_sql(_ADD, rows)


def get(db: Connection, name: str) -> int:
    return db.scalar(_GET, {"name": name}) or 0


def add_rejects(db: Connection, new: Sequence[Reject]) -> None:
    if new:
        ids = db.scalars(rejects.insert().returning(rejects.c.id), list(map(asdict, new))).all()
        db.execute(rejects.delete().where(rejects.c.id <= max(ids) - KEPT))
        add(db, {"rejected": len(new)})


def latest_rejects(db: Connection) -> list[Reject]:
    """Return the rejected messages that are kept, newest first."""
    return [Reject(*row[1:]) for row in db.execute(rejects.select().order_by(rejects.c.id.desc()))]
