"""Cuts a frame into the square tiles that a network sees, and chooses those to learn from."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from spanwise.errors import BadInput
from spanwise.federation.sums import Sums
from spanwise.signals import frames
from spanwise.signals.frames import WHOLE, Box
from spanwise.signals.types import Frame
from spanwise_edge.learning.models.examples import Examples

_OVERLAP = 1 / 8
_STRETCH = 1.5
"""A side of up to this many tiles is squeezed into one."""

_GROWTH = 1.05

TILES_A_FRAME = 8


@dataclass(frozen=True)
class FrameRegion:
    """A frame's region of interest."""

    frame: Frame
    region: Box = WHOLE


@dataclass(frozen=True)
class Tiles:
    pixels: Tensor
    """Bytes, shaped (tiles, 3, side, side)."""
    boxes: list[Box]


def cut(view: FrameRegion, size_px: int, tile_px: float, most_tiles: float = math.inf) -> Tiles:
    """Cut a frame into tiles of `tile_px`, or as much larger as keeps them to `most_tiles`."""
    tile_px = tile_px and max(tile_px, size_px)
    with frames.opened(view.frame.data) as image:
        width, height = frames.upright_size(image)
        left, top, right, bottom = view.region
        while True:
            columns = _spans(left, right, tile_px / width)
            rows = _spans(top, bottom, tile_px / height)
            if len(columns) * len(rows) <= most_tiles:
                break
            tile_px *= _GROWTH
        boxes = [(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]
        x0, y0, x1, y1 = frames.in_pixels(boxes[0], (width, height))
        if len(boxes) * size_px**2 > 2 * frames.MAX_PIXELS:
            raise BadInput(f"the image would make {len(boxes)} tiles: raise model.tile_px")
        decoded = frames.upright(image, "RGB", min(1, size_px / min(x1 - x0, y1 - y0)))
        pixels = np.empty((len(boxes), size_px, size_px, 3), np.uint8)
        for tile, box in zip(pixels, boxes, strict=True):
            area = frames.in_pixels(box, decoded.size)
            tile[:] = np.asarray(
                decoded.resize((size_px, size_px), Image.Resampling.BILINEAR, area)
            )
    return Tiles(torch.from_numpy(pixels).permute(0, 3, 1, 2), boxes)


def tile_px_for(training: Iterable[Frame]) -> int:
    """Return a tile as large as the training images, so that large frames are seen at their
    scale."""
    sides = [0]
    for frame in training:
        with suppress(BadInput), frames.opened(frame.data) as image:
            sides.append(max(image.size))
    return max(sides)


def _spans(start: float, end: float, tile: float) -> list[tuple[float, float]]:
    if not tile or end - start <= _STRETCH * tile:
        return [(start, end)]
    count = math.ceil((end - start - tile) / (tile * (1 - _OVERLAP)) - 1e-9) + 1
    return [(at, min(at + tile, end)) for at in np.linspace(start, end - tile, count).tolist()]


def sample_tiles(
    outputs: Tensor, examples: Examples, normal: int, generator: torch.Generator
) -> Tensor:
    """Return rows drawn from each frame by their odds of showing a defect.

    That is, on average, the gradient of a frame's score taken as a soft maximum over its tiles: it
    closes in on the defect in a defective frame, and on what looks like one in a normal frame.
    """
    log_odds = outputs.index_fill(1, torch.tensor(normal), -torch.inf).logsumexp(1)
    log_odds = (log_odds - outputs[:, normal]).nan_to_num()
    chosen = []
    for first, count in zip(*np.unique(examples.cases, True, False, True)[1:], strict=True):
        odds = log_odds[first : first + count].softmax(0)
        draws = min(int(count), TILES_A_FRAME)
        chosen.append(int(first) + torch.multinomial(odds, draws, True, generator=generator))
    return torch.cat(chosen)


def telling_tiles(examples: Examples, normal: int) -> np.ndarray:
    """Return the rows to sum: every tile of a normal frame, and the least normal of any other.

    Most tiles of a defective frame show nothing. The least normal is the farthest, by Mahalanobis
    distance, from the site's normal tiles, or from all of its tiles if it has no normal frame.
    """
    features, is_normal = examples.inputs.numpy(), (examples.targets == normal).numpy()
    usual = features[is_normal] if is_normal.any() else features
    sums = Sums.of_rows(usual, np.zeros(len(usual), int), np.ones(len(usual)), 1)
    offsets = features[~is_normal] - sums.means[0, 0]
    distances = (offsets * np.linalg.solve(sums.covariance(), offsets.T).T).sum(1)
    return _with_highest(examples, is_normal, distances)


def marked_tiles(examples: Examples, normal: int) -> np.ndarray:
    """Return the rows to sum: every tile of a normal frame, and the most marked of any other.

    No frame's choice depends on another frame, as differential privacy requires.
    """
    is_normal = (examples.targets == normal).numpy()
    return _with_highest(examples, is_normal, examples.inputs.numpy()[~is_normal].max(1))


def _with_highest(examples: Examples, is_normal: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the normal rows, and of the others each frame's with the highest of `scores`."""
    highest_first = np.flatnonzero(~is_normal)[np.argsort(-scores, kind="stable")]
    chosen = highest_first[np.unique(examples.cases[highest_first], return_index=True)[1]]
    return np.union1d(np.flatnonzero(is_normal), chosen)
