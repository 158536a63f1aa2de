"""A user's own `nn.Module`, from an entry point that is installed on each gateway."""

from collections.abc import Callable, Sequence
from importlib.metadata import entry_points

import torch
from torch import Tensor, nn

from spanwise.errors import BadInput
from spanwise.federation.tasks.defaults import NO_ENCODER
from spanwise_edge.learning.models.network import Network

GROUP = "spanwise.networks"


class OwnNetwork(Network):
    """A network around a user's module, which is given what `prepare` makes of the inputs."""

    def __init__(
        self, module: nn.Module, prepare: Callable[[Tensor], Tensor] = Tensor.contiguous
    ) -> None:
        super().__init__()
        self.module = module
        self.head = nn.Identity()
        self._prepare = prepare

    @property
    def encoded_width(self) -> int:
        raise BadInput(f"method.align {NO_ENCODER}")

    def train(self, mode: bool = True) -> "OwnNetwork":
        """Set the mode. Buffers are not federated, so BatchNorm keeps its first statistics."""
        super().train(mode)
        for layer in self.modules():
            if getattr(layer, "track_running_stats", False):
                layer.eval()
        return self

    def encode(self, embedded: Tensor) -> Tensor:
        return self.module(self._prepare(embedded).contiguous())


def build(name: str, classes: int, row: tuple[int, ...], built_in: Sequence[str] = ()) -> nn.Module:
    """Build a plug-in's module, and check that it gives logits for inputs shaped as `row`."""
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        known = ", ".join([*built_in, *sorted(installed.names)])
        raise BadInput(
            f"no network {name!r} is installed here: {known and f'choose from {known}, or '}"
            f"install the package that has it as an entry point of {GROUP}"
        )
    try:
        module = installed[name].load()(classes)
        with torch.no_grad():
            shape = tuple(module.eval()(torch.zeros(2, *row)).shape)
    except Exception as error:  # it is the user's code, and may raise anything
        raise BadInput(f"network {name!r} fails on inputs shaped {(2, *row)}: {error!r}") from None
    if shape != (2, classes):
        raise BadInput(f"network {name!r} gives shape {shape} for 2 inputs of {classes} classes")
    return module
