"""How far a frame lies from a camera's normal ones, with no labels.

One Gaussian is fitted to the DINOv2 tokens of every patch of the normal frames, wherever the patch
lies, so the camera may move. A patch is scored by its Mahalanobis distance (Rippel et al., 2020).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from spanwise.federation.layout import Tensors
from spanwise.signals.frames import Box
from spanwise_edge.learning.models.images import heat, tiling
from spanwise_edge.learning.models.images.dinov2 import DinoV2
from spanwise_edge.learning.models.images.networks import patch_tokens
from spanwise_edge.learning.models.images.tiling import FrameRegion

_LAYERS = 8
_SHRINKAGE = 0.1
_WORST_PATCHES = 4
"""These three were chosen on validation data: see docs/results/unlabelled.md."""
_SIZE_PX, _TILE_PX = 154, 256
_MOST_TILES = 32
_TILES_AT_ONCE = 8


@dataclass(frozen=True)
class Patches:
    tokens: np.ndarray
    """Shaped (tiles, rows, columns, features)."""
    boxes: list[Box]


class PatchEncoder:
    def __init__(self, weights: str) -> None:
        """`weights` is a name on the model hub, or a folder that holds `model.safetensors`."""
        self._network = DinoV2(_SIZE_PX, _LAYERS).eval()
        self._network.load_pretrained(weights)

    @torch.no_grad()
    def __call__(self, view: FrameRegion) -> Patches:
        tiles, side = tiling.cut(view, _SIZE_PX, _TILE_PX, _MOST_TILES), self._network.side
        parts = [patch_tokens(self._network, part) for part in tiles.pixels.split(_TILES_AT_ONCE)]
        return Patches(torch.cat(parts)[:, 1:].unflatten(1, (side, side)).numpy(), tiles.boxes)


@dataclass(frozen=True)
class Departure:
    """How unlike the normal frames one frame is."""

    distances: np.ndarray
    """Of each patch, in standard deviations for each feature: about 1 for a normal patch."""
    boxes: list[Box]

    @property
    def score(self) -> float:
        """The mean distance of the worst few patches."""
        return float(np.sort(self.distances, axis=None)[-_WORST_PATCHES:].mean())

    def heat_map(self) -> np.ndarray:
        """Return a map of the upright frame: 0 up to its median patch, and 1 at its worst."""
        excess = (self.distances - np.median(self.distances)).clip(min=0) ** 2
        return heat.mosaic(torch.from_numpy(excess).float(), self.boxes)


@dataclass(frozen=True)
class Normality:
    """The mean patch of a camera's normal frames, and the mean of its outer products."""

    frames: int = 0
    mean: np.ndarray | float = 0.0
    moments: np.ndarray | float = 0.0

    def including(self, patches: Patches) -> "Normality":
        rows = patches.tokens.reshape(-1, patches.tokens.shape[-1]).astype(float)
        share = 1 / (self.frames + 1)
        return Normality(
            self.frames + 1,
            (1 - share) * self.mean + share * rows.mean(0),
            (1 - share) * self.moments + share * rows.T @ rows / len(rows),
        )

    def departure(self, patches: Patches) -> Departure:
        whitened = (patches.tokens - self.mean) @ self._whitening
        return Departure(np.sqrt((whitened**2).mean(-1)), patches.boxes)

    def arrays(self) -> Tensors:
        return {"mean": np.asarray(self.mean, "f4"), "moments": np.asarray(self.moments, "f4")}

    @cached_property
    def _whitening(self) -> np.ndarray:
        covariance = self.moments - np.outer(self.mean, self.mean)
        sphere = np.eye(len(covariance)) * np.diag(covariance).mean()
        shrunk = (1 - _SHRINKAGE) * covariance + _SHRINKAGE * sphere
        return np.linalg.inv(np.linalg.cholesky(shrunk)).T
