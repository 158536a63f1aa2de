import io

import numpy as np
import pytest
from PIL import Image

from spanwise.signals import frames

RAMP = np.tile(np.linspace(0, 1, 256), (16, 1))


def png(counts):
    file = io.BytesIO()
    Image.fromarray(counts.astype(np.uint16)).save(file, "PNG")
    return file.getvalue()


def grey(counts):
    with frames.opened(png(counts)) as image:
        return np.asarray(frames.upright(image, "L"))


@pytest.mark.parametrize("bits", [12, 14, 16])
def test_a_16_bit_png_is_scaled_by_the_bits_that_the_camera_uses(bits):
    shown = grey((0.125 + 0.75 * RAMP) * 2**bits)
    assert (shown.min(), shown.max()) == (32, 224)


def test_a_12_bit_scene_is_lit_even_if_its_low_bits_are_zero():
    assert len(np.unique(grey(16 * np.round(30 + 185 * RAMP)))) == 186


def test_a_thermal_frame_keeps_its_levels():
    counts = 29030 + np.round(120 * RAMP)
    assert len(np.unique(grey(counts))) == 121
    assert not frames.measure_quality(png(counts), frames.WHOLE).is_blank


@pytest.mark.parametrize("counts", [100 + 300 * RAMP, 16 * np.round(100 + 20 * RAMP)])
def test_a_dark_16_bit_frame_stays_dark(counts):
    assert frames.measure_quality(png(counts), frames.WHOLE).is_dark
