"""SCAFFOLD: each step follows g − cᵢ + c, where cᵢ is the site's usual gradient, c the fleet's.

cᵢ is the mean gradient of the site's last round. Under plain descent that equals
cᵢ − c + (base − w) / (steps · lr), and it stays right under momentum and AdamW.
"""

import numpy as np
import torch

from spanwise.federation.layout import Tensors
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.models.kind import METHOD
from spanwise_edge.learning.models.network import Network, arrays
from spanwise_edge.learning.training.methods.method import LocalRound, Method
from spanwise_edge.learning.training.site_model import is_personal
from spanwise_edge.learning.training.trainer import Descent

VARIATE = f"{METHOD}variate."


class Scaffold(Method):
    def __init__(self, local: LocalRound) -> None:
        super().__init__(local)
        self._shift = {
            name: torch.tensor(
                local.base[VARIATE + name] - local.kept.get(VARIATE + name, 0), device=value.device
            )
            for name, value in self.network.trained_parameters().items()
            if name in local.base
        }
        self._sums = {name: torch.zeros_like(shift) for name, shift in self._shift.items()}
        self._steps = 0

    @classmethod
    def first_statistics(cls, task: Task, network: Network) -> Tensors:
        return {
            VARIATE + name: np.zeros(value.shape, np.float32)
            for name, value in network.trained_parameters().items()
            if not is_personal(task, name)
        }

    def correct(self, descent: Descent) -> None:
        self._steps += 1
        for name, gradient in self.gradients().items():
            self._sums[name] += gradient
            gradient += self._shift[name]

    def finish(self) -> None:
        variates = arrays({VARIATE + k: total / self._steps for k, total in self._sums.items()})
        self.round.kept.update(variates)
        self.round.sent.update(variates)
