"""DP-SGD (Abadi et al., 2016), in which the thing clipped is a file or a group, and not a row."""

import math
import secrets
from collections.abc import Iterator
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from spanwise import noise
from spanwise_edge.kinds.kind import Recipe
from spanwise_edge.learning.dense import Dense
from spanwise_edge.learning.site import Site
from spanwise_edge.learning.trainer import Descent
from spanwise_edge.privacy import clipping
from spanwise_edge.privacy.accountant import accountant
from spanwise_edge.privacy.ledger import VOTES_SHARE, Ledger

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


class PrivateDescent(Descent):
    """One round. Its steps and its noise depend on the settings and the ledger, never on data."""

    def __init__(self, site: Site, ledger: Ledger) -> None:
        network, privacy = site.network, ledger.terms
        is_linear = isinstance(network, Dense) and not len(network.encoder)
        recipe = _recipe(site, is_linear)
        # With a known seed, one file's presence would shift how every later one is augmented.
        super().__init__(site.kind, network, site.data.train, recipe, secrets.randbits(63))
        self._units = torch.from_numpy(np.unique(self.examples.groups, return_inverse=True)[1])
        self._count = int(self._units.max()) + 1
        self._rate = privacy.sample_rate
        self._steps = math.ceil(recipe.epochs / self._rate)
        self._clip = privacy.clip or (_LINEAR_CLIP if is_linear else 1.0)
        self._linear = self._linear_head() if is_linear else None

        books, share = accountant(privacy), ledger.next_share * (1 - VOTES_SHARE)
        self._noise = books.noise(share * (1 - _COUNT_SHARE), self._steps, self._rate)
        counted = self._count + books.noise(share * _COUNT_SHARE) * noise.gaussian(1)[0]
        self.size = ledger.size + (counted - ledger.size) / min(ledger.updates + 1, _COUNT_MEMORY)
        self.weight = max(self.size, _LEAST_SIZE * books.noise(1), 1.0)
        """What gradients are divided by, and so the update's weight."""

    def batches(self) -> Iterator[Tensor]:
        """Poisson samples, each as a mark for every unit."""
        for _ in range(self._steps):
            yield torch.from_numpy(noise.uniform(self._count) < self._rate)

    def gradient(self, rows: Tensor) -> Tensor:
        """The loss is withheld."""
        parameters = list(self.network.trained_parameters().values())
        if self._linear:
            chosen = rows[self._units].to(self.device)
            total = self._noised(self._linear_sum(self._linear, chosen))
            gradients = [total[:, :-1], total[:, -1] * _BIAS_INPUT]
        else:
            members = self._units.argsort(stable=True).split(self._units.bincount().tolist())
            units = compress(members, rows.tolist())
            sums = clipping.one_by_one(parameters, units, super().gradient, self._clip)
            gradients = list(map(self._noised, sums))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient)
        return torch.tensor(math.nan)

    def _noised(self, total: Tensor) -> Tensor:
        drawn = torch.from_numpy(noise.gaussian(total.numel())).view(total.shape).to(total.device)
        return ((total + self._noise * drawn) / (self._rate * self.weight)).float()

    @torch.no_grad()
    def _linear_head(self) -> clipping.LinearHead:
        features = self.network.encode(self.examples.inputs.to(self.device))
        return clipping.LinearHead(features, self._units.to(self.device), _BIAS_INPUT)

    def _linear_sum(self, linear: clipping.LinearHead, chosen: Tensor) -> Tensor:
        head = self.network.head
        assert isinstance(head, nn.Linear)
        weights = torch.cat([head.weight, head.bias[:, None] / _BIAS_INPUT], 1).detach()
        outputs = linear.outputs(weights).requires_grad_()
        losses = self.kind.losses(outputs, self.examples.targets.to(self.device))
        return linear.clipped_sum(torch.autograd.grad(losses.sum(), outputs)[0], chosen, self._clip)


def _recipe(site: Site, is_linear: bool) -> Recipe:
    """A linear head travels the same distance however many rounds it has: noise grows with that.

    Classes are never balanced, since a weight from their counts ties each file to all the others.
    """
    privacy, recipe = site.task.privacy, site.kind.recipe()
    if is_linear:
        epochs = math.ceil(_LINEAR_STEPS / privacy.rounds * privacy.sample_rate)
        steps = privacy.rounds * epochs / privacy.sample_rate
        lr = _LINEAR_LR * _LINEAR_STEPS / steps
        recipe = Recipe(epochs=epochs, batch_size=1, lr=lr, momentum=0.0)
    return recipe.under(site.task.training.model_copy(update={"balance": False}))
