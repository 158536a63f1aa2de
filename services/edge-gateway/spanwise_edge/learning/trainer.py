"""One round of local training."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spanwise_edge.kinds.kind import Kind, Recipe
from spanwise_edge.learning import device
from spanwise_edge.learning.examples import Examples
from spanwise_edge.learning.network import Network
from spanwise_edge.learning.relative_adamw import relative_adamw

Penalty = Callable[[Tensor, Tensor], Tensor]
"""A term of the loss, from a batch's encoded features and its targets."""

Correction = Callable[[], None]
"""Adds to the gradients, after any clipping and noise."""

_EVALUATE_ROWS = 128
_EVALUATE_IMAGES = 16
_WARM_UP_STEPS = 5
_MOST_DECAY = 10
"""A task may run for years, and must still learn from new labels."""


@dataclass(frozen=True)
class Fit:
    loss: float
    steps: int
    lr: float


class Descent:
    """Shuffled minibatches and their gradients."""

    def __init__(
        self,
        kind: Kind,
        network: Network,
        examples: Examples,
        recipe: Recipe,
        seed: int,
        penalties: Sequence[Penalty] = (),
    ) -> None:
        self.kind = kind
        self.network = network
        self.generator = torch.Generator().manual_seed(seed)
        self.examples = examples = kind.practice(network, examples, self.generator)
        self.recipe = recipe
        self.penalties = penalties
        self.device = next(network.parameters()).device
        self.weights = kind.row_weights(examples) if recipe.balance else torch.ones(len(examples))

    def batches(self) -> Iterator[Tensor]:
        """Of nearly equal size, since a last batch of one would take a full step."""
        count = math.ceil(len(self.examples) / self.recipe.batch_size)
        for _ in range(self.recipe.epochs):
            yield from torch.randperm(len(self.examples), generator=self.generator).tensor_split(
                count
            )

    def gradient(self, rows: Tensor) -> Tensor:
        """Leaves the batch's gradient on the parameters, and returns its loss."""
        inputs = self.kind.augment(self.examples.inputs[rows].to(self.device), self.generator)
        targets = self.examples.targets[rows].to(self.device)
        with device.fast_precision(self.device, inputs):
            features = self.network.encode(inputs)
        features = features.float()
        losses = self.kind.losses(self.network.decode(features, inputs), targets)
        loss = (losses * self.weights[rows].to(self.device)).mean()
        sum((penalty(features, targets) for penalty in self.penalties), loss).backward()
        return loss.detach()


def fit(descent: Descent, round_number: int, corrections: Sequence[Correction] = ()) -> Fit:
    """The optimiser starts afresh, since its state belonged to another model."""
    recipe, network = descent.recipe, descent.network
    lr = recipe.lr / min(1 + round_number / recipe.decay_rounds, _MOST_DECAY)
    optimiser = _optimiser(list(network.trained_parameters().values()), recipe, lr)
    ramp = _WARM_UP_STEPS if recipe.warm_up else 1  # a fresh optimiser's first steps are wild
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, (step + 1) / ramp))
    network.train()
    losses: list[Tensor] = []
    for rows in descent.batches():
        optimiser.zero_grad()
        losses.append(descent.gradient(rows))
        for correct in corrections:
            correct()
        optimiser.step()
        schedule.step()
    optimiser.zero_grad()
    return Fit(float(torch.stack(losses).mean()), len(losses), lr)


@torch.no_grad()
def outputs_of(network: Network, embedded: Tensor) -> Tensor:
    where = next(network.parameters()).device
    network.eval()
    outputs = []
    for part in embedded.split(_EVALUATE_IMAGES if embedded.ndim == 4 else _EVALUATE_ROWS):
        part = part.to(where)
        with device.fast_precision(where, part):
            features = network.encode(part)
        outputs.append(network.decode(features.float(), part).cpu())
    return torch.cat(outputs)


def _optimiser(
    parameters: list[torch.nn.Parameter], recipe: Recipe, lr: float
) -> torch.optim.Optimizer:
    if recipe.optimiser == "relative-adamw":
        return relative_adamw(parameters, lr, recipe.weight_decay)
    if recipe.optimiser == "adamw":
        return torch.optim.AdamW(parameters, lr, weight_decay=recipe.weight_decay, fused=True)
    return torch.optim.SGD(
        parameters, lr, momentum=recipe.momentum, weight_decay=recipe.weight_decay, fused=True
    )
