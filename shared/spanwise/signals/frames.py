"""Opens a camera's JPEG or PNG, refuses a corrupt one, and measures its light and sharpness."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin
from pydantic import AfterValidator

from spanwise.errors import BadInput
from spanwise.signals.types import Frame

MAX_IMAGE_BYTES = 32 << 20
MAX_PIXELS = 64_000_000
MAX_SIDE_PX = 65_535
SUFFIXES = (".jpg", ".jpeg", ".png")
WHOLE = (0.0, 0.0, 1.0, 1.0)
DARK_LEVEL = 32
GLARE_LEVEL = 245
_ANALYSIS_PX = 512
_SAMPLED_PX = 96
_SAME_SHARE = 0.97
_THERMAL_LEVELS = 32  # an eighth of the range: 80 K where a count is 0.01 K

_READERS = {b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile, b"\x89PN": PngImagePlugin.PngImageFile}
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""The transposition for each EXIF orientation. Pillow's `exif_transpose` fails on odd tags."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the upright frame's width and height."""


def _check_box(box: Box) -> Box:
    left, top, right, bottom = box
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError("give [left, top, right, bottom] as shares of the frame, from 0 to 1")
    return box


Region = Annotated[Box, AfterValidator(_check_box)]


def read_frame(path: Path) -> Frame:
    """Return an image file as a frame at the file's time, reading at most the size limit + 1."""
    try:
        with path.open("rb") as file:
            return Frame(path.stat().st_mtime, file.read(MAX_IMAGE_BYTES + 1))
    except OSError as error:
        raise BadInput(f"the file cannot be read: {error.strerror}") from None


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Open an image, checking its size before any decoding. Errors within become BadInput."""
    if len(data) > MAX_IMAGE_BYTES:
        raise BadInput(f"the image is over the limit of {MAX_IMAGE_BYTES >> 20} MiB")
    if data[:3] not in _READERS:
        raise BadInput("the image is neither JPEG nor PNG")
    try:
        with _READERS[data[:3]](io.BytesIO(data)) as image:
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE_PX:
                raise BadInput(
                    f"the image is {image.width} × {image.height} pixels: the limit is "
                    f"{MAX_PIXELS // 10**6} megapixels, and {MAX_SIDE_PX} a side"
                )
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error) as error:
        raise BadInput(f"the image is corrupt or cut short: {error}") from None


def check_image(data: bytes) -> None:
    """Raise BadInput unless the image reads to its end, as cheaply as its format allows."""
    with opened(data) as image:
        if image.format == "PNG":
            image.verify()
        else:
            image.draft("L", (1, 1))
            image.load()


def upright_size(image: Image.Image) -> tuple[int, int]:
    return (image.height, image.width) if _orientation(image) >= 5 else image.size


def upright(image: Image.Image, mode: str, scale: float = 1) -> Image.Image:
    """Return the image upright in 8 bits. A JPEG may shrink, but not below `scale` of its size."""
    image.draft(mode, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
    if turn := _orientation(image):
        image = image.transpose(_TRANSPOSITIONS[turn])
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray(_in_8_bits(np.asarray(image)))
    return image if image.mode == mode else image.convert(mode)


def _in_8_bits(counts: np.ndarray) -> np.ndarray:
    """Return 16-bit grey in 8 bits, by the range that the camera uses. A PNG does not state it."""
    low, high = int(counts.min()), int(counts.max())
    # A repeated byte shows 8 bits scaled up to 16. Zeros in the low bits may show 12 or 14 scaled
    # up, which matters in the dark: the frame is then a black level and its noise, with no scene.
    is_black_level = high >> 8 < DARK_LEVEL and high < 2 * low and not (counts & 3).any()
    if is_black_level or ((counts >> 8) == (counts & 255)).all():
        return (counts >> 8).astype(np.uint8)
    # No depth under 12 bits is assumed, so that a dark frame stays dark.
    shift = next(bits for bits in (12, 14, 16) if high < 1 << bits) - 8
    is_lit = low >> shift >= DARK_LEVEL and high >> shift <= GLARE_LEVEL
    if shift > 4 and is_lit and (high - low) >> shift < _THERMAL_LEVELS:
        # A thermal camera counts from absolute zero, so that a scene fills a narrow band.
        gain = min(1, (GLARE_LEVEL - DARK_LEVEL - 2) / max(1, high - low))
        grey = (DARK_LEVEL + GLARE_LEVEL + 1) / 2 + (counts - (low + high) / 2) * gain
        return np.floor(grey).astype(np.uint8)
    return (counts >> shift).astype(np.uint8)


def _orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 0 if it is upright or its tags cannot be read."""
    with suppress(SyntaxError, ValueError, TypeError, struct.error):
        if (found := image.getexif().get(ExifTags.Base.Orientation)) in _TRANSPOSITIONS:
            return int(found)
    return 0


def in_pixels(box: Box, size: tuple[int, int]) -> Box:
    return box[0] * size[0], box[1] * size[1], box[2] * size[0], box[3] * size[1]


@dataclass(frozen=True, eq=False)
class FrameQuality:
    """The brightness and sharpness of a frame, and a sample of its pixels."""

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

    def repeats(self, other: "FrameQuality") -> bool:
        """Whether two frames have the same noise, apart from small parts such as a clock."""
        live = (self.sample > DARK_LEVEL) & (self.sample < GLARE_LEVEL)
        return bool(live.any() and (self.sample == other.sample)[live].mean() >= _SAME_SHARE)


def measure_quality(data: bytes, region: Box) -> FrameQuality:
    with opened(data) as image:
        grey = upright(image, "L")
        area = in_pixels(region, grey.size)
        sample = np.asarray(grey.resize((_SAMPLED_PX,) * 2, Image.Resampling.NEAREST, area))
        left, top, right, bottom = *map(math.floor, area[:2]), *map(math.ceil, area[2:])
        factor = math.ceil(max(right - left, bottom - top) / _ANALYSIS_PX)
        fine = grey.reduce(factor, (left, top, right, bottom)).convert("F")
    grey_levels = np.asarray(fine)
    darkest, brightest = np.percentile(grey_levels, [1, 99]).tolist()
    light = math.sqrt((grey_levels.mean() + 1) * (brightest - darkest + 1))
    sharpness = _detail(fine.reduce(2)) / light
    return FrameQuality(darkest, brightest, sharpness, sample)


def _detail(image: Image.Image) -> float:
    """Return the root mean square of the Laplacian."""
    x = np.asarray(image)
    curvature = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]
    return float(np.sqrt(np.square(curvature).mean())) if curvature.size else 0.0
