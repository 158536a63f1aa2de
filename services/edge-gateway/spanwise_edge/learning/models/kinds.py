"""The kinds of task that a gateway can train, by the `kind` in a task's model settings."""

from collections.abc import Callable
from typing import Any

import torch

from spanwise.errors import BadInput
from spanwise.federation.layout import STATISTICS, Tensors
from spanwise.federation.model_file import ModelFile
from spanwise.federation.tasks.model import Model
from spanwise_edge.learning.models.fusion.kind import FusedKind
from spanwise_edge.learning.models.images.kind import ImageKind
from spanwise_edge.learning.models.kind import PRIVATE, Kind, of_network
from spanwise_edge.learning.models.network import Network, best_device
from spanwise_edge.learning.models.response.kind import ResponseKind
from spanwise_edge.learning.models.vibration.kind import VibrationKind

KINDS: dict[str, Callable[[Any], Kind]] = {
    "vibration": VibrationKind,
    "images": ImageKind,
    "response": ResponseKind,
    "fused": FusedKind,
}


def kind_of(model: Model) -> Kind:
    if model.kind not in KINDS:
        raise BadInput(f"Spanwise has no network for a model of kind {model.kind!r}")
    return KINDS[model.kind](model)


def network_of(model: ModelFile) -> tuple[Kind, Network]:
    kind = kind_of(model.description.model)
    network = kind.network(any(name.startswith(f"{STATISTICS}features") for name in model.tensors))
    own = network.state_dict().keys()
    for name in own - model.tensors.keys():
        raise BadInput(f"the model file lacks tensor {name!r}")
    kept = {k: v for k, v in model.tensors.items() if k in own or k.startswith(PRIVATE)}
    assign(kind, network, kept)
    return kind, network.to(best_device()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def assign(kind: Kind, network: Network, tensors: Tensors) -> None:
    """Take on the tensors of a served model."""
    kind.private = {name: value for name, value in tensors.items() if name.startswith(PRIVATE)}
    network.assign(of_network(tensors))
