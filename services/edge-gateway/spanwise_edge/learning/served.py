"""The model with which a gateway assesses, as its training process leaves it in the database."""

from spanwise.federation import payload, versions
from spanwise.federation.layout import Tensors
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.task_store import TaskState
from spanwise.node.store import blobs, state
from spanwise.node.store.database import Connection
from spanwise.settings import Settings


class Served(Settings):
    """Which model a gateway serves for a task, and how it scores there."""

    version: int
    """The global version that it is, or comes from."""
    source: str = "global"
    score: float | None = None
    """The score on this site's held-out data."""
    local_score: float | None = None
    """The same, of the model that the site trains alone, where that was in the running."""
    serial: int = 0
    """A count that rises with every change, so that a reader knows when to load it again."""


def about(db: Connection, task: str) -> Served | None:
    found = state.get(db, f"served/{task}")
    return Served(**found) if found else None


def tensors(db: Connection, task: str) -> Tensors:
    """Return the served model's tensors: only those that training changes."""
    return payload.read_tensors(blobs.read(db, f"served/{task}"))


def model_file(db: Connection, task: TaskState) -> ModelFile:
    description = ModelDescription(task=task.name, model=task.task.model)
    return ModelFile(description, versions.fixed_tensors(db, task) | tensors(db, task.name))


def replace(db: Connection, task: str, served: Served, changing: Tensors) -> None:
    before = about(db, task)
    served = served.model_copy(update={"serial": before.serial + 1 if before else 1})
    state.put(db, f"served/{task}", served.model_dump())
    blobs.put(db, f"served/{task}", payload.pack(served, changing))
