"""FedProx: μ/2 · |w − base|² joins the loss, so a site cannot drift far in a round.

It is added to the gradient, since per-example clipping would drop a term of the loss.
"""

import torch

from spanwise_edge.learning.training.methods.method import LocalRound, Method
from spanwise_edge.learning.training.trainer import Descent


class FedProx(Method):
    def __init__(self, local: LocalRound) -> None:
        super().__init__(local)
        self._parameters = self.network.trained_parameters()
        self._base = {
            name: torch.tensor(local.base[name], device=parameter.device)
            for name, parameter in self._parameters.items()
            if name in local.base
        }

    def correct(self, descent: Descent) -> None:
        for name, gradient in self.gradients().items():
            moved = self._parameters[name].detach() - self._base[name]
            gradient.add_(moved, alpha=self.settings.proximal)
