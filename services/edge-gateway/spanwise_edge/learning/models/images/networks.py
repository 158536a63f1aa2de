"""The networks of image tasks. They take bytes, shaped (rows, 3, height, width).

Most of a feature vector's length is the same for every image, and under differential privacy that
part would use up the clipped length. Made-up textures show where it points, and cost no privacy.
"""

from collections.abc import Sequence
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from spanwise.federation.tasks.images import ImageModel
from spanwise_edge.learning.models import network
from spanwise_edge.learning.models.images import dinov2, marks
from spanwise_edge.learning.models.images.dinov2 import DinoV2
from spanwise_edge.learning.models.images.resnet import WIDTHS, ResNet18, channel_means
from spanwise_edge.learning.models.network import Centring, Dense, Network, Solved, Standardiser

_TEXTURES = 64
_TEXTURE_PX = 128

_IMAGENET_MEAN = 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_IMAGENET_SPREAD = 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)

_FIRST_LATER_STAGE = 2
_FLOOR, _GENTLE_FLOOR = 1e-6, 1e-3
"""Added under the root of features that are frozen, and of those that are trained."""
_OBSERVED_ROWS = 128
_ROWS_AT_ONCE = 16
_LEAST_VARIANCE = 0.01
"""As a share of the mean variance. Training may wake a channel that was dead."""


class Contrast(nn.Module):
    """A layer that scales each pool of features to length 1, less the direction all share."""

    usual: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self._widths = list(widths)
        self.register_buffer("usual", torch.zeros(sum(widths)))

    def observe(self, features: Tensor) -> None:
        means = [normalize(pool.mean(0), dim=0) for pool in self._pools(features)]
        self.usual.copy_(torch.cat(means))

    def forward(self, features: Tensor) -> Tensor:
        pairs = zip(self._pools(features), self.usual.split(self._widths), strict=True)
        rests = [pool - (pool @ usual)[..., None] * usual for pool, usual in pairs]
        return torch.cat([normalize(rest, dim=-1) for rest in rests], -1)

    def _pools(self, features: Tensor) -> list[Tensor]:
        pools = features.split(self._widths, -1)
        return [normalize(pool - pool.mean(-1, keepdim=True), dim=-1) for pool in pools]


def textures(side: int = _TEXTURE_PX) -> Tensor:
    """Return power-law noise of many grains, blurs, contrasts and tints. Always the same."""
    generator = torch.Generator().manual_seed(0)

    def between(low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(_TEXTURES, channels, 1, 1, generator=generator)

    cycles = torch.hypot(torch.fft.fftfreq(side)[:, None], torch.fft.rfftfreq(side))
    spectrum = cycles.clamp(min=1 / side) ** -between(0.2, 1.8) * (cycles > 0)
    spectrum *= torch.exp(-((cycles * between(0, 5)) ** 2))
    white = torch.randn(_TEXTURES, 3, side, side, generator=generator)
    grain = torch.fft.irfft2(torch.fft.rfft2(white) * spectrum)
    grain /= grain.std((2, 3), keepdim=True)
    pattern = between(0.7, 3.8).exp() * (grain[:, :1] + between(0, 0.6) ** 2 * grain)
    return (between(60, 210) + between(-15, 15, 3) + pattern).clamp(0, 255).to(torch.uint8)


def scaled(pixels: Tensor) -> Tensor:
    centred = pixels - _IMAGENET_MEAN.to(pixels.device)
    return channels_last(centred.div_(_IMAGENET_SPREAD.to(pixels.device)))


def channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def pooled(maps: list[Tensor]) -> Tensor:
    """Return each channel's mean and maximum. The maximum keeps a small defect undiluted."""
    return torch.cat([pool for x in maps for pool in (channel_means(x), _maxima(x))], 1).float()


def _maxima(x: Tensor) -> Tensor:
    if x.requires_grad:  # the gradient of `amax` costs three more passes over the map
        return nn.functional.max_pool2d(x, x.shape[2:]).flatten(1)
    return x.amax((2, 3))


def frozen_features(backbone: ResNet18, pixels: Tensor) -> Tensor:
    """Return the pooled features of all four stages, since the early ones see cracks best. The root
    evens out their long tails."""
    with network.fast_precision(pixels.device, pixels):
        return (pooled(backbone(scaled(pixels))) + _FLOOR).sqrt()


def patch_tokens(backbone: DinoV2, pixels: Tensor) -> Tensor:
    """Return DINOv2's tokens, shaped (rows, 1 + patches, width), with the class token first."""
    with network.fast_precision(pixels.device, pixels):
        return backbone(scaled(pixels)).float()


def _matrices(backbone: DinoV2) -> list[str]:
    layers = backbone.named_modules(prefix="backbone")
    return [f"{name}.weight" for name, at in layers if isinstance(at, nn.Linear | nn.Conv2d)]


class Frozen(Dense):
    """A head on the features of a pretrained network that never changes."""

    def __init__(self, settings: ImageModel, standardise: bool) -> None:
        pools = [w for w in WIDTHS for _ in range(2)] if settings.is_resnet else [dinov2.WIDTH] * 3
        super().__init__(sum(pools), settings.hidden, len(settings.labels), standardise, Centring)
        self.backbone = ResNet18() if settings.is_resnet else DinoV2(settings.size_px)
        self.backbone.requires_grad_(False)
        if not settings.is_resnet:
            self.embed_rows = 8  # whose tokens fit the processor's cache
        self._is_solved = settings.is_solved
        self.contrast = nn.Identity() if standardise or self._is_solved else Contrast(pools)

    def roundable(self) -> list[str]:
        if isinstance(self.backbone, ResNet18):  # release 0.1.0 reads it, and it may be tuned later
            return []
        return _matrices(self.backbone)

    def embed(self, inputs: Tensor) -> Tensor:
        if isinstance(self.backbone, ResNet18):
            return frozen_features(self.backbone, inputs)
        tokens = patch_tokens(self.backbone, inputs)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1), tokens[:, 1:].amax(1)], 1)

    def encode(self, embedded: Tensor) -> Tensor:
        return embedded if self._is_solved else super().encode(self.contrast(embedded))


class MarkReader(Solved):
    """A solved head on DINOv2's responses to kinds of mark, scaled to a length of 1."""

    def __init__(self, settings: ImageModel) -> None:
        super().__init__(marks.FEATURES, len(settings.labels))
        self.backbone = DinoV2(settings.size_px).requires_grad_(False)
        self.marks = marks.MarkFilters()

    def roundable(self) -> list[str]:
        return _matrices(self.backbone)

    def embed(self, inputs: Tensor) -> Tensor:
        return self.marks(patch_tokens(self.backbone, inputs))

    def encode(self, embedded: Tensor) -> Tensor:
        return normalize(embedded, dim=-1)


@cache
@torch.no_grad()
def mark_filters(weights: str) -> marks.MarkFilters:
    """Return the filters that suit these weights of DINOv2, for tiles of any size."""
    backbone = DinoV2(marks.SIDE_PX)
    backbone.load_pretrained(weights)
    return marks.MarkFilters.fitted(partial(patch_tokens, backbone))


class SmallCnn(Network):
    """A small network that needs no download. GroupNorm has no running statistics to merge."""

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


class TunedResNet(Network):
    """A linear head on each stage's means and maxima.

    What tells one image from another is a small part of them. Taking away the fleet's mean
    brings it out, so the head learns in a round or two, and the stages can then move gently.
    """

    def __init__(self, backbone: ResNet18, features: int, classes: int, standardise: bool) -> None:
        super().__init__()
        self.backbone = backbone
        if standardise:
            self.statistics["features"] = Centring(features)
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
        """Return the features of an even sample of rows, since each costs a forward pass."""
        rows = torch.linspace(0, len(embedded) - 1, min(len(embedded), _OBSERVED_ROWS)).long()
        where = next(self.parameters()).device
        with network.fast_precision(where, embedded):
            return torch.cat(
                [self._features(x.to(where)) for x in embedded[rows].split(_ROWS_AT_ONCE)]
            )

    def _standardiser(self, size: int) -> Standardiser:
        return Standardiser(size, _LEAST_VARIANCE)

    def _features(self, embedded: Tensor) -> Tensor:
        return (pooled(self.maps(embedded)) + _GENTLE_FLOOR).sqrt()


class FullResNet(TunedResNet):
    def __init__(self, classes: int, gated: bool, scratch: bool, standardise: bool) -> None:
        backbone = ResNet18(range(len(WIDTHS) if gated else 0), scratch)
        super().__init__(backbone, 2 * sum(WIDTHS), classes, standardise and not scratch)


class SolvedResNet(TunedResNet):
    """A ResNet whose head starts as one that was solved on `frozen_features`, and so reads them as
    they are. That head reads every stage, so with `later` the first one's output is cached."""

    def __init__(self, classes: int, gated: bool, later: bool) -> None:
        first = _FIRST_LATER_STAGE if later else 0
        backbone = ResNet18(range(first, len(WIDTHS) if gated else 0))
        for frozen in (backbone.conv1, backbone.stages[:first]) if later else ():
            frozen.requires_grad_(False)
        super().__init__(backbone, 2 * sum(WIDTHS), classes, standardise=False)
        self._later = later

    def embed(self, inputs: Tensor) -> Tensor:
        with network.fast_precision(inputs.device, inputs):
            return self.backbone(scaled(inputs), stop=1)[-1] if self._later else inputs

    def maps(self, embedded: Tensor) -> list[Tensor]:
        if not self._later:
            return super().maps(embedded)
        first = channels_last(embedded.float())
        return [first, *self.backbone(first, start=1)]

    def encode(self, embedded: Tensor) -> Tensor:
        """Return the exact roots, with the gradient of gentler ones: a root is steep at zero."""
        pools = pooled(self.maps(embedded))
        gentle = (pools + _GENTLE_FLOOR).sqrt()
        return gentle + ((pools + _FLOOR).sqrt() - gentle).detach()


class LaterResNet(TunedResNet):
    """A ResNet that trains its last two stages, on the cached output of the first two."""

    def __init__(self, classes: int, gated: bool, standardise: bool) -> None:
        backbone = ResNet18(range(_FIRST_LATER_STAGE, len(WIDTHS) if gated else 0))
        for frozen in (backbone.conv1, backbone.stages[:_FIRST_LATER_STAGE]):
            frozen.requires_grad_(False)
        super().__init__(backbone, 2 * sum(WIDTHS[_FIRST_LATER_STAGE - 1 :]), classes, standardise)

    def embed(self, inputs: Tensor) -> Tensor:
        with network.fast_precision(inputs.device, inputs):
            return self.backbone(scaled(inputs), stop=_FIRST_LATER_STAGE)[-1]

    def maps(self, embedded: Tensor) -> list[Tensor]:
        first = channels_last(embedded.float())
        return [first, *self.backbone(first, start=_FIRST_LATER_STAGE)]
