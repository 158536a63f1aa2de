"""What an operator does to tasks and versions. Every change is audited in its own transaction."""

from typing import Any

from spanwise.errors import Conflict
from spanwise.federation import deletion, tables, task_store, versions
from spanwise.federation.aggregator import merging, slots
from spanwise.federation.aggregator.status import resolve_version
from spanwise.federation.task_store import Definition, TaskProgress, TaskState
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import CLOUD
from spanwise.node.access import audit
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection, insert_new
from spanwise_cloud import optimiser

_STOPPED = "stopped by an operator"


def create(db: Connection, task: Task, by: str) -> TaskState:
    state = TaskState(Definition(task=task), TaskProgress())
    if deletion.is_deleted(db, task.name):
        raise Conflict(f"{task.name!r} named a task that was deleted: choose another name")
    if not insert_new(db, tables.tasks, task_store.row(state)):
        raise Conflict(f"task {task.name!r} exists: update it, or choose another name")
    _changed(db, state, by, "create")
    return state


def update(db: Connection, task: Task, by: str) -> TaskState:
    state = task_store.lock(db, task.name)
    if state.progress.head:
        for section in ("model", "method", "privacy", "secure"):
            if getattr(task, section) != getattr(state.task, section):
                raise Conflict(f"[{section}] is fixed once a task has a model: create a new task")
    state.definition = Definition(**state.definition.model_dump(exclude={"task"}), task=task)
    if state.progress.finished != _STOPPED:
        state.progress.finished = reason_to_stop(state)
    task_store.define(db, state)
    _changed(db, state, by, "update", settings=task.model_dump(mode="json", exclude_defaults=True))
    return state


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
    """Make a version stable, on every gateway. A pin keeps it so until it is lifted."""
    state = task_store.lock(db, name)
    version = resolve_version(db, state, which)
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
    weights = versions.vector(db, name, version.hash)
    slots.clear(db, state)
    optimiser.reset(db, name)
    blobs.delete(db, merging.residual_blob(name))
    record = {"created": now, "restores": version.number}
    merging.publish(db, state, CLOUD, state.head.epoch + 1, weights, record)
    progress.stable, progress.candidate, progress.nominated = state.head, None, state.head.number
    progress.orders += 1
    progress.calm = 0
    _changed(db, state, by, "rollback", to=version.number, version=state.head.number)
    return state


def prune(db: Connection, name: str, keep: int, by: str) -> list[int]:
    state = task_store.lock(db, name)
    dropped = merging.prune(db, state, keep, records=True)
    audit.record(db, by, "prune", name, keep=keep, versions=dropped)
    return dropped


def _changed(db: Connection, state: TaskState, by: str, action: str, **detail: Any) -> None:
    task_store.save(db, state)
    audit.record(db, by, action, state.name, **detail)
    task_store.advance_revision(db)
