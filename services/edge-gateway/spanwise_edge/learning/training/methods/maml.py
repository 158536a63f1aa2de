"""First-order MAML: descend on the loss that remains after one step of adapting to the site.

The gradient at w is replaced by that at w − α·∇f(w), on an independent batch. The fleet's model is
then a start from which a few labels go far, and not the best model as it stands.
"""

import torch

from spanwise_edge.learning.training.methods.method import Method
from spanwise_edge.learning.training.trainer import Descent


class Maml(Method):
    def correct(self, descent: Descent) -> None:
        moved = [p for p in self.network.trained_parameters().values() if p.grad is not None]
        before = [parameter.detach().clone() for parameter in moved]
        with torch.no_grad():
            for parameter in moved:
                parameter.sub_(parameter.grad, alpha=self.settings.meta_lr)  # type: ignore[arg-type]
                parameter.grad = None
        order = torch.randperm(len(descent.examples), generator=descent.generator)
        descent.gradient(order[: descent.recipe.batch_size])
        with torch.no_grad():
            for parameter, value in zip(moved, before, strict=True):
                parameter.copy_(value)
