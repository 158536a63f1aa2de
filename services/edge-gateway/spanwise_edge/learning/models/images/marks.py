"""Twenty features of an image, learned from generated marks, and so from nobody's data.

Noise for privacy grows with the number of features, and drowns DINOv2's 1,152. So lines, objects
and stains are drawn on generated surfaces, and each kind of mark gives one matched filter over the
patch tokens. An image's features are each filter's strongest response, and their spread.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor, nn

from spanwise.federation.tasks.images import PATCH_PX
from spanwise_edge.learning.models.images.dinov2 import WIDTH

SIDE_PX = 154
KINDS = 10
FEATURES = 2 * KINDS
_IMAGES_A_KIND = 30
_MARKED_SHARE = 0.1
"""A patch counts wholly as marked once so much of it is."""
_SHRINKAGE = 2.0
"""In mean variances, added to each: real surfaces vary in ways that generated ones do not."""


class MarkFilters(nn.Module):
    """A layer from DINOv2's tokens to the features, which are centred and partly whitened."""

    filters: Tensor
    centre: Tensor
    whitening: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(WIDTH, KINDS))
        self.register_buffer("centre", torch.zeros(FEATURES))
        self.register_buffer("whitening", torch.eye(FEATURES))

    def forward(self, tokens: Tensor) -> Tensor:
        responses = tokens[:, 1:] @ self.filters
        return (torch.cat([responses.amax(1), responses.std(1)], 1) - self.centre) @ self.whitening

    @classmethod
    def fitted(cls, tokens_of: Callable[[Tensor], Tensor]) -> "MarkFilters":
        """Return the filters for a network, which `tokens_of` runs on images of `SIDE_PX`."""
        pixels, masks = (
            torch.from_numpy(np.stack(each)).float()
            for each in zip(*_Painter().images(), strict=True)
        )
        tokens = torch.cat([tokens_of(part) for part in pixels.split(KINDS + 1)])
        marked = (nn.functional.avg_pool2d(masks, PATCH_PX).flatten(1) / _MARKED_SHARE).clamp(max=1)
        patches, layer = tokens[:, 1:], cls()
        plain = patches[marked == 0]
        covariance = plain.T.cov()
        covariance += _SHRINKAGE * covariance.diagonal().mean() * torch.eye(WIDTH)
        weights, patches = (each.unflatten(0, (-1, KINDS + 1))[:, 1:] for each in (marked, patches))
        means = torch.einsum("ikp,ikpw->kw", weights, patches) / weights.sum((0, 2))[:, None]
        layer.filters.copy_(torch.linalg.solve(covariance, (means - plain.mean(0)).T))
        features = layer(tokens)
        variances, axes = torch.linalg.eigh(features.T.cov())
        layer.centre.copy_(features.mean(0))
        layer.whitening.copy_(axes * variances.clamp(min=1e-6 * variances[-1]) ** -0.25 @ axes.T)
        return layer


class _Painter:
    """Draws surfaces and marks, always the same. A picture is shaped (3, side, side), from 0 to
    255, and a mask (side, side), from 0 to 1."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._between = self._random.uniform

    def images(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield pictures with their masks: a plain surface, then one of each kind of mark."""
        for _ in range(_IMAGES_A_KIND):
            yield self._surface().clip(0, 255), np.zeros((SIDE_PX, SIDE_PX))
            for mask, paint in (
                (self._line(1, 3), self._darker),
                (self._line(3, 10), self._darker),
                (self._line(1, 8), self._lighter),
                (self._blob(), self._coloured),
                (self._blob(), self._grey),
                (self._polygon(), self._coloured),
                (self._stain(), self._darker),
                (self._stain(), self._lighter),
                (self._stain(), self._coloured),
                (self._pits(2.5), self._darker),
            ):
                surface = self._surface()
                yield (surface + mask * (paint(surface) - surface)).clip(0, 255), mask

    def _surface(self) -> np.ndarray:
        """Return a texture. Half have straight bands, as joints and rails are, and half pores."""
        surface, between = self._texture(15), self._between
        heading = between(0, np.pi)
        for _ in range(self._random.integers(1, 12) * self._random.integers(2)):
            angle = heading + self._random.normal(0, 0.15) + (between() < 0.3) * np.pi / 2
            reach = np.array([np.cos(angle), np.sin(angle)]) * between(0.25, 2) * SIDE_PX
            ends = between(0, SIDE_PX, 2) + np.array([-reach, reach])
            band = self._drawn(ends, int(np.exp(between(1, 5)))) * between(0.3, 1)
            surface += band * (self._texture(25) - surface)
        return surface * (1 + self._random.integers(2) * self._pits(3.2) * between(-0.7, 0.3))

    def _line(self, thinnest: int, widest: int) -> np.ndarray:
        normal = self._random.normal
        angles = self._between(0, 2 * np.pi) + normal(0, 0.08, 60).cumsum() + normal(0, 0.5, 60)
        points = np.c_[np.cos(angles), np.sin(angles)].cumsum(0) * self._between(1.5, 4)
        points += self._between(0.15, 0.85, 2) * SIDE_PX - points[30]
        line = self._drawn(points, int(self._random.integers(thinnest, widest)))
        return line * (1 + 0.3 * self._grain(0.2, 1.8)).clip(0, 1)

    def _blob(self) -> np.ndarray:
        centre, radius = self._between(0.2, 0.8, (2, 1, 1)) * SIDE_PX, self._between(8, 45)
        distance = np.hypot(*np.mgrid[:SIDE_PX, :SIDE_PX] - centre)
        return ((radius * (1 + 0.3 * self._grain(1.6, 2.4)) - distance) / 1.5).clip(0, 1)

    def _polygon(self) -> np.ndarray:
        corners = self._random.normal(0, self._between(8, 22), (self._random.integers(3, 9), 2))
        return self._drawn(self._between(0.2, 0.8, 2) * SIDE_PX + corners)

    def _stain(self) -> np.ndarray:
        return ((self._grain(1.5, 2.2) - self._between(0, 1.2)) * self._between(1, 8)).clip(0, 1)

    def _pits(self, rarest: float) -> np.ndarray:
        return (3 * (self._grain(0.5, 1.5) - self._between(1.5, rarest))).clip(0, 1)

    def _darker(self, surface: np.ndarray) -> np.ndarray:
        return surface * self._between(0.2, 0.7)

    def _lighter(self, surface: np.ndarray) -> np.ndarray:
        return 255 - (255 - surface) * self._between(0.1, 0.6)

    def _coloured(self, _: np.ndarray) -> np.ndarray:
        return self._texture(70) + 30 * self._grain(1.8, 2.5)

    def _grey(self, _: np.ndarray) -> np.ndarray:
        return self._texture(5) + 30 * self._grain(1.8, 2.5)

    def _texture(self, tint: float) -> np.ndarray:
        grain, between = self._grain(0.2, 1.8, (3,)), self._between
        pattern = np.exp(between(0.7, 3.5)) * (grain[0] + between(0, 0.6) ** 2 * grain)
        return between(60, 210) + between(-tint, tint, (3, 1, 1)) + pattern

    def _grain(self, finest: float, coarsest: float, layers: tuple[int, ...] = ()) -> np.ndarray:
        """Return power-law noise of spread 1, with an exponent between these two."""
        cycles = np.hypot(np.fft.fftfreq(SIDE_PX)[:, None], np.fft.rfftfreq(SIDE_PX))
        spectrum = cycles.clip(min=1 / SIDE_PX) ** -self._between(finest, coarsest) * (cycles > 0)
        spectrum *= np.exp(-((cycles * self._between(0, 5)) ** 2))
        white = self._random.standard_normal((*layers, SIDE_PX, SIDE_PX))
        grain = np.fft.irfft2(np.fft.rfft2(white) * spectrum)
        return grain / grain.std((-2, -1), keepdims=True)

    def _drawn(self, points: np.ndarray, half_pixels: int = 0) -> np.ndarray:
        """Return a line of that width, or else a polygon. Its edges are soft."""
        canvas, outline = Image.new("L", (2 * SIDE_PX,) * 2), (2 * points).ravel().tolist()
        if half_pixels:
            ImageDraw.Draw(canvas).line(outline, 255, half_pixels)
        else:
            ImageDraw.Draw(canvas).polygon(outline, 255)
        small = canvas.resize((SIDE_PX, SIDE_PX), Image.Resampling.BILINEAR)
        return np.array(small.filter(ImageFilter.GaussianBlur(self._between(0, 1)))) / 255
