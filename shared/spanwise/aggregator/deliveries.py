"""Uploads whose last byte has come, on their way into the slots."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from spanwise.access import accounts
from spanwise.access.accounts import Account
from spanwise.aggregator import intake, uploads
from spanwise.aggregator.visit import has_returned
from spanwise.errors import (
    BadInput,
    Conflict,
    Forbidden,
    NotFound,
    Restart,
    SpanwiseError,
)
from spanwise.federation import tasks
from spanwise.federation.layout import digest
from spanwise.federation.parcel import Bytes
from spanwise.federation.tasks import TaskState
from spanwise.federation.update import Receipt
from spanwise.store.database import Clock, Database


class Delivery(NamedTuple):
    child: Account
    task: str
    payload: Bytes
    update_id: str = ""
    offset: int = 0


def store(
    database: Database, deliveries: Sequence[Delivery], clock: Clock
) -> list[Receipt | SpanwiseError]:
    """In one commit, so that a crowd waits for the disk once. A refusal affects no other."""
    answers: dict[int, Receipt | SpanwiseError] = {}
    arrivals = {}
    for index, delivery in enumerate(deliveries):
        try:
            state, payload, actual_id = whole(database, delivery)
            arrivals[index] = intake.unpack(delivery.child, actual_id, payload, state.layout)
        except SpanwiseError as refusal:
            answers[index] = refusal
    if arrivals:
        with database.write() as db:
            names = sorted({deliveries[index].task for index in arrivals})
            states, now = {}, clock()
            for name in names:
                with suppress(NotFound):  # deleted just now, which the loop below reports
                    states[name] = tasks.lock(db, name)
            for index, arrival in arrivals.items():
                child, task = deliveries[index][:2]
                try:
                    state = states.get(task) or tasks.lock(db, task)
                    answers[index] = intake.store(db, state, child.name, arrival, now)
                except (BadInput, Conflict, Forbidden, NotFound) as refusal:
                    answers[index] = refusal  # which comes before anything is written
                uploads.discard(db, task, child.name)
            senders = [deliveries[index].child for index in arrivals]
            for name in sorted({child.name for child in senders if has_returned(child, now)}):
                accounts.mark_seen(db, name, now)
    return [answers[index] for index in range(len(deliveries))]


def whole(database: Database, delivery: Delivery) -> tuple[TaskState, Bytes, str]:
    """The task, all of the upload's bytes, and their SHA-256."""
    child, task, payload, update_id, offset = delivery
    with database.read() as db:
        state = tasks.get(db, task)
        if offset:
            payload = uploads.read(db, task, child.name, update_id, offset) + payload
    actual_id = digest(payload)
    if update_id and update_id != actual_id:
        with database.write() as db:
            uploads.discard(db, task, child.name)
        raise Restart("the upload does not match its SHA-256: send it again from the start")
    return state, payload, actual_id
