"""Checks the first model that a task is offered."""

from spanwise.errors import BadInput, Conflict
from spanwise.federation.model_file import ModelFile
from spanwise.federation.tasks import TaskState

MAX_BYTES = 1 << 30


def refuse_another(state: TaskState) -> None:
    if state.progress.head:
        raise Conflict(f"task {state.name!r} already has its first model")


def check(state: TaskState, first: ModelFile) -> None:
    layout, weights = first.shared()
    if not layout.trained:
        raise BadInput("the model has no float tensors to train")
    layout.checked_norm(weights)
    refuse_another(state)
    if first.description.model != state.task.model and state.task.model.kind != "tensors":
        raise BadInput("the file's model settings differ from the task's")
