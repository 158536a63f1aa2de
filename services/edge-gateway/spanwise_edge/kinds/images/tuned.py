"""ResNets whose stages are trained with their head."""

import torch
from torch import Tensor, nn

from spanwise_edge.kinds.images.networks import channels_last, pooled, scaled
from spanwise_edge.kinds.images.resnet import WIDTHS, ResNet18
from spanwise_edge.learning import device
from spanwise_edge.learning.network import Network, Standardiser

_FIRST_LATER_STAGE = 2
_OBSERVED_ROWS = 128
_ROWS_AT_ONCE = 16
_LEAST_VARIANCE = 0.01
"""As a share of the mean variance. Training may wake a channel that was dead."""


class TunedResNet(Network):
    """A linear head on each stage's means and maxima.

    What tells one image from another is a small part of them. Standardising by the fleet's moments
    brings it out, so the head learns in a round or two, and the stages can then move gently.
    """

    def __init__(self, backbone: ResNet18, features: int, classes: int, standardise: bool) -> None:
        super().__init__()
        self.backbone = backbone
        if standardise:
            self.statistics["features"] = Standardiser(features, _LEAST_VARIANCE)
        # A random head's first gradients would undo what the stages have learned.
        self.head = head = nn.Linear(features, classes)
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)

    def maps(self, embedded: Tensor) -> list[Tensor]:
        return self.backbone(scaled(embedded))

    def encode(self, embedded: Tensor) -> Tensor:
        if "features" in self.statistics:
            features = self._features(embedded)
            return self.statistics["features"](features) * features.shape[1] ** 0.5
        pools = [pool for x in self.maps(embedded) for pool in pooled([x]).chunk(2, 1)]
        return torch.cat([nn.functional.layer_norm(pool, pool.shape[1:]) for pool in pools], 1)

    @torch.no_grad()
    def observed(self, embedded: Tensor) -> Tensor:
        """Of rows spread evenly over the site's, since each costs a pass through the network."""
        rows = torch.linspace(0, len(embedded) - 1, min(len(embedded), _OBSERVED_ROWS)).long()
        where = next(self.parameters()).device
        with device.fast_precision(where, embedded):
            return torch.cat(
                [self._features(x.to(where)) for x in embedded[rows].split(_ROWS_AT_ONCE)]
            )

    def _features(self, embedded: Tensor) -> Tensor:
        return (pooled(self.maps(embedded)) + 1e-3).sqrt()


class FullResNet(TunedResNet):
    def __init__(self, classes: int, gated: bool, scratch: bool, standardise: bool) -> None:
        backbone = ResNet18(range(len(WIDTHS) if gated else 0), scratch)
        super().__init__(backbone, 2 * sum(WIDTHS), classes, standardise and not scratch)


class LaterResNet(TunedResNet):
    """Trains the last two stages, on what the first two gave once."""

    def __init__(self, classes: int, gated: bool, standardise: bool) -> None:
        backbone = ResNet18(range(_FIRST_LATER_STAGE, len(WIDTHS) if gated else 0))
        for frozen in (backbone.conv1, backbone.stages[:_FIRST_LATER_STAGE]):
            frozen.requires_grad_(False)
        super().__init__(backbone, 2 * sum(WIDTHS[_FIRST_LATER_STAGE - 1 :]), classes, standardise)

    def embed(self, inputs: Tensor) -> Tensor:
        with device.fast_precision(inputs.device, inputs):
            return self.backbone(scaled(inputs), stop=_FIRST_LATER_STAGE)[-1]

    def maps(self, embedded: Tensor) -> list[Tensor]:
        first = channels_last(embedded.float())
        return [first, *self.backbone(first, start=_FIRST_LATER_STAGE)]
