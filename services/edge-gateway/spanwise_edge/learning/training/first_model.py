"""The model that a task starts from."""

import torch

from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.models.network import arrays
from spanwise_edge.learning.training.methods import methods_of
from spanwise_edge.learning.training.site_model import is_personal


def first_model(task: Task) -> ModelFile:
    """Return a task's first model, which is the same on every machine for the same seed."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(task.seed)
        kind = kind_of(task.model)
        may_standardise = task.privacy.epsilon is None and not task.model.is_solved
        network = kind.first_network(task.method.standardise and may_standardise)
    tensors = arrays(network.state_dict())
    shared = {k: v for k, v in network.changing().items() if not is_personal(task, k)}
    fixed = tuple(sorted(tensors.keys() - shared.keys()))
    for method in methods_of(task):
        tensors |= method.first_statistics(task, network)
    return ModelFile(ModelDescription(task=task.name, model=task.model, fixed=fixed), tensors)
