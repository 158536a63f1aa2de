"""Keeps a child's tasks, and their heads, in step with its parent's."""

from collections.abc import Callable

from spanwise.federation import deletion, task_store, versions
from spanwise.federation.sync import Answer, Call, Offer
from spanwise.federation.task_store import Definition, TaskProgress, TaskState
from spanwise.federation.tasks.classifier import gained_classes
from spanwise.federation.update import Base
from spanwise.federation.uplink.outbox import Outbox
from spanwise.node.store.database import Connection, Database

Adopted = Callable[[Connection, TaskState, Base | None], None]


def define(database: Database, name: str, offer: Offer) -> TaskState:
    if offer.definition is None:
        with database.read() as db:
            return task_store.get(db, name)
    with database.write() as db:
        known = _known(db, name)
        if known and known.progress.head:
            if _is_another(known.definition, offer.definition):
                deletion.erase(db, name)
                known = _known(db, name)
            elif offer.definition.shapes is None:  # a restored parent awaits its first model
                return known
        state = TaskState(offer.definition, known.progress if known else TaskProgress())
        task_store.define(db, state)
        task_store.advance_revision(db)
    return state


def erase_deleted(database: Database, unoffered: set[str]) -> None:
    for name in unoffered:
        with database.write() as db:
            if deletion.is_deleted(db, name):
                deletion.erase(db, name)


def _known(db: Connection, task: str) -> TaskState | None:
    return next((state for state in task_store.every(db) if state.name == task), None)


def _is_another(ours: Definition, theirs: Definition) -> bool:
    """Return whether the parent's task is another of the same name, made after it lost ours."""
    if gained_classes(ours.task.model, theirs.task.model) and ours.fixed_hash == theirs.fixed_hash:
        return False
    is_reshaped = (ours.shapes, ours.fixed_hash) != (theirs.shapes, theirs.fixed_hash)
    return ours.task.model != theirs.task.model or (theirs.shapes is not None and is_reshaped)


def closed(call: Call, answer: Answer) -> set[str]:
    """Return the tasks of which the parent can take no update now."""
    return (call.holdings.keys() - answer.offers.keys()) | {
        name
        for name, offer in answer.offers.items()
        if offer.standing.finished
        or (offer.standing.head is None and name in call.holdings and call.holdings[name].models)
    }


def adopt(db: Connection, state: TaskState, offer: Offer, adopted: Adopted) -> None:
    """Take the heads of an offer whose versions are stored."""
    progress, heads = state.progress, offer.standing
    before, moved = progress.head, heads.head != progress.anchor
    box = Outbox(db, state)
    if box.answered(offer.slot):
        box.settle()
    if offer.invited and not progress.invited and state.task.model.is_solved:
        box.reopen()
    for name, value in news(progress, offer).items():
        setattr(progress, name, value)
    if moved and heads.head:
        progress.head, progress.rounds = heads.head, heads.rounds
        progress.position += 1
        if before and before.epoch != heads.head.epoch:
            box.clear()
    for version in heads.versions():
        is_new_head = moved and version == heads.head
        if is_new_head or not versions.find(db, state.name, version.publisher, version.number):
            versions.add(db, state, version, {})
    if moved:
        adopted(db, state, before)
    task_store.save(db, state)
    task_store.advance_revision(db)


def is_rolled_back(state: TaskState, offer: Offer) -> bool:
    ours, theirs = state.progress.anchor, offer.standing.head
    return bool(ours and theirs and ours.epoch != theirs.epoch)


def news(progress: TaskProgress, offer: Offer) -> dict[str, object]:
    """Return the fields of `progress` that the offer changes."""
    heads = offer.standing
    told = {
        "anchor": heads.head,
        "candidate": heads.candidate,
        "stable": heads.stable,
        "orders": heads.orders,
        "urgent": heads.urgent,
        "finished": heads.finished,
        "invited": offer.invited,
    }
    return {name: value for name, value in told.items() if getattr(progress, name) != value}
