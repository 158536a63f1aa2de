"""What an operator does to tasks and versions. Every change is audited in its own transaction."""

from typing import Any

import numpy as np

from spanwise.errors import Conflict
from spanwise.federation import deletion, sums, tables, task_store, versions
from spanwise.federation.aggregator import merging, slots
from spanwise.federation.aggregator.status import resolve_version
from spanwise.federation.task_store import Definition, TaskProgress, TaskState
from spanwise.federation.tasks import defaults
from spanwise.federation.tasks.classifier import Classifier, gained_classes
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import CLOUD
from spanwise.node.access import audit
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection, insert_new
from spanwise_cloud import optimiser

_STOPPED = "stopped by an operator"
_UNLIKELY = 2.0
"""How far below the others a new class's logit starts: near enough for training to raise it."""


def create(db: Connection, task: Task, by: str) -> TaskState:
    state = TaskState(Definition(task=task), TaskProgress())
    if deletion.is_deleted(db, task.name):
        raise Conflict(f"{task.name!r} named a task that was deleted: choose another name")
    if not insert_new(db, tables.tasks, task_store.row(state)):
        raise Conflict(f"task {task.name!r} exists: update it, or choose another name")
    _changed(db, state, by, "create")
    return state


def update(db: Connection, task: Task, by: str, now: float) -> TaskState:
    state = task_store.lock(db, task.name)
    if state.progress.head:
        task = defaults.following(task, state.task.model)
    else:
        task = defaults.for_new_task(task)
    gains = state.progress.head is not None and gained_classes(state.task.model, task.model)
    for section in ("model", "method", "privacy", "secure") if state.progress.head else ():
        is_changed = getattr(task, section) != getattr(state.task, section)
        if is_changed and not (gains and section == "model"):
            but = ", but for labels added at the end" * (section == "model")
            raise Conflict(f"[{section}] is fixed once a task has a model{but}: create a new task")
    if gains:
        _gain_classes(db, state, task, now)
    state.definition = Definition(**state.definition.model_dump(exclude={"task"}), task=task)
    if state.progress.finished != _STOPPED:
        state.progress.finished = reason_to_stop(state)
    task_store.define(db, state)
    _changed(db, state, by, "update", settings=task.model_dump(mode="json", exclude_defaults=True))
    return state


def _gain_classes(db: Connection, state: TaskState, task: Task, now: float) -> None:
    """Widen the head. Sums stay as they are, but gradient training starts a new epoch."""
    method, shapes = task.method, state.layout.shapes
    if (
        sums.BIAS not in shapes
        or task.model.multimodal
        or method.scaffold
        or method.align != "none"
    ):
        raise Conflict(
            "only an image or vibration task with a shared head, and neither SCAFFOLD nor align, "
            "can gain a class: create a new task"
        )
    assert isinstance(task.model, Classifier)
    head = versions.tensors(db, state, state.head)
    widened = sums.with_classes(head, len(task.model.labels), below=_UNLIKELY)
    shapes = {name: tensor.shape for name, tensor in widened.items()}
    state.definition = Definition(**state.definition.model_dump(exclude={"shapes"}), shapes=shapes)
    if not task.model.is_solved:
        _begin_epoch(db, state, state.layout.flatten(widened), {"created": now})


def set_running(db: Connection, name: str, running: bool, by: str) -> TaskState:
    state = task_store.lock(db, name)
    state.progress.calm = 0
    if running and (reason := reason_to_stop(state)):
        raise Conflict(f"task {name!r} has {reason}: raise stop.rounds with `task update`")
    state.progress.finished = None if running else _STOPPED
    _changed(db, state, by, "resume" if running else "stop")
    return state


def delete(db: Connection, name: str, by: str, now: float) -> None:
    state = task_store.lock(db, name)
    if state.progress.head and not state.progress.finished:
        raise Conflict(f"task {name!r} is running: stop it first")
    if state.progress.head and state.task.privacy.epsilon:
        raise Conflict(f"task {name!r} holds the record of the privacy that it spent, so it stays")
    deletion.erase(db, name)
    deletion.announce(db, name, now)
    audit.record(db, by, "delete", name)


def reason_to_stop(state: TaskState) -> str | None:
    stop, progress = state.task.stop, state.progress
    if stop.rounds and progress.rounds >= stop.rounds:
        return f"finished its {stop.rounds} rounds"
    if stop.tolerance and progress.calm >= stop.patience:
        return f"converged after {progress.rounds} rounds"
    return None


def promote(db: Connection, name: str, which: str, pin: bool, by: str) -> TaskState:
    """Make a version stable, on every gateway. A pin keeps it so until it is lifted.

    Promoting without a pin lifts the one that there was, which the audit log records.
    """
    state = task_store.lock(db, name)
    version = resolve_version(db, state, which)
    if state.progress.pinned and not pin:
        audit.record(db, by, "unpin", name)
    state.progress.stable, state.progress.pinned = version, pin
    state.progress.orders += 1
    if state.progress.candidate:  # its votes compared it with another version
        state.progress.candidate, state.progress.nominated = None, state.head.number
    _changed(db, state, by, "pin" if pin else "promote", version=version.number)
    return state


def unpin(db: Connection, name: str, by: str) -> TaskState:
    state = task_store.lock(db, name)
    state.progress.pinned = False
    _changed(db, state, by, "unpin")
    return state


def roll_back(db: Connection, name: str, which: str, by: str, now: float) -> TaskState:
    """Publish an old version's weights in a new epoch, which empties the slots of both tiers."""
    state = task_store.lock(db, name)
    progress, version = state.progress, resolve_version(db, state, which)
    weights = state.layout.flatten(versions.tensors(db, state, version))
    _begin_epoch(db, state, weights, {"created": now, "restores": version.number})
    progress.stable = state.head
    progress.orders += 1
    _changed(db, state, by, "rollback", to=version.number, version=state.head.number)
    return state


def _begin_epoch(
    db: Connection, state: TaskState, weights: np.ndarray, record: dict[str, Any]
) -> None:
    slots.clear(db, state)
    optimiser.reset(db, state.name)
    blobs.delete(db, merging.residual_blob(state.name))
    merging.publish(db, state, CLOUD, state.head.epoch + 1, weights, record)
    progress = state.progress
    progress.candidate, progress.nominated, progress.calm = None, state.head.number, 0


def prune(db: Connection, name: str, keep: int, by: str) -> list[int]:
    state = task_store.lock(db, name)
    dropped = merging.prune(db, state, keep, records=True)
    audit.record(db, by, "prune", name, keep=keep, versions=dropped)
    return dropped


def _changed(db: Connection, state: TaskState, by: str, action: str, **detail: Any) -> None:
    task_store.save(db, state)
    audit.record(db, by, action, state.name, **detail)
    task_store.advance_revision(db)
