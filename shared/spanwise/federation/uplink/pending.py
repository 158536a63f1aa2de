"""A gateway's updates of a secure task. They wait here, and never enter the outbox."""

import hmac
import secrets

import numpy as np
from pydantic import BaseModel, Field

from spanwise.federation.secure import ring
from spanwise.federation.secure.messages import Entry
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import Update
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection

_PUBLIC = {"base", "weight", "rounds", "steps", "quality", "structures", "sums"}
"""What weighs an update. Its loss is withheld."""


class Attempt(BaseModel):
    """One try at getting an update into a sum. No secret outlives its cohort."""

    entry: Entry
    secret: str
    answered: dict[str, str] = {}
    """For each phase, a hash of the roster that was answered. No other will be."""


class PendingUpdates(BaseModel):
    """A gateway's newest update of a secure task, and its attempt to get one into a sum."""

    stamp_key: str = Field(default_factory=lambda: secrets.token_hex(32))
    offered: int = 0
    """Updates so far, by the aggregator's count, which a restore from backup does not lower."""
    newest: Entry | None = None
    """An update that has not yet been offered."""
    is_news: bool = False
    attempt: Attempt | None = None
    vector: str = ""
    """The blob that holds the attempt's update."""


def load(db: Connection, task: str) -> PendingUpdates:
    return PendingUpdates.model_validate_json(stored.get(db, f"secure/offering/{task}", "{}"))


def save(db: Connection, task: str, pending: PendingUpdates) -> None:
    stored.put(db, f"secure/offering/{task}", pending.model_dump_json())


def has_news(db: Connection, state: TaskState) -> bool:
    return bool(state.task.secure.scheme) and load(db, state.name).is_news


def put(db: Connection, state: TaskState, update: Update, vector: np.ndarray) -> None:
    """Queue an update in place of any that has not been offered."""
    layout = update.layout(state.layout)
    norm, pending = layout.checked_norm(vector), load(db, state.name)
    parts, key = [vector[span] for span in ring.spans(layout)], pending.stamp_key.encode()
    if pending.newest:
        blobs.delete(db, blob(state.name, pending.newest))
    pending.is_news = True
    pending.newest = Entry(
        ticket=secrets.token_hex(16),
        keys=b"",
        update=Update(
            **update.model_dump(include=_PUBLIC | ({"sequence"} if update.sums else set()))
        ),
        norm=ring.coarse(norm, 4) if norm else 0.0,
        peaks=[ring.peak(part) for part in parts],
        stamps=[hmac.digest(key, part.tobytes(), "sha256")[:16].hex() for part in parts[1:]],
    )
    blobs.put(db, blob(state.name, pending.newest), vector)
    save(db, state.name, pending)


def blob(task: str, entry: Entry) -> str:
    return f"secure/update/{task}/{entry.ticket}"
