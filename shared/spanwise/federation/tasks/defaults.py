"""The defaults that a task takes when it is created, and keeps from then on."""

from typing import Any

from spanwise.errors import BadInput
from spanwise.federation.tasks.base import ModelSettings
from spanwise.federation.tasks.images import DINOV2, ImageModel
from spanwise.federation.tasks.task import Stop, Task
from spanwise.settings import overlay, parse

_CHOSEN_ONCE = {"train", "network", "weights", "size_px", "first_head"}
NO_ENCODER = "needs a built-in network: your own is not split into an encoder and a head"


def for_new_task(task: Task) -> Task:
    """Return an image task with a solved head on DINOv2, unless its settings ask for another."""
    model = task.model
    # Refused here and not by Task, since a stored task with these settings must still open.
    if model.is_plug_in and task.method.align != "none":
        raise BadInput(f"method.align {NO_ENCODER}")
    if model.is_plug_in and task.personal == "head":
        raise BadInput(f"a personal head {NO_ENCODER}")
    if not isinstance(model, ImageModel):
        return task
    given, chosen = model.model_fields_set, {}
    counts_on_rounds = model.hidden or task.gradient_settings or task.stop != Stop()
    if "train" not in given and model.is_frozen and not counts_on_rounds:
        chosen["train"] = "solve"
    if (chosen or model.is_solved) and not given & (_CHOSEN_ONCE - {"train"}):
        chosen["network"] = DINOV2
    return _with_model(task, chosen)


def following(task: Task, model: ModelSettings) -> Task:
    """Return the task with the network and training of an existing model, where it names none."""
    if type(task.model) is not type(model):
        return task
    kept = model.model_dump(include=_CHOSEN_ONCE - task.model.model_fields_set)
    if model.is_solved and getattr(task.model, "train", None) in ("later", "full"):
        kept["first_head"] = "solved"
    return _with_model(task, kept)


def _with_model(task: Task, changes: dict[str, Any]) -> Task:
    given = task.model_dump(exclude_unset=True)
    return parse(Task, overlay(given, {"model": changes | {"kind": task.model.kind}}), "task")
