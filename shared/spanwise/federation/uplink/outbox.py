"""A task's updates on their way to the parent.

An update waits as a plain vector, where a newer one can replace it. It is sealed (compressed, to
bytes that no retry changes) only when the link is there to say how hard.

What a codec leaves out joins the next update (error feedback), whatever the rule. Successive
updates of a deep network are nearly orthogonal, so a change to the slot would be larger still.
"""

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel

from spanwise.federation import sums
from spanwise.federation.layout import digest
from spanwise.federation.payload import Bytes, decode, encode, pack, pack_floats
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.compression import Compression
from spanwise.federation.update import Base, Receipt, Update
from spanwise.federation.uplink import pending
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection, upsert
from spanwise.node.store.prepared import Prepared
from spanwise.node.store.schema import metadata

outboxes = sa.Table(
    "outboxes",
    metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
)

_LOAD = Prepared(sa.select(outboxes.c.state).where(outboxes.c.task == sa.bindparam("task")))
_MUCH_GROWTH = 1.1
"""Until the examples have grown by this factor, the parent keeps the scatter that it has."""
_LARGE_SCATTER = 100_000
"""A scatter of fewer values costs too little to be worth leaving out."""


class _State(BaseModel):
    sequence: int = 0
    waiting: Update | None = None
    sealed: Update | None = None
    sealed_id: str = ""
    sealed_bytes: int = 0
    acknowledged: str | None = None
    """The id of the last update that the parent took."""
    unmerged: bool = False
    """The parent has not yet answered the last update with a version."""
    lost: bool = False
    """The parent took the last update, and no longer has it: another is needed."""
    refusal: str | None = None
    """Why the parent would not take the last update, if training again is no cure."""
    remainder: int | None = None
    """The sequence of the last update taken, if its codec left something out."""
    remainder_base: Base | None = None
    inherited: int | None = None
    """The remainder that went into that update. It goes into any other from the same base, which
    takes that update's place."""
    counted: int = 0
    """Under secure aggregation, the sequence of the sums that the parent's total holds."""
    recounts: int = 0
    """Rises whenever `counted` changes, or this node is invited back."""
    examples: float = 0
    """The examples behind the last sums that the parent took."""
    scatter_examples: float = 0
    """Those behind the last scatter that it took."""


class Outbox:
    """One task's unsent updates, for the length of one transaction."""

    def __init__(self, db: Connection, task: TaskState) -> None:
        self._db = db
        self._task = task
        self._key = {"task": task.name}
        self._prefix = f"outbox/{task.name}"
        stored = _LOAD.scalar(db, self._key)
        self.state = _State.model_validate_json(stored) if stored else _State()

    @property
    def unsent(self) -> list[Update]:
        return [update for update in (self.state.sealed, self.state.waiting) if update]

    @property
    def is_urgent(self) -> bool:
        return any(update.sums and update.sums.urgent for update in self.unsent)

    @property
    def must_resend(self) -> bool:
        """Whether the parent has lost this node's sums, and would take them again."""
        return self.state.lost and not self.state.refusal and self._task.progress.invited

    @property
    def has_remainder(self) -> bool:
        return (self.state.remainder, self.state.inherited) != (None, None)

    def put(self, update: Update, vector: np.ndarray) -> None:
        """Queue an update in place of any that is still waiting."""
        if (
            self._task.task.secure.scheme and not update.is_from_region
        ):  # a region's is a sum already
            pending.put(self._db, self._task, update, vector)
            return
        update.layout(self._task.layout).checked_norm(vector)
        if update.sums and self.is_urgent:  # these hold whatever the ones before them held
            update = update.model_copy(
                update={"sums": update.sums.model_copy(update={"urgent": True})}
            )
        self._drop(self.state.waiting)
        self.state.sequence += 1
        self.state.waiting = update.model_copy(update={"sequence": self.state.sequence})
        self.state.unmerged, self.state.lost = True, False
        blobs.put(self._db, self._blob(self.state.sequence, "vector"), vector)
        self._save()

    def seal(self, compression: Compression) -> Bytes:
        """Turn the waiting update into the sealed one."""
        update = self.state.waiting
        assert update is not None
        if update.sums and self._has_grown_little(update):
            header = update.sums.model_copy(update={"keeps_scatter": True})
            update = update.model_copy(update={"sums": header})
        self._drop(self.state.sealed)
        vector = blobs.floats(self._db, self._blob(update.sequence, "vector"))
        if compression.codec == "none" and self._owed(update) is None:
            payload = self._plain_payload(update, vector)
        else:
            update, payload = self._compress(update, vector.copy(), compression)
        self.state.waiting, self.state.sealed, self.state.sealed_id = None, update, digest(payload)
        self.state.sealed_bytes = len(payload)
        self._save()
        return payload

    def payload(self) -> Bytes:
        update = self.state.sealed
        assert update is not None
        if payload := blobs.read(self._db, self._blob(update.sequence, "payload")):
            return payload
        vector = blobs.floats(self._db, self._blob(update.sequence, "vector"))
        return self._plain_payload(update, vector)

    def acknowledge(self, receipt: Receipt) -> None:
        """Note that the parent has the sealed update.

        Only now does the remainder move on, so a lost update is not half counted.
        """
        state, sealed = self.state, self.state.sealed
        if sealed is None or receipt.id != state.sealed_id:
            return
        inherited = self._owed(sealed)
        self._drop_remainders(but=inherited)
        state.inherited, state.remainder_base = inherited, sealed.base
        state.remainder = None if sealed.codec == "none" else sealed.sequence
        state.acknowledged, state.refusal = receipt.id, None
        if sealed.sums:
            state.examples = sealed.weight
            if not sealed.sums.keeps_scatter:
                state.scatter_examples = sealed.weight
        state.unmerged = receipt.outcome != "superseded" or state.waiting is not None
        self._drop(sealed, parts=("vector", "payload"))
        state.sealed = None
        self._save()

    def observe(self, slot: Receipt | None) -> None:
        """Learn from the parent's view of the slot, which settles any reply that was lost."""
        if self.is_recounted(slot):
            self.state.counted = slot.sequence if slot else 0
            self.state.recounts += 1
            self._save()
        if self.is_forgotten(slot):
            self.state.unmerged, self.state.lost = False, True
            self._save()
        if slot is None:
            return
        if self.was_sealed(slot):
            self.seal(Compression(codec="none"))
            if self.state.sealed_id != slot.id:  # a restore, and the parent would not take this
                self.abandon()
        self.acknowledge(slot)
        if slot.sequence > self.state.sequence:  # this node was restored from a backup
            self.state.sequence = slot.sequence
            self._save()

    def was_sealed(self, slot: Receipt | None) -> bool:
        """Return whether the parent has the waiting update: a power cut can undo a sealing."""
        waiting = self.state.waiting
        return slot is not None and waiting is not None and slot.sequence == waiting.sequence

    def is_forgotten(self, slot: Receipt | None) -> bool:
        """Return whether a restore, revocation or quarantine emptied or rewound the slot."""
        is_behind = slot is None or slot.sequence < self.state.sequence
        # Sums are needed for as long as the task runs, and an update only until it is merged.
        are_sums = self._task.task.model.is_solved and self.state.sequence and not self.state.lost
        return bool(self.state.unmerged or are_sums) and is_behind and not self.unsent

    def is_recounted(self, slot: Receipt | None) -> bool:
        task = self._task.task
        is_masked = task.model.is_solved and task.secure.scheme is not None
        return is_masked and self.state.counted != (slot.sequence if slot else 0)

    def reopen(self) -> None:
        """Note that the parent would take sums again, as after a quarantine."""
        self.state.refusal = None
        self.state.recounts += 1
        self._save()

    def answered(self, slot: Receipt | None) -> bool:
        """Return whether `slot` shows that the parent has merged all that was sent."""
        done = slot is not None and slot.id == self.state.acknowledged and slot.outcome == "merged"
        return self.state.unmerged and done and not self.unsent

    def settle(self) -> None:
        self.state.unmerged = False
        self._save()

    def abandon(self, refusal: str | None = None) -> None:
        self._drop(self.state.sealed)
        self.state.sealed, self.state.refusal = None, refusal
        self.state.unmerged = self.state.waiting is not None
        self._save()

    def clear(self) -> None:
        """Drop all that is unsent, since nothing learned before a rollback may be sent."""
        for update in self.unsent:
            self._drop(update)
        self._drop_remainders()
        self.state = _State(sequence=self.state.sequence)
        self._save()

    def _has_grown_little(self, update: Update) -> bool:
        """Return whether these sums only add a few examples, so that they need no new scatter."""
        (size,), state = update.layout(self._task.layout).shapes[sums.SCATTER], self.state
        is_little = state.examples < update.weight < _MUCH_GROWTH * state.scatter_examples
        return is_little and size >= _LARGE_SCATTER and not self.is_urgent

    def _plain_payload(self, update: Update, vector: np.ndarray) -> Bytes:
        tensors = update.layout(self._task.layout).split(vector)
        if update.sums and update.sums.keeps_scatter:
            del tensors[sums.SCATTER]
        return pack_floats(update, tensors)

    def _owed(self, update: Update) -> int | None:
        """Return the sequence of the update whose remainder this one must carry."""
        state = self.state
        return state.inherited if update.base == state.remainder_base else state.remainder

    def _compress(
        self, update: Update, wanted: np.ndarray, compression: Compression
    ) -> tuple[Update, bytes]:
        layout, sequence = self._task.layout, update.sequence
        trained = wanted[: layout.trained]
        if (owed := self._owed(update)) is not None:
            trained += blobs.floats(self._db, self._blob(owed, "remainder"))
        update = update.model_copy(update={"codec": compression.codec})
        arrays = encode(wanted, layout, compression)
        payload = pack(update, arrays)
        blobs.delete(self._db, self._blob(sequence, "vector"))
        blobs.put(self._db, self._blob(sequence, "payload"), payload)
        if compression.codec != "none":
            trained -= decode(compression.codec, arrays, layout)[: layout.trained]
            blobs.put(self._db, self._blob(sequence, "remainder"), trained)
        return update, payload

    def _blob(self, sequence: int | None, part: str) -> str:
        return f"{self._prefix}/{sequence}/{part}"

    def _drop(
        self, update: Update | None, parts: tuple[str, ...] = ("vector", "payload", "remainder")
    ) -> None:
        if update:
            for part in parts:
                blobs.delete(self._db, self._blob(update.sequence, part))

    def _drop_remainders(self, but: int | None = None) -> None:
        for sequence in {self.state.remainder, self.state.inherited} - {but, None}:
            blobs.delete(self._db, self._blob(sequence, "remainder"))

    def _save(self) -> None:
        upsert(self._db, outboxes, self._key | {"state": self.state.model_dump_json()})
