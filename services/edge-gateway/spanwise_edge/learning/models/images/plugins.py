"""A user's own `nn.Module`. A task names an entry point that is installed on each gateway."""

from importlib.metadata import entry_points

import torch
from torch import Tensor, nn

from spanwise.errors import BadInput
from spanwise.federation.tasks.images import ImageModel
from spanwise_edge.learning.models.images.networks import scaled
from spanwise_edge.learning.models.network import Network

GROUP = "spanwise.networks"


class OwnNetwork(Network):
    """The entry point takes the number of classes, and gives a module from images to logits."""

    def __init__(self, settings: ImageModel) -> None:
        super().__init__()
        self.module = _build(settings)
        self.head = nn.Identity()

    def train(self, mode: bool = True) -> "OwnNetwork":
        """Buffers are not federated, so BatchNorm keeps the statistics that it came with."""
        super().train(mode)
        for layer in self.modules():
            if getattr(layer, "track_running_stats", False):
                layer.eval()
        return self

    def encode(self, embedded: Tensor) -> Tensor:
        return self.module(scaled(embedded).contiguous())


def _build(settings: ImageModel) -> nn.Module:
    name, classes, side = settings.network, len(settings.labels), settings.size_px
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        known = ", ".join(["se-resnet18", "resnet18", "small-cnn", *sorted(installed.names)])
        raise BadInput(
            f"no network {name!r} is installed here: choose from {known}, or install the package "
            f"that has it as an entry point of {GROUP}"
        )
    try:
        module = installed[name].load()(classes)
        with torch.no_grad():
            shape = tuple(module.eval()(torch.zeros(2, 3, side, side)).shape)
    except Exception as error:  # it is the user's code, and may raise anything
        raise BadInput(f"network {name!r} fails on images of {side} px: {error!r}") from None
    if shape != (2, classes):
        raise BadInput(f"network {name!r} gives shape {shape} for 2 images of {classes} classes")
    return module
