"""What a frame says of the camera that took it. The limits are engineering judgement."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from spanwise.signals import frames
from spanwise.signals.frames import Box

DARK_LEVEL = 32
GLARE_LEVEL = 245
_STUDIED_PX = 512
_SAMPLED_PX = 96
_SAME_SHARE = 0.97


@dataclass(frozen=True, eq=False)
class Quality:
    darkest: float
    brightest: float
    """The 1st and 99th percentiles of grey, from 0 to 255."""
    sharpness: float
    """Fine detail over the geometric mean of brightness and contrast, so that dimmer light does not
    change it. Contrast alone would hide blur on a plain wall, whose contrast is all detail."""
    sample: np.ndarray
    """Single pixels from all over the frame, with the sensor's noise still in them."""

    @property
    def is_dark(self) -> bool:
        return self.brightest < DARK_LEVEL

    @property
    def is_glaring(self) -> bool:
        return self.darkest > GLARE_LEVEL

    @property
    def is_blank(self) -> bool:
        return self.is_dark or self.is_glaring

    def repeats(self, other: "Quality") -> bool:
        """A clock printed in a corner may differ. Black and white parts have no noise to change."""
        live = (self.sample > DARK_LEVEL) & (self.sample < GLARE_LEVEL)
        return bool(live.any() and (self.sample == other.sample)[live].mean() >= _SAME_SHARE)


def measure(data: bytes, region: Box) -> Quality:
    with frames.opened(data) as image:
        grey = frames.upright(image, "L")
        area = frames.in_pixels(region, grey.size)
        sample = np.asarray(grey.resize((_SAMPLED_PX,) * 2, Image.Resampling.NEAREST, area))
        left, top, right, bottom = *map(math.floor, area[:2]), *map(math.ceil, area[2:])
        factor = math.ceil(max(right - left, bottom - top) / _STUDIED_PX)
        fine = grey.reduce(factor, (left, top, right, bottom)).convert("F")
    grey_levels = np.asarray(fine)
    darkest, brightest = np.percentile(grey_levels, [1, 99]).tolist()
    light = math.sqrt((grey_levels.mean() + 1) * (brightest - darkest + 1))
    sharpness = _detail(fine.reduce(2)) / light
    return Quality(darkest, brightest, sharpness, sample)


def _detail(image: Image.Image) -> float:
    """The root mean square of the Laplacian."""
    x = np.asarray(image)
    curvature = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]
    return float(np.sqrt(np.square(curvature).mean())) if curvature.size else 0.0
