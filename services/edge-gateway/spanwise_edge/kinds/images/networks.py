"""The networks of image tasks. They take bytes, shaped (rows, 3, height, width)."""

import torch
from torch import Tensor, nn

from spanwise_edge.kinds.images.contrast import Contrast
from spanwise_edge.kinds.images.resnet import WIDTHS, ResNet18, channel_means
from spanwise_edge.learning import device
from spanwise_edge.learning.dense import Dense
from spanwise_edge.learning.network import Network

_IMAGENET_MEAN = 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_IMAGENET_SPREAD = 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def scaled(pixels: Tensor) -> Tensor:
    centred = pixels - _IMAGENET_MEAN.to(pixels.device)
    return channels_last(centred.div_(_IMAGENET_SPREAD.to(pixels.device)))


def channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def pooled(maps: list[Tensor]) -> Tensor:
    """The maximum keeps a small defect that the mean would dilute."""
    return torch.cat([pool for x in maps for pool in (channel_means(x), _maxima(x))], 1).float()


def _maxima(x: Tensor) -> Tensor:
    if x.requires_grad:  # the gradient of `amax` costs three more passes over the map
        return nn.functional.max_pool2d(x, x.shape[2:]).flatten(1)
    return x.amax((2, 3))


def frozen_features(backbone: ResNet18, pixels: Tensor) -> Tensor:
    """Of all four stages: cracks are texture, which the early ones see best. The root evens out
    their long tails."""
    with device.fast_precision(pixels.device, pixels):
        return (pooled(backbone(scaled(pixels))) + 1e-6).sqrt()


class FrozenResNet(Dense):
    def __init__(self, classes: int, hidden: int, standardise: bool) -> None:
        super().__init__(2 * sum(WIDTHS), hidden, classes, standardise)
        self.backbone = ResNet18().requires_grad_(False)
        pools = [width for width in WIDTHS for _ in range(2)]
        self.contrast = nn.Identity() if standardise else Contrast(pools)

    def embed(self, inputs: Tensor) -> Tensor:
        return frozen_features(self.backbone, inputs)

    def encode(self, embedded: Tensor) -> Tensor:
        return super().encode(self.contrast(embedded))


class SmallCnn(Network):
    """Needs no download. Group normalisation has no running statistics to merge."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential()
        for width_in, width in ((3, 16), (16, 32), (32, 64)):
            self.encoder.extend(
                [nn.Conv2d(width_in, width, 3, 2, 1), nn.GroupNorm(4, width), nn.ReLU()]
            )
        self.head = nn.Linear(2 * 64, classes)

    def encode(self, embedded: Tensor) -> Tensor:
        return nn.functional.layer_norm(pooled([self.encoder(scaled(embedded))]), (2 * 64,)) / 4
