"""DP-SGD (Abadi et al., 2016), in which the thing clipped is a file or a group, and not a row.

A unit's gradient is that of its rows' mean loss, over `clip`. If not finite, it counts as zero.
"""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from spanwise.federation import noise
from spanwise.federation.tasks.privacy import VOTES_SHARE
from spanwise_edge.learning.models.kind import Recipe
from spanwise_edge.learning.models.network import Dense
from spanwise_edge.learning.training.privacy.accountant import accountant
from spanwise_edge.learning.training.privacy.ledger import Ledger
from spanwise_edge.learning.training.site_model import SiteModel
from spanwise_edge.learning.training.trainer import Descent

_MOST_ROWS = 32

_COUNT_SHARE = 0.02
"""Of each round's budget, to count the site's units."""
_COUNT_MEMORY = 10
_LEAST_SIZE = 100
"""In spreads of the whole budget's noise. Dividing by less would let the noise swamp the model."""
_BIAS_INPUT = 0.2
"""Beside features of length 1, a bias with an input of 1 would take half of the clipped length."""
_LINEAR_STEPS = 180
_LINEAR_LR = 2.5
_LINEAR_CLIP = 0.2


def one_by_one(
    parameters: Sequence[Tensor],
    units: Iterable[Tensor],
    backward: Callable[[Tensor], object],
    clip: float,
) -> list[Tensor]:
    """Sum units' clipped gradients, for any network. `backward` adds that of some rows' loss."""
    sums = [torch.zeros_like(parameter) for parameter in parameters]
    for rows in units:
        for parameter in parameters:
            parameter.grad = None
        parts = rows.tensor_split(math.ceil(len(rows) / _MOST_ROWS))
        for part in parts:
            backward(part)
        reached = [(t, p.grad) for t, p in zip(sums, parameters, strict=True) if p.grad is not None]
        length = float(torch.nn.utils.get_total_norm([gradient for _, gradient in reached]))
        for total, gradient in reached if math.isfinite(length) else ():
            total.add_(gradient, alpha=1 / max(length, clip * len(parts)))
    return sums


class LinearHead:
    """Fast clipping for one linear layer, where a row's gradient is its error times its input."""

    def __init__(self, features: Tensor, units: Tensor, bias_input: float) -> None:
        """Keep the features, with one more, of value `bias_input`, whose weight is the bias."""
        rows = torch.nn.functional.pad(features, (0, 1), value=bias_input)
        self._rows = rows.where(rows.isfinite().all(1, keepdim=True), 0)
        self._lengths = self._rows.norm(dim=1)
        self._units, self._sizes = units, torch.bincount(units)

    def outputs(self, weights: Tensor) -> Tensor:
        return (weights @ self._rows.T).T

    def clipped_sum(self, errors: Tensor, chosen: Tensor, clip: float) -> Tensor:
        """Sum the clipped gradients of `chosen` rows, from each loss's gradient at the outputs."""
        errors = errors.nan_to_num(0, 0, 0) * (chosen / self._sizes[self._units])[:, None]
        if len(self._sizes) == len(self._rows):
            lengths = errors.norm(dim=1) * self._lengths
        else:
            lengths = sum(map(self._squares, errors.T), torch.tensor(0.0)).sqrt()[self._units]
        return (errors / lengths.nan_to_num(torch.inf).clamp(min=clip)[:, None]).T @ self._rows

    def _squares(self, errors: Tensor) -> Tensor:
        sums = self._rows.new_zeros(len(self._sizes), self._rows.shape[1])
        return sums.index_add_(0, self._units, errors[:, None] * self._rows).square_().sum(1)


class PrivateDescent(Descent):
    """One round of DP-SGD. Its steps and noise depend on settings and the ledger, never on data."""

    def __init__(self, site_model: SiteModel, ledger: Ledger) -> None:
        network, privacy = site_model.network, ledger.terms
        is_linear = isinstance(network, Dense) and not len(network.encoder)
        recipe = _recipe(site_model, is_linear)
        # With a known seed, one file's presence would shift how every later one is augmented.
        super().__init__(
            site_model.kind, network, site_model.data.train, recipe, secrets.randbits(63)
        )
        self._units = torch.from_numpy(np.unique(self.examples.groups, return_inverse=True)[1])
        self._count = int(self._units.max()) + 1
        self._rate = privacy.sample_rate
        self._steps = math.ceil(recipe.epochs / self._rate)
        self._clip = privacy.clip or (_LINEAR_CLIP if is_linear else 1.0)
        self._linear = self._linear_head() if is_linear else None

        accounting, share = accountant(privacy), ledger.next_share * (1 - VOTES_SHARE)
        self._noise = accounting.noise(share * (1 - _COUNT_SHARE), self._steps, self._rate)
        counted = self._count + accounting.noise(share * _COUNT_SHARE) * noise.gaussian(1)[0]
        self.size = ledger.size + (counted - ledger.size) / min(ledger.updates + 1, _COUNT_MEMORY)
        self.weight = max(self.size, _LEAST_SIZE * accounting.noise(1), 1.0)
        """What gradients are divided by, and so the update's weight."""

    def batches(self) -> Iterator[Tensor]:
        """Yield Poisson samples, each as a mask over the units."""
        for _ in range(self._steps):
            yield torch.from_numpy(noise.uniform(self._count) < self._rate)

    def gradient(self, rows: Tensor) -> Tensor:
        """Leave the clipped, noised gradient on the parameters. The loss is withheld, as NaN."""
        parameters = list(self.network.trained_parameters().values())
        if self._linear:
            chosen = rows[self._units].to(self.device)
            total = self._noised(self._linear_sum(self._linear, chosen))
            gradients = [total[:, :-1], total[:, -1] * _BIAS_INPUT]
        else:
            members = self._units.argsort(stable=True).split(self._units.bincount().tolist())
            units = compress(members, rows.tolist())
            sums = one_by_one(parameters, units, super().gradient, self._clip)
            gradients = list(map(self._noised, sums))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient)
        return torch.tensor(math.nan)

    def _noised(self, total: Tensor) -> Tensor:
        drawn = torch.from_numpy(noise.gaussian(total.numel())).view(total.shape).to(total.device)
        return ((total + self._noise * drawn) / (self._rate * self.weight)).float()

    @torch.no_grad()
    def _linear_head(self) -> LinearHead:
        features = self.network.encode(self.examples.inputs.to(self.device))
        return LinearHead(features, self._units.to(self.device), _BIAS_INPUT)

    def _linear_sum(self, linear: LinearHead, chosen: Tensor) -> Tensor:
        head = self.network.head
        assert isinstance(head, nn.Linear)
        weights = torch.cat([head.weight, head.bias[:, None] / _BIAS_INPUT], 1).detach()
        outputs = linear.outputs(weights).requires_grad_()
        losses = self.kind.losses(outputs, self.examples.targets.to(self.device))
        return linear.clipped_sum(torch.autograd.grad(losses.sum(), outputs)[0], chosen, self._clip)


def _recipe(site_model: SiteModel, is_linear: bool) -> Recipe:
    """A linear head travels the same distance however many rounds it has: noise grows with that.

    Classes are never balanced, since a weight from their counts ties each file to all the others.
    """
    privacy, recipe = site_model.task.privacy, site_model.kind.recipe()
    if is_linear:
        epochs = math.ceil(_LINEAR_STEPS / privacy.rounds * privacy.sample_rate)
        steps = privacy.rounds * epochs / privacy.sample_rate
        lr = _LINEAR_LR * _LINEAR_STEPS / steps
        recipe = Recipe(epochs=epochs, batch_size=1, lr=lr, momentum=0.0)
    return recipe.under(site_model.task.training.model_copy(update={"balance": False}))
