"""A task's network, and its tensors as the federation sees them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from spanwise.errors import BadInput
from spanwise.federation.layout import STATISTICS, Tensors

HEAD = "head."


class Network(nn.Module):
    """inputs → `embed` → `encode` → `head`.

    `embed` is frozen, so it runs once for each example and its result is kept. Parameters that
    need a gradient are federated, and so are the buffers of `statistics`.
    """

    head: nn.Module

    def __init__(self) -> None:
        super().__init__()
        self.statistics = nn.ModuleDict()

    def embed(self, inputs: Tensor) -> Tensor:
        return inputs

    def observed(self, embedded: Tensor) -> Tensor:
        """The features whose moments the fleet shares."""
        return embedded

    def encode(self, embedded: Tensor) -> Tensor:
        return embedded

    def decode(self, features: Tensor, embedded: Tensor) -> Tensor:
        return self.head(features)

    def forward(self, embedded: Tensor) -> Tensor:
        return self.decode(self.encode(embedded), embedded)

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def changing(self) -> Tensors:
        """Copies of every tensor that training or merging can change."""
        statistics = dict(self.statistics.named_buffers(STATISTICS.removesuffix(".")))
        return arrays(self.trained_parameters() | statistics)

    @contextmanager
    def training_only(self, head: bool) -> Iterator[None]:
        """Freeze the encoder or else the head, for a while."""
        frozen = [p for k, p in self.trained_parameters().items() if k.startswith(HEAD) != head]
        for parameter in frozen:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in frozen:
                parameter.requires_grad_(True)

    def assign(self, tensors: Tensors) -> None:
        own = self.state_dict()
        for name, values in tensors.items():
            if name not in own or own[name].shape != values.shape:
                raise BadInput(f"tensor {name!r} does not fit the network that this gateway builds")
            own[name].copy_(torch.from_numpy(np.array(values)))


class Standardiser(nn.Module):
    """Scales features by the fleet's mean and spread, which are means of each site's moments.

    The result has a mean square length of 1, so one learning rate suits any number of features.
    """

    mean: Tensor
    square: Tensor

    def __init__(self, size: int, least_variance: float = 1e-3) -> None:
        super().__init__()
        self._least_variance = least_variance
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("square", torch.zeros(size))

    @property
    def is_empty(self) -> bool:
        return not bool(self.square.any())

    def observe(self, features: Tensor) -> None:
        flat = features.reshape(-1, len(self.mean)).double()
        self.mean.copy_(flat.mean(0))
        self.square.copy_(flat.square().mean(0) + 1e-12)

    def forward(self, features: Tensor) -> Tensor:
        variance = (self.square - self.mean.square()).clamp(min=0)
        # A constant feature must not blow up elsewhere.
        floor = self._least_variance * variance.mean() + 1e-12
        return (features - self.mean) * torch.rsqrt((variance + floor) * len(self.mean))


def arrays(tensors: dict[str, Tensor]) -> Tensors:
    return {
        name: np.array(value.detach().cpu().numpy(), order="C") for name, value in tensors.items()
    }
