"""Maximum mean discrepancy between a site's features and the fleet's, under a Gaussian kernel.

Random Fourier features φ stand for the kernel, so MMD² = |mean φ(site) − mean φ(fleet)|², and the
fleet's side is a single mean.
"""

from functools import cache

import torch
from torch import Tensor

from spanwise_edge.learning.training.methods.alignment import Alignment

FREQUENCIES = 128
BANDWIDTH = 0.7


class Mmd(Alignment):
    @staticmethod
    def summary(directions: Tensor) -> Tensor:
        phases = directions @ _frequencies(directions.shape[1]).to(directions.device)
        return torch.cat([phases.cos(), phases.sin()], 1) / FREQUENCIES**0.5

    def distance(self, directions: Tensor, classes: Tensor) -> Tensor:
        """Return MMD² over pairs of different rows: pairing a row with itself punishes spread."""
        gaps = self.summary(directions) - self.fleet[classes]
        pairs = (classes[:, None] == classes).fill_diagonal_(False)
        return (gaps @ gaps.T)[pairs].sum() / pairs.sum().clamp(min=1)


@cache
def _frequencies(width: int) -> Tensor:
    """The same at every site."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(width, FREQUENCIES, generator=generator) / BANDWIDTH
