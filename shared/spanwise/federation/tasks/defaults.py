"""The defaults that a task takes when it is created, and keeps from then on."""

from typing import Any

from spanwise.errors import BadInput
from spanwise.federation.tasks.base import ModelSettings
from spanwise.federation.tasks.images import DINOV2, ImageModel
from spanwise.federation.tasks.task import Stop, Task
from spanwise.federation.tasks.vibration import VibrationModel
from spanwise.settings import overlay, parse

_CHOSEN_ONCE = {"train", "network", "weights", "size_px", "first_head", "features"}
NO_ENCODER = "needs a built-in network: your own is not split into an encoder and a head"


def for_new_task(task: Task) -> Task:
    """Return the task with a solved head, where that does as well and its settings allow it.

    That is an image task, on DINOv2, and under ε a vibration task with relative features.
    """
    # Refused here and not by Task, since a stored task with these settings must still open.
    if task.model.is_plug_in and task.method.align != "none":
        raise BadInput(f"method.align {NO_ENCODER}")
    if task.model.is_plug_in and task.personal == "head":
        raise BadInput(f"a personal head {NO_ENCODER}")
    if isinstance(task.model, ImageModel):
        task = _with_model(task, _for_images(task, task.model))
    if not task.privacy.epsilon:
        return task
    model = task.model
    has_few_features = getattr(model, "features", None) in ("marks", "relative")
    if model.is_solved and not has_few_features:
        raise BadInput(
            'with privacy.epsilon, train = "solve" needs DINOv2, or relative vibration features: '
            "the noise would drown any others. Do without it, to train by gradients"
        )
    is_open = isinstance(model, VibrationModel) and model.train is None
    if is_open and has_few_features and not _counts_on_rounds(task):
        return _with_model(task, {"train": "solve"})
    return task


def _counts_on_rounds(task: Task) -> bool:
    return bool(getattr(task.model, "hidden", 0) or task.gradient_settings or task.stop != Stop())


def _for_images(task: Task, model: ImageModel) -> dict[str, Any]:
    given, is_private = model.model_fields_set, task.privacy.epsilon is not None
    is_dinov2 = model.network == DINOV2 or not given & {"network", "weights", "size_px"}
    may_solve = model.is_frozen and not _counts_on_rounds(task) and (is_dinov2 or not is_private)
    if not (model.is_solved or (may_solve and "train" not in given)):
        return {}
    chosen = {"train": "solve"} | ({"network": DINOV2} if is_dinov2 else {})
    if is_private and is_dinov2 and not model.features:
        chosen["features"] = "marks"
    return chosen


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
