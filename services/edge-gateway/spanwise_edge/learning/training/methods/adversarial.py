"""Domain-adversarial training, with no other site's features at hand.

A discriminator learns to tell this site's features from draws of a Gaussian that has the fleet's
mean and spread for the same class. The encoder learns to fool it. The discriminator stays here.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from spanwise_edge.learning.models.kind import METHOD
from spanwise_edge.learning.training.methods.alignment import Alignment
from spanwise_edge.learning.training.methods.method import LocalRound

DISCRIMINATOR = f"{METHOD}discriminator"
_LR = 1.0
_DECAY = 0.01


class Adversarial(Alignment):
    def __init__(self, local: LocalRound) -> None:
        super().__init__(local)
        self._mean, square = self.fleet.chunk(2, dim=1)
        self._spread = (square - self._mean.square()).clamp(min=0).sqrt()
        kept = local.kept.get(DISCRIMINATOR)
        self._weights = torch.zeros(self.fleet.shape) if kept is None else torch.tensor(kept)
        self._weights = self._weights.to(self.device).requires_grad_()
        self._generator = torch.Generator().manual_seed(local.seed)

    @staticmethod
    def summary(directions: Tensor) -> Tensor:
        return torch.cat([directions, directions.square()], 1)

    def distance(self, directions: Tensor, classes: Tensor) -> Tensor:
        noise = torch.randn(directions.shape, generator=self._generator).to(self.device)
        drawn = self._mean[classes] + self._spread[classes] * noise
        mistakes = softplus(-self._is_local(directions.detach(), classes, self._weights))
        mistakes = mistakes + softplus(self._is_local(drawn, classes, self._weights))
        (gradient,) = torch.autograd.grad(mistakes.mean(), self._weights)
        self._weights = ((1 - _DECAY) * self._weights - _LR * gradient).detach().requires_grad_()
        return softplus(self._is_local(directions, classes, self._weights.detach())).mean()

    def finish(self) -> None:
        super().finish()
        self.round.kept[DISCRIMINATOR] = self._weights.detach().cpu().numpy()

    def _is_local(self, directions: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
        """A quadratic logit for each class, which is the best there is between two Gaussians."""
        return ((self.summary(directions) - self.fleet[classes]) * weights[classes]).sum(1)
