"""Drawn camera frames. They exercise the system, and say little about real photographs."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageDraw

SOUND = "sound"
CLEAR = "clear"
DEFECTS = ("crack", "leakage", "spalling")
Rng = np.random.Generator


@dataclass(frozen=True, eq=False)
class Camera:
    """A simulated camera, with one site's light, colour cast, surface texture and sensor noise."""

    colour: np.ndarray
    blotches: float
    grain: float
    noise: float

    @classmethod
    def at_random(cls, rng: Rng, spread: float = 1) -> Self:
        """Return a random camera. `spread` scales how far the site may be from the typical one."""
        light, blotches, grain, noise = 1 + spread * rng.uniform(-0.4, 0.4, 4)
        colour = 0.55 * light * (1 + spread * rng.uniform(-0.1, 0.1, 3))
        return cls(colour, 0.05 * blotches, 0.03 * grain, 0.012 * noise)

    def frame(
        self, rng: Rng, *scenes: str, pixels: int = 64, contrast: float = 1, clutter: int = 0
    ) -> bytes:
        """Return a square JPEG of the `scenes`, with `clutter` harmless joints and stains."""
        surface = 1 + self.blotches * _field(rng, pixels, 6)
        surface += self.grain * _field(rng, pixels, pixels // 2) + 0.04 * _field(rng, pixels, 2)
        image = surface[..., None] * self.colour * rng.uniform(0.9, 1.1)
        for _ in range(clutter):
            image *= 1 + (_joint if rng.random() < 0.6 else _stain)(rng, pixels)
        for scene in scenes:
            for mark in SCENES[scene]:
                image *= 1 + contrast * mark(rng, pixels)
        image += self.noise * rng.standard_normal((pixels, pixels, 1))
        jpeg = io.BytesIO()
        Image.fromarray((255 * image.clip(0, 1)).astype(np.uint8)).save(jpeg, "JPEG", quality=90)
        return jpeg.getvalue()


def _field(rng: Rng, pixels: int, cells: int) -> np.ndarray:
    coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
    return np.asarray(coarse.resize((pixels, pixels), Image.Resampling.BICUBIC))


def _mask(pixels: int, *paths: np.ndarray, width: float | None = None) -> np.ndarray:
    """Return a (pixels, pixels, 1) mask of paths on the unit square: lines, or filled outlines."""
    side = 2 * pixels  # drawn at double size, for soft edges
    canvas = Image.new("L", (side, side))
    pen = ImageDraw.Draw(canvas)
    for path in paths:
        points = (path * side).ravel().tolist()
        if width is None:
            pen.polygon(points, 255)
        else:
            pen.line(points, 255, max(1, round(width * side)))
    return np.asarray(canvas.reduce(2))[..., None] / 255


def _outline(rng: Rng, centre: np.ndarray, radius: float, corners: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + rng.uniform(0, 2 * np.pi)
    radii = radius * rng.uniform(0.6, 1.3, (corners, 1))
    return centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])


def _crack(rng: Rng, pixels: int) -> np.ndarray:
    headings = rng.uniform(0, np.pi) + rng.normal(0, 0.6, 24) + rng.normal(0, 0.12, 24).cumsum()
    path = (0.045 * np.column_stack([np.cos(headings), np.sin(headings)])).cumsum(axis=0)
    path += rng.uniform(0.3, 0.7, 2) - path.mean(axis=0)
    return -0.75 * _mask(pixels, path, width=rng.uniform(0.015, 0.035))


def _leakage(rng: Rng, pixels: int) -> np.ndarray:
    """Return a wet patch that starts at a point and widens as it runs down."""
    y, x = np.mgrid[:pixels, :pixels] / pixels
    below = y - rng.uniform(0, 0.4)
    half_width = rng.uniform(0.1, 0.25) * np.sqrt(below.clip(0) + 1e-6) + 0.03
    off = np.abs(x - rng.uniform(0.25, 0.75) + 0.03 * _field(rng, pixels, 8)) / half_width
    wet = (3 * (1.3 - off)).clip(0, 1) * (20 * below).clip(0, 1)
    return -wet[..., None] * np.array([0.55, 0.5, 0.42])


def _spalling(rng: Rng, pixels: int) -> np.ndarray:
    """Return a patch of pale, coarse aggregate with a shadowed edge."""
    outline = _outline(rng, rng.uniform(0.3, 0.7, 2), rng.uniform(0.15, 0.28), 11)
    patch = _mask(pixels, outline)
    shadow = (patch - _mask(pixels, outline + 0.025)).clip(0)
    return patch * (0.3 + 0.2 * _field(rng, pixels, 24)[..., None]) - 0.6 * shadow


def _joint(rng: Rng, pixels: int) -> np.ndarray:
    line = np.column_stack([[0, 1], rng.uniform(0.1, 0.9) + rng.normal(0, 0.02, 2)])
    mask = _mask(pixels, line[:, rng.permutation(2)], width=rng.uniform(0.01, 0.03))
    return -rng.uniform(0.2, 0.5) * mask


def _stain(rng: Rng, pixels: int) -> np.ndarray:
    return -rng.uniform(0.1, 0.25) * (2 * _field(rng, pixels, 5) - 1).clip(0, 1)[..., None]


def _track(rng: Rng, pixels: int) -> np.ndarray:
    shift = rng.normal(0, 0.02)
    rails = [np.array([[0.5 + 0.06 * side, 0], [0.5 + 0.3 * side + shift, 1]]) for side in (-1, 1)]
    rows = ((np.arange(9) + rng.random()) / 9) ** 1.6
    sleepers = [np.array([[0.4 - 0.3 * y, y], [0.6 + 0.3 * y, y]]) for y in rows]
    steel = _mask(pixels, *rails, width=0.025)
    ballast = 0.12 * _field(rng, pixels, 40)[..., None] - 0.4 * _mask(pixels, *sleepers, width=0.03)
    return 0.6 * steel + (1 - steel) * ballast


def _object(rng: Rng, pixels: int) -> np.ndarray:
    centre = np.array([rng.uniform(0.35, 0.65), rng.uniform(0.35, 0.85)])
    body = _mask(pixels, _outline(rng, centre, 0.06 + 0.12 * centre[1], 5))
    return body * (rng.choice([-0.65, 0.6]) + rng.uniform(-0.3, 0.3, 3))


SCENES: dict[str, tuple[Callable[[Rng, int], np.ndarray], ...]] = {
    SOUND: (),
    "crack": (_crack,),
    "leakage": (_leakage,),
    "spalling": (_spalling,),
    CLEAR: (_track,),
    "object": (_track, _object),
}
"""The marks that each scene draws. A mark is the share of the light that it adds or takes away."""
