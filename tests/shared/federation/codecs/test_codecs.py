import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from spanwise.errors import BadInput
from spanwise.federation import payload
from spanwise.federation.codecs import CODECS, int8, sparse
from spanwise.federation.layout import Layout
from spanwise.federation.tasks.compression import Compression

MIXED = Layout({"conv": (64, 8, 3, 3), "bias": (64,), "one": (), "statistics.mean": (3,)})


def noise(size, seed=0):
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def through(vector, layout=None, **settings):
    layout, compression = layout or Layout({"w": vector.shape}), Compression(**settings)
    sent = payload.pack(payload.Encoded(), payload.encode(vector.ravel(), layout, compression))
    return payload.decode(compression.codec, payload.read_tensors(sent), layout), len(sent)


def test_eight_bits_are_within_half_a_level_of_each_blocks_own_peak():
    vector = np.r_[1e3 * noise(256), 1e-3 * noise(200, 1)]
    got, _ = through(vector, codec="int8")
    for part in (slice(0, 256), slice(256, None)):
        assert np.abs(got - vector)[part].max() <= 1.001 * np.abs(vector[part]).max() / 254


def test_top_k_sends_the_largest_magnitudes():
    got, _ = through(np.float32([1, -127, 3, 0, 64]), codec="top-k", keep=0.4)
    assert got.tolist() == [0, -127, 0, 0, 64]


def test_a_threshold_is_in_root_mean_squares():
    vector = np.float32([0, 0, 3, -4])  # 2.5
    assert through(vector, codec="threshold", threshold=1.1)[0].nonzero()[0].tolist() == [2, 3]
    assert through(vector, codec="threshold", threshold=1.3)[0].nonzero()[0].tolist() == [3]


@pytest.mark.parametrize("count", [1, 700, 60_000, 500_000])
def test_the_sampled_search_finds_what_a_sort_does(count):
    vector = (noise(500_000) * np.geomspace(1e-3, 1, 500_000)).astype(np.float32)
    found = np.sort(np.abs(vector[sparse.largest(vector, count)]))
    assert np.array_equal(found, np.sort(np.abs(vector))[-count:])


@given(st.sets(st.integers(0, 2999) | st.sampled_from([254, 255, 256, 509, 510, 511])))
def test_any_places_survive_gap_coding(places):
    vector = np.zeros(3000, np.float32)
    vector[list(places)] = 127
    assert np.array_equal(through(vector, codec="top-k", keep=1)[0], vector)


def test_low_rank_is_near_the_best_approximation_by_svd():
    matrix = (noise((200, 4)) @ noise((4, 300), 1) + 0.3 * noise((200, 300), 2)).astype(np.float32)
    got, size = through(matrix, codec="low-rank", rank=4)
    best = np.linalg.norm(np.linalg.svd(matrix, compute_uv=False)[4:])
    assert np.linalg.norm(got - matrix.ravel()) < 1.01 * best
    assert size < matrix.nbytes / 50


def test_a_low_rank_product_is_exact_so_any_machine_gets_the_same_bits():
    layout = Layout({"w": (40, 50)})
    arrays = payload.encode(noise(2000), layout, Compression(codec="low-rank", rank=8))
    levels = np.frombuffer(int8.unpack(arrays["factors"], 2000), np.int8).reshape(90, 8)
    scale = Fraction(float(arrays["factor_scales"][0]))
    whole = levels[:40].astype(int) @ levels[40:].T.astype(int)
    expected = [float(scale * int(product)) for product in whole.flat]
    assert payload.decode("low-rank", arrays, layout).tobytes() == np.float32(expected).tobytes()


@pytest.mark.parametrize("shape", [(1_000_000,), (512, 256, 3, 3)])
def test_tight_is_over_a_hundred_times_smaller_even_on_noise(shape):
    vector = noise(shape)
    assert through(vector, codec="tight")[1] < vector.nbytes / 100


@pytest.mark.parametrize("codec", CODECS)
def test_statistics_travel_exactly_and_zero_stays_zero(codec):
    vector = np.r_[np.zeros(MIXED.trained, np.float32), noise(3)]
    assert np.array_equal(through(vector, MIXED, codec=codec)[0], vector)


@pytest.mark.parametrize(
    ("codec", "part"), [("int8", "levels"), ("top-k", "gaps"), ("low-rank", "factors")]
)
def test_a_payload_that_expands_past_the_model_is_refused_in_little_memory(codec, part):
    arrays = payload.encode(noise(MIXED.size), MIXED, Compression(codec=codec))
    arrays[part] = np.frombuffer(zstandard.compress(bytes(50 << 20), 1), np.uint8)
    tracemalloc.start()
    with pytest.raises(BadInput, match="expands"):
        payload.decode(codec, arrays, MIXED)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize("codec", CODECS)
@given(data=st.data())
def test_a_damaged_payload_is_refused_or_has_the_models_shape(codec, data):
    arrays = payload.encode(noise(MIXED.size), MIXED, Compression(codec=codec))
    name = data.draw(st.sampled_from(sorted(arrays)))
    junk = np.frombuffer(data.draw(st.binary(max_size=40)), np.uint8)
    old = arrays[name]
    arrays[name] = data.draw(
        st.sampled_from([junk, int8.pack(junk), old[1:], old[None], old.astype(float)])
    )
    try:
        vector = payload.decode(codec, arrays, MIXED)
    except BadInput:
        return
    assert (vector.shape, vector.dtype) == ((MIXED.size,), np.float32)


@pytest.mark.parametrize(
    ("allowance_bytes", "dense", "codec"),
    [
        (None, False, "none"),
        (46e6, False, "none"),
        (12e6, False, "int8"),
        (625e3, False, "tight"),
        (1, False, "tight"),
        (1, True, "int8"),
    ],
)
def test_auto_takes_the_gentlest_sound_codec_that_fits(allowance_bytes, dense, codec):
    assert Compression().within(allowance_bytes, 11_300_000, dense).codec == codec
