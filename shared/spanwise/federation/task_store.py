"""The tasks that a node knows, how far each has come, and the revision that announces news."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import sqlalchemy as sa
from pydantic import BaseModel

from spanwise.errors import Conflict, NotFound
from spanwise.federation import tables
from spanwise.federation.layout import MEAN, SQUARE, Layout, digest
from spanwise.federation.tables import revision
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import Base, Hash
from spanwise.node.store.database import Connection, insert_new, upsert
from spanwise.node.store.prepared import Prepared
from spanwise.settings import Settings

_ALL = Prepared(sa.select(tables.tasks))
_NAMED = tables.tasks.c.name == sa.bindparam("task")
_ONE = Prepared(sa.select(tables.tasks).where(_NAMED))
_LOCKED = Prepared(sa.select(tables.tasks).where(_NAMED).with_for_update())
_SAVE = Prepared(tables.tasks.update().where(_NAMED))
_READ = Prepared(sa.select(revision.c.count))
_ADVANCE = Prepared(revision.update().values(count=revision.c.count + 1))


class Definition(Settings):
    """A task's settings and, once it has a first model, that model's form."""

    task: Task
    shapes: dict[str, tuple[int, ...]] | None = None
    fixed_hash: Hash | None = None
    fixed_bytes: int = 0

    @property
    def is_newer_than_0_1(self) -> bool:
        """Whether a node of release 0.1.0 could not read the settings, or build the network."""
        shapes = self.shapes or {}
        return self.task.model.is_newer_than_0_1 or (MEAN in shapes and SQUARE not in shapes)

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def hash(self) -> str:
        return digest(self.text.encode())

    @cached_property
    def layout(self) -> Layout:
        if self.shapes is None:
            raise Conflict(f"task {self.task.name!r} has no first model yet")
        return Layout(self.shapes)


class TaskHeads(BaseModel):
    """What a parent tells its children of a task."""

    head: Base | None = None
    """The version to train on."""
    candidate: Base | None = None
    """The version to vote on."""
    stable: Base | None = None
    orders: int = 0
    """Counts the operator's choices of `stable`, which gateways follow without judging."""
    rounds: int = 0
    """Rounds of training in `head`."""
    urgent: int = 0
    """The number of the latest version solved from urgent sums. Links do not hold it back."""
    finished: str | None = None

    def versions(self) -> list[Base]:
        """Return the versions, oldest first, so that each can be reached from the one before."""
        return list(dict.fromkeys(filter(None, (self.stable, self.candidate, self.head))))


class TaskProgress(TaskHeads):
    """How far a task has come at this node."""

    position: int = 0
    merges: int = 0
    published: int = 0
    """The number of this node's own latest version."""
    calm: int = 0
    """Successive merges whose step was under the tolerance."""
    typical_norm: float = 0.0
    """What the last merge clipped against."""
    pinned: bool = False
    nominated: int = 0
    nominated_at: float = 0.0

    anchor: Base | None = None
    """The parent's head, when last heard."""
    invited: bool = True
    idle: bool = False
    """This node has no data for the task."""


@dataclass
class TaskState:
    """A task's definition and progress, as one node has them."""

    definition: Definition
    progress: TaskProgress

    @property
    def task(self) -> Task:
        return self.definition.task

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def layout(self) -> Layout:
        return self.definition.layout

    @property
    def head(self) -> Base:
        if self.progress.head is None:
            raise Conflict(f"task {self.name!r} has no first model yet")
        return self.progress.head


def every(db: Connection) -> list[TaskState]:
    """Return the tasks in the order in which they are locked, whatever the database's collation."""
    return sorted(map(_state, _ALL.rows(db)), key=lambda state: state.name)


def get(db: Connection, name: str) -> TaskState:
    return _found(_ONE.first(db, {"task": name}), name)


def lock(db: Connection, name: str) -> TaskState:
    """Lock a task and return it. Every change to a task holds this lock, so replicas take turns."""
    return _found(_LOCKED.first(db, {"task": name}), name)


def row(state: TaskState) -> dict[str, str]:
    progress = state.progress.model_dump_json()
    return {"name": state.name, "definition": state.definition.text, "progress": progress}


def define(db: Connection, state: TaskState) -> None:
    upsert(db, tables.tasks, row(state))


def save(db: Connection, state: TaskState) -> None:
    _SAVE.run(db, {"task": state.name, "progress": state.progress.model_dump_json()})


def _found(row: sa.Row | None, name: str) -> TaskState:
    if row is None:
        raise NotFound(f"there is no task {name!r}")
    return _state(row)


def _state(row: sa.Row) -> TaskState:
    return TaskState(_definition(row.definition), TaskProgress.model_validate_json(row.progress))


@lru_cache(maxsize=256)
def _definition(text: str) -> Definition:
    return Definition.model_validate_json(text)


def current_revision(db: Connection) -> int:
    return _READ.scalar(db) or 0


def advance_revision(db: Connection) -> None:
    if not _ADVANCE.run(db):
        insert_new(db, revision, {"id": 0, "count": 0})
        _ADVANCE.run(db)
