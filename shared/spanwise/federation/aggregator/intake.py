"""From an upload's bytes to a slot: partial uploads, the checks on an update, and its storage."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from spanwise.errors import BadInput, Conflict, Forbidden, NotFound, Restart, Retrain, SpanwiseError
from spanwise.federation import payload, sums, task_store, versions
from spanwise.federation.aggregator import quarantine, slots, summing
from spanwise.federation.aggregator.slots import Arrival, uploads
from spanwise.federation.aggregator.sync_request import has_returned
from spanwise.federation.layout import Layout, digest
from spanwise.federation.model_file import ModelFile
from spanwise.federation.payload import Bytes, decode, read_header, views
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import MOST_PARTS, Receipt, Update
from spanwise.node.access import accounts
from spanwise.node.access.accounts import Account
from spanwise.node.store import blobs
from spanwise.node.store.database import Clock, Connection, Database, upsert
from spanwise.node.store.prepared import Prepared

MAX_BYTES = 1 << 30
"""The largest first model."""
_IS = (uploads.c.task == sa.bindparam("of")) & (uploads.c.child == sa.bindparam("by"))
_ID = Prepared(sa.select(uploads.c.id).where(_IS))
_DELETE = Prepared(uploads.delete().where(_IS))


class Delivery(NamedTuple):
    """A child's upload. With an `update_id` it can resume, and `payload` starts at `offset`."""

    child: Account
    task: str
    payload: Bytes = b""
    update_id: str = ""
    offset: int = 0
    draft: Path | None = None
    """A draft of the database's `BlobFiles` that holds `payload`."""


def upload_size(db: Connection, task: str, child: str, update_id: str) -> int:
    held = _ID.scalar(db, {"of": task, "by": child})
    return blobs.size(db, _blob(task, child)) if held == update_id else 0


def extend_upload(
    db: Connection, task: str, child: str, update_id: str, offset: int, data: bytes
) -> None:
    if offset == 0:
        discard_upload(db, task, child)
        upsert(db, uploads, {"task": task, "child": child, "id": update_id})
    # A cut request may save its last bytes after its successor has asked for the offset.
    held = _at_least(db, task, child, update_id, offset)
    blobs.append(db, _blob(task, child), held, memoryview(data)[held - offset :])


def read_upload(db: Connection, task: str, child: str, update_id: str, stop: int) -> bytes:
    _at_least(db, task, child, update_id, stop)
    return blobs.read(db, _blob(task, child), 0, stop)


def discard_upload(db: Connection, task: str, child: str) -> None:
    if _DELETE.run(db, {"of": task, "by": child}):
        blobs.delete(db, _blob(task, child))


def discard_uploads(db: Connection, task: str) -> None:
    for child in db.scalars(sa.select(uploads.c.child).where(uploads.c.task == task)).all():
        discard_upload(db, task, child)


def _at_least(db: Connection, task: str, child: str, update_id: str, offset: int) -> int:
    held = upload_size(db, task, child, update_id)
    if held < offset:
        raise Restart(f"this upload holds {held} bytes, not {offset}: resume from there")
    return held


def _blob(task: str, child: str) -> str:
    return f"upload/{task}/{child}"


def max_bytes(layout: Layout) -> int:
    """Return the size of the largest update, with room for float64 and the largest header."""
    return 8 * layout.size + payload.MAX_HEADER_BYTES


def largest_layout(state: TaskState, sender: Account) -> Layout:
    """Return the layout of the largest update that this child can send."""
    if not state.task.model.is_solved:
        return state.layout
    parts = MOST_PARTS if sender.role == "region" else 1
    return sums.layout(parts, *state.layout.shapes[sums.WEIGHT])


def unpack(sender: Account, update_id: str, payload: Bytes, state: TaskState) -> Arrival:
    """Check and decode an update. This needs no lock."""
    update = read_header(Update, payload)
    if sender.role != "region" and (update.is_from_region or update.shares or update.population):
        raise Forbidden("only a region's update may speak for other sites")
    if not update.shares.keys() <= update.sites.keys():
        raise BadInput("every name in `shares` must be in `sites`")
    if state.task.model.is_solved != (update.sums is not None):
        raise BadInput(f"task {state.name!r} takes {'no sums' if update.sums else 'only sums'}")
    if update.sums:
        return Arrival(update_id, update, _checked_sums(state, update, payload), len(payload))
    vector = decode(update.codec, views(payload), state.layout)
    return Arrival(update_id, update, vector, len(payload))


def _checked_sums(state: TaskState, update: Update, payload: Bytes) -> np.ndarray:
    assert update.sums is not None
    if update.sums.classes > state.layout.shapes[sums.BIAS][0]:
        raise BadInput(f"the sums are of more classes than task {state.name!r} has")
    layout = update.layout(state.layout)
    tensors = views(payload)
    if update.sums.keeps_scatter:  # it is filled in under the lock
        tensors[sums.SCATTER] = np.zeros(layout.shapes[sums.SCATTER], "f4")
    vector = layout.flatten(tensors)
    layout.checked_norm(vector)
    sums.Sums.of_vector(vector, layout).check()
    return vector


def store_update(
    db: Connection, state: TaskState, child: str, arrival: Arrival, now: float
) -> Receipt:
    """Put an update in its child's slot and return the receipt. It needs the task's lock."""
    if known := slots.receipt(db, state.name, child, arrival.id):
        return known
    if accounts.is_revoked(db, child):  # an upload can outlast the token that began it
        raise Forbidden(f"{child} has been revoked")
    quarantine.refuse(db, child)
    if state.task.secure.scheme and not arrival.update.is_from_region:
        raise Forbidden(f"task {state.name!r} is aggregated securely, and takes no plain update")
    if state.progress.finished:
        raise Conflict(f"task {state.name!r} takes no updates: {state.progress.finished}")
    update = arrival.update
    slot = slots.find(db, state.name, child)
    if slot and slot.id == arrival.id:  # resent after its receipt had expired
        return slots.receipt_of(slot)
    latest = slot.sequence if slot else -1
    sequence = latest + 1 if update.sequence is None else update.sequence
    if sequence <= latest:
        return Receipt(id=arrival.id, sequence=sequence, outcome="superseded")
    position = _base_position(db, state, update)
    if update.sums and update.sums.keeps_scatter:
        summing.keep_scatter(db, state, slot, arrival)
    receipt = Receipt(id=arrival.id, sequence=sequence, outcome="waiting")
    slots.fill(db, state, child, slot, arrival, sequence, position, now)
    return slots.issue(db, state, child, receipt)


def _base_position(db: Connection, state: TaskState, update: Update) -> int:
    base = update.base
    if base == state.head or (update.sums and base.epoch == state.head.epoch):  # sums never age
        return state.progress.position
    named = f"{base.publisher} version {base.number}"
    row = versions.find(db, state.name, base.publisher, base.number)
    if row is None or not row.stored or versions.base_of(row) != base:
        raise Retrain(f"unknown base: {named} with that hash is not held here; train on the latest")
    if base.epoch != state.head.epoch:
        raise Retrain(f"the base, {named}, precedes a rollback; train on the latest")
    staleness = state.progress.position - row.position
    limit = state.task.merge_of(regions=bool(update.sites)).max_staleness
    if limit is not None and staleness > limit:
        raise Retrain(f"the base is {staleness} versions old, and {limit} is the limit; retrain")
    return row.position


def store_deliveries(
    database: Database, deliveries: Sequence[Delivery], clock: Clock
) -> list[Receipt | SpanwiseError]:
    """Store uploads in one commit, which waits for the disk once. A refusal affects no other."""
    answers: dict[int, Receipt | SpanwiseError] = {}
    arrivals = {}
    for index, delivery in enumerate(deliveries):
        try:
            state, payload, actual_id = whole_upload(database, delivery)
            arrival = unpack(delivery.child, actual_id, payload, state)
            # A vector that is read where it lies takes up the rest of the payload.
            if delivery.draft and np.may_share_memory(arrival.vector, delivery.payload):
                arrival = replace(arrival, draft=delivery.draft)
            arrivals[index] = arrival
        except SpanwiseError as refusal:
            answers[index] = refusal
    if arrivals:
        with database.write() as db:
            names = sorted({deliveries[index].task for index in arrivals})
            states, now = {}, clock()
            for name in names:
                with suppress(NotFound):  # deleted just now, which the loop below reports
                    states[name] = task_store.lock(db, name)
            for index, arrival in arrivals.items():
                child, task = deliveries[index][:2]
                try:
                    state = states.get(task) or task_store.lock(db, task)
                    answers[index] = store_update(db, state, child.name, arrival, now)
                except (BadInput, Conflict, Forbidden, NotFound) as refusal:
                    answers[index] = refusal  # which comes before anything is written
                discard_upload(db, task, child.name)
            senders = [deliveries[index].child for index in arrivals]
            for name in sorted({child.name for child in senders if has_returned(child, now)}):
                accounts.mark_seen(db, name, now)
    return [answers[index] for index in range(len(deliveries))]


def whole_upload(database: Database, delivery: Delivery) -> tuple[TaskState, Bytes, str]:
    """Return the task, all of the upload's bytes, and their SHA-256."""
    child, task, payload, update_id, offset, _ = delivery
    with database.read() as db:
        state = task_store.get(db, task)
        if offset:
            payload = read_upload(db, task, child.name, update_id, offset) + payload
    actual_id = digest(payload)
    if update_id and update_id != actual_id:
        with database.write() as db:
            discard_upload(db, task, child.name)
        raise Restart("the upload does not match its SHA-256: send it again from the start")
    return state, payload, actual_id


def refuse_second_first_model(state: TaskState) -> None:
    if state.progress.head:
        raise Conflict(f"task {state.name!r} already has its first model")


def check_first_model(state: TaskState, first: ModelFile) -> tuple[Layout, np.ndarray]:
    """Refuse a first model that the task cannot take, or return its layout and its vector."""
    layout, weights = first.shared()
    if not layout.trained:
        raise BadInput("the model has no float tensors to train")
    layout.checked_norm(weights)
    refuse_second_first_model(state)
    if first.description.model != state.task.model and state.task.model.trained_by_gateways:
        raise BadInput("the file's model settings differ from the task's")
    if state.task.model.is_solved and layout.shapes.keys() != {sums.WEIGHT, sums.BIAS}:
        raise BadInput(f"a solved model shares only {sums.WEIGHT} and {sums.BIAS}")
    return layout, weights
