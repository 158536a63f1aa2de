"""Finds the Kind and the network of a model. Each folder here defines one Kind, in `kind.py`."""

import importlib
import pkgutil

import torch

from spanwise.errors import BadInput
from spanwise.federation.layout import MEAN, SQUARE, Tensors
from spanwise.federation.model_file import ModelFile
from spanwise.federation.tasks.model import Model
from spanwise_edge.learning import models
from spanwise_edge.learning.models.kind import KINDS, PRIVATE, Kind, of_network
from spanwise_edge.learning.models.network import Network, best_device
from spanwise_edge.learning.models.rounding import as_floats

for folder in pkgutil.iter_modules(models.__path__):
    if folder.ispkg:
        importlib.import_module(f"{models.__name__}.{folder.name}.kind")


def kind_of(model: Model) -> Kind:
    if type(model) not in KINDS:
        raise BadInput(f"Spanwise has no network for a model of kind {model.kind!r}")
    return KINDS[type(model)](model)


def network_of(model: ModelFile) -> tuple[Kind, Network]:
    kind = kind_of(model.description.model)
    network = kind.network(MEAN in model.tensors)
    if SQUARE in model.tensors:
        network.scale_by_spread()
    own, tensors = network.state_dict().keys(), as_floats(model.tensors)
    for name in own - tensors.keys():
        raise BadInput(f"the model file lacks tensor {name!r}")
    kept = {k: v for k, v in tensors.items() if k in own or k.startswith(PRIVATE)}
    assign(kind, network, kept)
    return kind, network.to(best_device()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def assign(kind: Kind, network: Network, tensors: Tensors) -> None:
    """Load the tensors of a served model into its kind and its network."""
    kind.private = {name: value for name, value in tensors.items() if name.startswith(PRIVATE)}
    network.assign(of_network(tensors))
