"""AdamW for convolutions whose BatchNorm has been folded in.

Folding leaves one layer's weights a sixteenth the size of the next one's, and nothing re-centres
their outputs. So each convolution steps in proportion to its size, and its gradient is centred.
"""

from collections.abc import Sequence

import torch
from torch import nn

_USUAL_SIZE = 0.07
"""A convolution whose weights have this root mean square steps at the rate given."""


def relative_adamw(
    parameters: Sequence[nn.Parameter], lr: float, weight_decay: float
) -> torch.optim.AdamW:
    convolutions = [each for each in parameters if each.ndim == 4]
    groups = [{"params": [each for each in parameters if each.ndim != 4], "lr": lr}]
    for weights in convolutions:
        size = float(weights.detach().square().mean().sqrt())
        groups.append({"params": [weights], "lr": lr * size / _USUAL_SIZE})

    def centre(*_: object) -> None:
        """Inputs are all positive, so a filter's mean gradient would shift its whole output."""
        for weights in convolutions:
            if weights.grad is not None:
                weights.grad -= weights.grad.mean((1, 2, 3), keepdim=True)

    optimiser = torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)
    optimiser.register_step_pre_hook(centre)
    return optimiser
