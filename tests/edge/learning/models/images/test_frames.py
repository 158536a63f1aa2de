import io
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from spanwise.errors import BadInput
from spanwise.signals import frames, wire
from spanwise.signals.types import Frame
from spanwise_edge.learning.models.images.tiling import FrameRegion, cut, tile_px_for
from support.pictures import concrete, photo, saved


def tiles_of(data, size_px=64, tile_px=64, region=frames.WHOLE):
    return cut(FrameRegion(Frame(0, data), region), size_px, tile_px)


@pytest.mark.parametrize("orientation", range(1, 10))
def test_a_rotated_photo_gives_the_tiles_of_the_upright_one(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    turned = saved(concrete(0, (200, 120)), exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(turned)))
    assert torch.equal(tiles_of(turned).pixels, tiles_of(saved(upright, "PNG")).pixels)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16"])
def test_every_sort_of_png_gives_the_same_grey(mode):
    grey = np.asarray(concrete(0).convert("L"))
    wide = Image.fromarray(grey.astype(np.uint16) * 257)
    image = wide if mode == "I;16" else Image.fromarray(grey).convert(mode)
    assert (tiles_of(saved(image, "PNG")).pixels.numpy() == grey).all()


def test_a_hairline_in_a_4k_frame_survives_tiling_and_not_shrinking():
    wall = Image.new("L", (3840, 2160), 200)
    wall.paste(0, (3000, 1500, 3002, 1700))
    data = saved(wall)
    tiled, shrunk = tiles_of(data, 128, 256), tiles_of(data, 128, 0)
    assert len(tiled.boxes) == 17 * 10  # 256 px apiece, in steps of at most 224
    left, top, right, bottom = tiled.boxes[tiled.pixels.flatten(1).amin(1).argmin()]
    assert left < 3001 / 3840 < right and top < 1700 / 2160 and bottom > 1500 / 2160
    assert tiled.pixels.min() < 110 and shrunk.pixels.min() > 180


def test_only_the_region_of_interest_is_seen():
    image = concrete(0, (128, 128))
    seen = tiles_of(saved(image, "PNG"), region=(0.5, 0, 1, 0.5)).pixels
    assert (seen[0].permute(1, 2, 0).numpy() == np.asarray(image)[:64, 64:]).all()


@given(st.integers(1, 400), st.integers(1, 400))
def test_tiles_cover_a_frame_of_any_shape(width, height):
    covered = np.zeros((height, width), bool)
    for box in tiles_of(saved(Image.new("L", (width, height))), 32, 64).boxes:
        left, top, right, bottom = map(round, frames.in_pixels(box, (width, height)))
        covered[top:bottom, left:right] = True
    assert covered.all()


def test_training_images_are_never_cut_by_the_tile_that_they_suggest():
    images = [Frame(0, saved(concrete(0, size))) for size in [(100, 80), (90, 300)]]
    assert tile_px_for([*images, Frame(0, b"junk")]) == 300


def claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    real = saved(Image.new("L", (1, 1)), "PNG")
    return real[:12] + header + struct.pack(">I", zlib.crc32(header)) + real[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "neither JPEG nor PNG"),
        (saved(concrete(0), "GIF"), "neither JPEG nor PNG"),
        (photo(0)[:-500], "cut short"),
        (saved(concrete(0), "PNG")[:-500], "cut short"),
        (claiming(50_000, 50_000), "limit is 64 megapixels"),
        (photo(0) + bytes(frames.MAX_IMAGE_BYTES), "32 MiB"),
    ],
    ids=range(6),
)
def test_a_bad_image_is_refused_on_arrival(data, cause):
    with pytest.raises(BadInput, match=cause):
        wire.decode_frame(data, 0)


@given(st.sampled_from(["JPEG", "PNG"]), st.integers(3, 700), st.binary(min_size=1, max_size=6))
def test_a_damaged_image_is_either_refused_on_arrival_or_readable(form, place, junk):
    exif = Image.Exif()
    exif[0x0112] = 6
    file = io.BytesIO(saved(concrete(0, (16, 16)), form, exif=exif))
    file.seek(place)
    file.write(junk)
    try:
        frames.check_image(file.getvalue())
    except BadInput:
        return
    assert tiles_of(file.getvalue(), 32, 0).pixels.shape == (1, 3, 32, 32)
