"""A task's network, its tensors as the federation sees them, and a dense classifier."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from spanwise.errors import BadInput
from spanwise.federation.layout import STATISTICS, Tensors
from spanwise.federation.sums import BIAS, with_classes

HEAD = "head."
EMBED_ROWS = 32
_LONGEST_ROW = 3.0
"""The length to which a row of scaled features is cut. A usual row has a length of 1."""
_EVALUATE_ROWS = 128
_EVALUATE_IMAGES = 16
_exact = ContextVar("exact", default=False)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fast_precision(device: torch.device, inputs: torch.Tensor) -> AbstractContextManager[object]:
    """Run convolutions in bfloat16 where the hardware has it. Emulated, it would be slower."""
    if inputs.ndim != 4 or _exact.get() or not has_bfloat16(device.type):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16)


@contextmanager
def float32(exact: bool = True) -> Iterator[None]:
    """Turn `fast_precision` off in this thread, for outputs that every machine agrees on."""
    token = _exact.set(exact)
    try:
        yield
    finally:
        _exact.reset(token)


@cache
def has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


class Network(nn.Module):
    """A task's network, in three stages: `embed`, `encode` and `head`.

    `embed` is frozen, so it runs once for each example and its result is kept. Parameters that
    need a gradient are federated, and so are the buffers of `statistics`.
    """

    head: nn.Module
    embed_rows = EMBED_ROWS
    """How many rows `embed` is given at once."""

    def __init__(self) -> None:
        super().__init__()
        self.statistics = nn.ModuleDict()

    @property
    def encoded_width(self) -> int:
        """The size of the last axis of what `encode` returns."""
        return cast(nn.Linear, self.head).in_features

    def embed(self, inputs: Tensor) -> Tensor:
        return inputs

    def observed(self, embedded: Tensor) -> Tensor:
        """Return the features whose moments the fleet shares."""
        return embedded

    def encode(self, embedded: Tensor) -> Tensor:
        return embedded

    def decode(self, features: Tensor, embedded: Tensor) -> Tensor:
        return self.head(features)

    def forward(self, embedded: Tensor) -> Tensor:
        return self.decode(self.encode(embedded), embedded)

    def scale_by_spread(self) -> None:
        """Scale features as a model of release 0.1.0 does, whose versions show their spread."""
        size = len(cast(Centring, self.statistics["features"]).mean)
        self.statistics["features"] = self._standardiser(size)

    def _standardiser(self, size: int) -> "Standardiser":
        return Standardiser(size)

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def roundable(self) -> list[str]:
        """Return the names of the frozen weights that a model file holds rounded."""
        return []

    def changing(self) -> Tensors:
        """Return copies of every tensor that training or merging can change."""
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
        if BIAS in own:  # they may be from before the task gained a class
            tensors = with_classes(tensors, len(own[BIAS]))
        for name, values in tensors.items():
            if name not in own or own[name].shape != values.shape:
                raise BadInput(f"tensor {name!r} does not fit the network that this gateway builds")
            own[name].copy_(torch.from_numpy(np.array(values)))


class Centring(nn.Module):
    """A layer that takes the fleet's mean from the features, and so shows readers no spread.

    The result has a length of about 1, so one learning rate suits any number of features.
    `spread` is as `to_unit_length` takes it.
    """

    mean: Tensor

    def __init__(self, size: int, spread: float | None = None) -> None:
        super().__init__()
        self._spread = spread
        self.register_buffer("mean", torch.zeros(size))

    @property
    def is_empty(self) -> bool:
        return not any(bool(values.any()) for values in self.buffers())

    def observe(self, features: Tensor) -> None:
        self.mean.copy_(features.reshape(-1, len(self.mean)).double().mean(0))

    def forward(self, features: Tensor) -> Tensor:
        return to_unit_length(features - self.mean, self._spread)


def to_unit_length(centred: Tensor, spread: float | None) -> Tensor:
    """Scale rows to a length of about 1, from the `spread` that such features have by design, and
    shorten any that is far longer. With no spread, each row is scaled by its own length."""
    if spread is None:
        return nn.functional.normalize(centred, dim=-1)
    lengths = centred.norm(dim=-1, keepdim=True)
    return centred / (lengths / _LONGEST_ROW).clamp(min=spread * centred.shape[-1] ** 0.5)


class Standardiser(Centring):
    """A layer that scales features by the fleet's mean and spread, which every version then shows.

    It suits features in unlike units. Models of release 0.1.0 have it.
    """

    square: Tensor

    def __init__(self, size: int, least_variance: float = 1e-3) -> None:
        super().__init__(size)
        self._least_variance = least_variance
        self.register_buffer("square", torch.zeros(size))

    def observe(self, features: Tensor) -> None:
        super().observe(features)
        self.square.copy_(features.reshape(-1, len(self.mean)).double().square().mean(0) + 1e-12)

    def forward(self, features: Tensor) -> Tensor:
        variance = (self.square - self.mean.square()).clamp(min=0)
        # A constant feature must not blow up elsewhere.
        floor = self._least_variance * variance.mean() + 1e-12
        return (features - self.mean) * torch.rsqrt((variance + floor) * len(self.mean))


def arrays(tensors: dict[str, Tensor]) -> Tensors:
    return {
        name: np.array(value.detach().cpu().numpy(), order="C") for name, value in tensors.items()
    }


class Dense(Network):
    """A classifier that is linear or has one hidden layer. Without the fleet's statistics, features
    are scaled one example at a time, which tells nobody anything."""

    def __init__(
        self,
        features: int,
        hidden: int,
        outputs: int,
        standardise: bool,
        scaler: Callable[[int], Centring] = Standardiser,
    ) -> None:
        super().__init__()
        if standardise:
            self.statistics["features"] = scaler(features)
        self.encoder = nn.Sequential()
        if hidden:
            layer = nn.Linear(features, hidden)
            nn.init.normal_(layer.weight, std=(2 / hidden) ** 0.5)  # keeps the length near 1
            nn.init.zeros_(layer.bias)
            self.encoder.extend([layer, nn.ReLU()])
        head = nn.Linear(hidden or features, outputs)
        if not hidden:
            nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        self.head = head

    def encode(self, embedded: Tensor) -> Tensor:
        if "features" in self.statistics:
            return self.encoder(self.statistics["features"](embedded))
        return self.encoder(nn.functional.normalize(embedded - embedded.mean(-1, keepdim=True)))


class Solved(Network):
    """A linear head on features as they are, but for one `gain`.

    Solving needs no scaling. Under ε, though, a row that is longer than 1 is clipped.
    """

    def __init__(self, features: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self._gain = gain
        self.head = head = nn.Linear(features, outputs)
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)

    def encode(self, embedded: Tensor) -> Tensor:
        return embedded * self._gain


@torch.no_grad()
def outputs_of(network: Network, embedded: Tensor) -> Tensor:
    where = next(network.parameters()).device
    network.eval()
    outputs = []
    for part in embedded.split(_EVALUATE_IMAGES if embedded.ndim == 4 else _EVALUATE_ROWS):
        part = part.to(where)
        with fast_precision(where, part):
            features = network.encode(part)
        outputs.append(network.decode(features.float(), part).cpu())
    return torch.cat(outputs)


@torch.no_grad()
def embed(network: Network, inputs: Tensor) -> Tensor:
    device = next(network.parameters()).device
    network.eval()
    parts = inputs.split(network.embed_rows)
    return torch.cat([network.embed(part.to(device)).cpu() for part in parts])
