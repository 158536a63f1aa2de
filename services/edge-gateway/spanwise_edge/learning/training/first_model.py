"""The model that a task starts from."""

import torch

from spanwise.errors import BadInput
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.sums import BIAS, WEIGHT
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.models.network import arrays
from spanwise_edge.learning.models.rounding import rounded
from spanwise_edge.learning.training.methods import methods_of
from spanwise_edge.learning.training.site_model import is_personal

_SOFTENING = 0.05
"""Scales a solved head, which keeps its answers. It is so sure of the examples that it was solved
on that they would teach the stages nothing."""


def first_model(task: Task, solved: ModelFile | None = None) -> ModelFile:
    """Return a task's first model, which is the same on every machine for the same seed.

    A task whose `first_head` is "solved" takes its network and head from the model `solved`.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(task.seed)
        kind = kind_of(task.model)
        may_standardise = task.privacy.epsilon is None and not task.model.is_solved
        if getattr(task.model, "first_head", None) == "solved":
            network = kind.network(standardise=False)
            given = _fitting(task, solved).tensors
            network.assign(given | {name: _SOFTENING * given[name] for name in (WEIGHT, BIAS)})
        else:
            network = kind.first_network(task.method.standardise and may_standardise)
    tensors = rounded(arrays(network.state_dict()), network.roundable())
    shared = {k: v for k, v in network.changing().items() if not is_personal(task, k)}
    fixed = tuple(sorted(tensors.keys() - shared.keys()))
    for method in methods_of(task):
        tensors |= method.first_statistics(task, network)
    return ModelFile(ModelDescription(task=task.name, model=task.model, fixed=fixed), tensors)


def _fitting(task: Task, solved: ModelFile | None) -> ModelFile:
    model = solved.description.model if solved else None
    if not solved or not model or not model.is_solved or not getattr(model, "is_resnet", False):
        raise BadInput(
            'first_head = "solved" needs a model that was solved on a ResNet: create the task with '
            "`spanwise task create FILE --model MODEL`"
        )
    for name in ("labels", "size_px"):
        if (theirs := getattr(model, name)) != getattr(task.model, name):
            raise BadInput(f"model.{name} must be the solved model's, which is {theirs}")
    return solved
