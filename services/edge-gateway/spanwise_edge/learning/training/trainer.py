"""One round of local training, and its optimisers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spanwise_edge.learning.models import network
from spanwise_edge.learning.models.examples import Examples
from spanwise_edge.learning.models.kind import Kind, Recipe
from spanwise_edge.learning.models.network import Network

Penalty = Callable[[Tensor, Tensor], Tensor]
"""A term of the loss, from a batch's encoded features and its targets."""

Correction = Callable[[], None]
"""A function that adds to the gradients, after any clipping and noise."""
_WARM_UP_STEPS = 5
_MOST_DECAY = 10
"""A task may run for years, and must still learn from new labels."""

_USUAL_SIZE = 0.07
"""A convolution whose weights have this root mean square steps at the rate given."""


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
        self.examples = examples = kind.select_examples(network, examples, self.generator)
        self.recipe = recipe
        self.penalties = penalties
        self.device = next(network.parameters()).device
        self.weights = kind.row_weights(examples) if recipe.balance else torch.ones(len(examples))

    def batches(self) -> Iterator[Tensor]:
        """Yield batches of nearly equal size, since a last batch of one would take a full step."""
        count = math.ceil(len(self.examples) / self.recipe.batch_size)
        for _ in range(self.recipe.epochs):
            yield from torch.randperm(len(self.examples), generator=self.generator).tensor_split(
                count
            )

    def gradient(self, rows: Tensor) -> Tensor:
        """Leave the batch's gradient on the parameters, and return its loss."""
        inputs = self.kind.augment(self.examples.inputs[rows].to(self.device), self.generator)
        targets = self.examples.targets[rows].to(self.device)
        with network.fast_precision(self.device, inputs):
            features = self.network.encode(inputs)
        features = features.float()
        losses = self.kind.losses(self.network.decode(features, inputs), targets)
        loss = (losses * self.weights[rows].to(self.device)).mean()
        sum((penalty(features, targets) for penalty in self.penalties), loss).backward()
        return loss.detach()


def fit(descent: Descent, round_number: int, corrections: Sequence[Correction] = ()) -> Fit:
    """Train for one round, with a new optimiser: the old state belonged to another model."""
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


def relative_adamw(
    parameters: Sequence[nn.Parameter], lr: float, weight_decay: float
) -> torch.optim.AdamW:
    """Return an AdamW in which each convolution steps in proportion to the size of its weights.

    Once BatchNorm is folded into them, one layer's weights can be a sixteenth the size of the next
    one's, and nothing re-centres their outputs.
    """
    convolutions = [each for each in parameters if each.ndim == 4]
    groups = [{"params": [each for each in parameters if each.ndim != 4], "lr": lr}]
    for weights in convolutions:
        size = float(weights.detach().square().mean().sqrt())
        groups.append({"params": [weights], "lr": lr * size / _USUAL_SIZE})

    def centre(*_: object) -> None:
        """Centre each filter's gradient, whose mean would shift its whole output."""
        for weights in convolutions:
            if weights.grad is not None:
                weights.grad -= weights.grad.mean((1, 2, 3), keepdim=True)

    optimiser = torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)
    optimiser.register_step_pre_hook(centre)
    return optimiser
