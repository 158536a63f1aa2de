"""Takes a task's updates and first model to the parent, resuming at the byte."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from spanwise.errors import BadInput, Conflict, Forbidden, NotFound, Restart, Retrain, TooLarge
from spanwise.federation.layout import digest
from spanwise.federation.sync import EnclosedUpdate, Offer
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.compression import Compression
from spanwise.federation.tasks.task import may_compress, may_sparsify
from spanwise.federation.update import Receipt, Update
from spanwise.federation.uplink.outbox import Outbox
from spanwise.federation.uplink.pace import Pace
from spanwise.federation.uplink.parent import BudgetSpent, Parent
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection, Database

log = logging.getLogger(__name__)


class Sender:
    """Sends one task's updates, for the length of one exchange.

    `box` is the outbox as it was last read. That only says whether there is work: each change
    reads it again, in its own transaction.
    """

    def __init__(
        self, database: Database, parent: Parent, pace: Pace, task: TaskState, box: Outbox
    ) -> None:
        self._database = database
        self._parent = parent
        self._pace = pace
        self._task = task
        self._box = box
        self.enclosed: EnclosedUpdate | None = None
        """An update that `send` has sealed, and left for the next sync call to carry."""

    def observe(self, slot: Receipt | None) -> None:
        """Learn from the parent's view of the slot, which settles any reply that was lost."""
        box = self._box
        is_ahead = slot and slot.sequence > box.state.sequence
        if (
            (slot and box.state.sealed)
            or is_ahead
            or box.was_sealed(slot)
            or box.is_forgotten(slot)
            or box.is_recounted(slot)
        ):
            self._after(lambda box: box.observe(slot))

    def is_answered_by(self, offer: Offer) -> bool:
        """Return whether the enclosed update is merged, and the offer encloses the new version."""
        slot, parts = offer.slot, {part for route in offer.routes.values() for part in route}
        if not (self.enclosed and slot and parts):
            return False
        return (slot.id, slot.outcome) == (self.enclosed.id, "merged") and parts <= {
            *offer.enclosed
        }

    def acknowledge(self, db: Connection, receipt: Receipt) -> None:
        """Note a receipt within the caller's transaction, which must save the pace."""
        self._change(db, lambda box: box.acknowledge(receipt))

    def send(self, allowance_bytes: float | None, enclose_bytes: int = 0) -> bool:
        """Send what is due, unless it fits `enclose_bytes`. Return whether anything was due."""
        more, was_due = True, False
        with suppress(BudgetSpent):
            while more:
                box = self._box
                if not box.unsent or not self._pace.may_send(self._task.name, box.is_urgent):
                    break
                compression, was_due = self._compression(box.unsent[-1], allowance_bytes), True
                # With no remainder to lose or count twice, a power cut may undo the sealing.
                durable = compression.codec != "none" or box.has_remainder
                with self._pace.budgeted():
                    more = self._send_next(compression, durable, enclose_bytes)
        return was_due

    def _send_next(self, compression: Compression, durable: bool, enclose_bytes: int) -> bool:
        """Send one update, and return whether there is more to send at once."""
        name = self._task.name
        with self._database.write(durable) as db:
            box = Outbox(db, self._task)
            resuming, newer = box.state.sealed is not None, box.state.waiting
            if not box.unsent:
                return False
            payload = box.payload() if resuming else box.seal(compression)
        update_id = box.state.sealed_id
        if not resuming and len(payload) <= enclose_bytes:
            self.enclosed = EnclosedUpdate(name, update_id, payload)
            return False
        offset = self._parent.uploaded(name, update_id) if resuming else 0
        if resuming and newer and offset == 0:
            # One that is part sent is finished first, or a slow link would never deliver any.
            return self._after(Outbox.abandon)
        try:
            receipt = self._parent.upload(name, update_id, payload, offset)
        except Restart:
            raise
        except (BadInput, Forbidden, Retrain, TooLarge) as refusal:
            log.warning("an update of %s was refused: %s", name, refusal)
            cause = None if isinstance(refusal, Retrain) else str(refusal)[:300]
            return self._after(partial(Outbox.abandon, refusal=cause))
        except (Conflict, NotFound):  # the task has just been stopped or lost, and may come back
            return False
        self._after(lambda box: box.acknowledge(receipt))
        return resuming and newer is not None

    def _compression(self, update: Update, allowance_bytes: float | None) -> Compression:
        task, from_region = self._task.task, update.is_from_region
        if not may_compress(task, from_region):
            return Compression(codec="none")
        dense = not may_sparsify(task, from_region)
        return task.compression.within(allowance_bytes, self._task.layout.trained, dense)

    def _after(self, change: Callable[[Outbox], None]) -> bool:
        """Change the outbox, and return whether anything is left unsent.

        The commit does not wait for the disk, since the parent would say the same again.
        """
        with self._database.write(durable=False) as db:
            if self._change(db, change):
                self._pace.save(db)
        return bool(self._box.unsent)

    def _change(self, db: Connection, change: Callable[[Outbox], None]) -> bool:
        """Change the outbox, and return whether that delivered an update, which the pace counts."""
        box = self._box = Outbox(db, self._task)
        sealed, acknowledged = box.state.sealed, box.state.acknowledged
        change(box)
        if sealed is None or box.state.acknowledged == acknowledged:
            return False
        self._pace.traffic.up += box.state.sealed_bytes
        if sealed.rounds:  # statistics alone do not use up a turn
            self._pace.sent(self._task.name, box.state.sealed_bytes)
        return True


def seed_blob(task: str) -> str:
    return f"seed/{task}"


def first_model_is_waiting(db: Connection, state: TaskState) -> bool:
    return state.progress.head is None and blobs.size(db, seed_blob(state.name)) > 0


def send_first_model(database: Database, parent: Parent, state: TaskState, offer: Offer) -> None:
    if state.progress.head:
        return
    with database.read() as db:
        first_model = blobs.read(db, seed_blob(state.name))
    if not first_model:
        return
    if offer.standing.head is None:
        model_id = digest(first_model)
        try:
            parent.seed(state.name, model_id, first_model, parent.uploaded(state.name, model_id))
        except Restart:
            raise
        except (BadInput, Conflict, Forbidden, TooLarge) as refusal:
            log.info("the first model of %s was not taken: %s", state.name, refusal)
    with database.write() as db:
        blobs.delete(db, seed_blob(state.name))
