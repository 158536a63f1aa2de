"""The versions that a node holds, and the parts in which they are downloaded.

A part is `fixed`, a version's whole vector (named by its hash), or a compressed step from one
vector to the next (`SOURCE-TARGET`).
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import sqlalchemy as sa
import zstandard

from spanwise.errors import NotFound
from spanwise.federation import payload, sums
from spanwise.federation.layout import Layout, Tensors
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.tables import steps, versions
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import Base
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection, upsert
from spanwise.node.store.prepared import Prepared

FIXED = "fixed"

_OF_TASK = versions.c.task == sa.bindparam("of")
_IS = (
    _OF_TASK
    & (versions.c.publisher == sa.bindparam("by"))
    & (versions.c.number == sa.bindparam("at"))
)
_FIND = Prepared(sa.select(versions).where(_IS))
_CHANGE = Prepared(versions.update().where(_IS))
_FORGET = Prepared(versions.delete().where(_IS))
_STORED = Prepared(
    sa.select(versions.c.publisher, versions.c.number, versions.c.hash)
    .where(_OF_TASK, versions.c.stored == sa.true())
    .order_by(versions.c.position.desc())
)
_STEPS = Prepared(
    sa.select(steps).where(steps.c.task == sa.bindparam("of")).order_by(steps.c.position.desc())
)


def part_blob(task: str, part: str) -> str:
    return f"part/{task}/{part}"


def vector(db: Connection, task: str, version_hash: str) -> np.ndarray:
    found = blobs.floats(db, part_blob(task, version_hash))
    if not found.size:
        raise NotFound(f"the weights of that version of {task!r} have been pruned")
    return found


def tensors(db: Connection, state: TaskState, version: Base) -> Tensors:
    """Return a version's shared tensors. It never answers with a class that came later."""
    layout, weights = state.layout, vector(db, state.name, version.hash)
    if len(weights) == layout.size:
        return layout.split(weights)
    classes, width = layout.shapes[sums.WEIGHT]
    had = classes - (layout.size - len(weights)) // (width + 1)
    narrower = Layout(layout.shapes | {sums.WEIGHT: (had, width), sums.BIAS: (had,)})
    return sums.with_classes(narrower.split(weights), classes)


def fixed_part(task: Task, first: ModelFile) -> bytes:
    """Return a first model's fixed tensors as they travel: compressed, unless release 0.1.0 may
    be offered the task."""
    data = first.fixed_bytes()
    return zstandard.compress(data) if task.model.is_newer_than_0_1 else data


def fixed_tensors(db: Connection, state: TaskState) -> Tensors:
    data = blobs.read(db, part_blob(state.name, FIXED))
    is_compressed = data.startswith(zstandard.FRAME_HEADER)
    return payload.read_tensors(zstandard.decompress(data) if is_compressed else data)


def model_file(db: Connection, state: TaskState, version: Base) -> ModelFile:
    fixed = fixed_tensors(db, state)
    description = ModelDescription(
        task=state.name, model=state.task.model, version=version, fixed=tuple(sorted(fixed))
    )
    return ModelFile(description, fixed | tensors(db, state, version))


def find(db: Connection, task: str, publisher: str, number: int) -> sa.Row | None:
    return _FIND.first(db, {"of": task, "by": publisher, "at": number})


def base_of(row: sa.Row) -> Base:
    return Base(epoch=row.epoch, publisher=row.publisher, number=row.number, hash=row.hash)


def stored_hashes(db: Connection, task: str) -> list[str]:
    """Return the hashes of the versions whose weights are stored, the newest first."""
    return [row.hash for row in _STORED.rows(db, {"of": task})]


def store(db: Connection, task: str, version_hash: str, weights: np.ndarray) -> None:
    if not blobs.size(db, part_blob(task, version_hash)):
        blobs.append(db, part_blob(task, version_hash), 0, weights)


def add(db: Connection, state: TaskState, version: Base, record: dict[str, Any]) -> None:
    """List a version whose weights are stored, at the task's present position."""
    row = {"task": state.name, "position": state.progress.position, "stored": True}
    upsert(db, versions, row | version.model_dump() | {"record": record})


def annotate(db: Connection, task: str, row: sa.Row, changes: dict[str, Any]) -> None:
    _CHANGE.run(db, _key(task, row) | {"record": row.record | changes})


def forget(db: Connection, task: str, row: sa.Row) -> None:
    _FORGET.run(db, _key(task, row))


def apply_step(source: np.ndarray, step: bytes, layout: Layout) -> np.ndarray:
    """Return the weights after a step. All nodes add the same float32s, so hashes agree."""
    codec = payload.read_header(payload.Encoded, step).codec
    target = payload.decode(codec, payload.read_tensors(step), layout)
    target[: layout.trained] += source[: layout.trained]
    return target


def add_step(db: Connection, state: TaskState, source: str, target: str, step: bytes) -> None:
    """Keep the newest steps, for as long as they add up to less than the whole vector."""
    room = 4 * state.layout.size - len(step)
    for old in _STEPS.rows(db, {"of": state.name}):
        room -= old.bytes
        if room < 0 or old.target == target:
            blobs.delete(db, part_blob(state.name, f"{old.source}-{old.target}"))
            db.execute(
                steps.delete().where(steps.c.task == state.name, steps.c.target == old.target)
            )
    row = {"task": state.name, "source": source, "target": target, "bytes": len(step)}
    upsert(db, steps, row | {"position": state.progress.position})
    blobs.put(db, part_blob(state.name, f"{source}-{target}"), step)


def route(db: Connection, state: TaskState, held: Collection[str], target: str) -> dict[str, int]:
    """Return the parts and sizes that most cheaply bring a holder of `held` to `target`."""
    whole = blobs.size(db, part_blob(state.name, target))
    into = {step.target: step for step in _STEPS.rows(db, {"of": state.name})}
    parts, at = {}, target
    while at not in held and (step := into.pop(at, None)):
        parts[f"{step.source}-{step.target}"] = step.bytes
        at = step.source
    if at in held and sum(parts.values()) < whole:
        return dict(reversed(parts.items()))
    return {target: whole}


def prune(
    db: Connection, state: TaskState, keep: int, in_use: Collection[str], records: bool
) -> list[int]:
    """Drop the weights of all but the newest `keep` versions and those in use.

    Their records stay if `records` is set. Returns the numbers dropped.
    """
    rows = _STORED.rows(db, {"of": state.name})
    needed = {*state.progress.versions(), *filter(None, [state.progress.anchor])}
    named = {(version.publisher, version.number) for version in needed}
    kept = {
        row
        for age, row in enumerate(rows)
        if age < keep or row.hash in in_use or (row.publisher, row.number) in named
    }
    kept_hashes = {row.hash for row in kept}
    dropped = [row for row in rows if row not in kept]
    for row in dropped:
        if records:
            _CHANGE.run(db, _key(state.name, row) | {"stored": False})
        else:
            forget(db, state.name, row)
        if row.hash not in kept_hashes:
            blobs.delete(db, part_blob(state.name, row.hash))
    return [row.number for row in dropped]


def _key(task: str, row: sa.Row) -> dict[str, Any]:
    return {"of": task, "by": row.publisher, "at": row.number}
