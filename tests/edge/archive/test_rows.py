import numpy as np
import pytest
from pcodec import ChunkConfig
from pcodec.standalone import simple_compress
from scipy.signal import lfilter

from spanwise_edge.archive import packing
from spanwise_edge.archive.chunks import Chunk, StreamKey
from support.sensors import T0, block, reading


def test_samples_come_back_bit_for_bit(archive):
    samples = np.random.default_rng(0).normal(size=(3, 400)).astype("f4")
    samples[1, 100:150] = np.nan
    archive.add(block(t, samples[:, 100 * t : 100 * (t + 1)]) for t in range(4))
    np.testing.assert_array_equal(archive.record("bridge", T0, T0 + 4).samples, samples)


def packed(samples):
    values = np.atleast_2d(samples)
    key = StreamKey("bridge", "deck", "vibration", tuple("xyz"[: len(values)]))
    return packing.pack_blocks([Chunk(key, 0, 1, 0, 100, values.size, values.tobytes())])


@pytest.mark.parametrize("length", [1, 2, 517, 1024, 1025, 1029])
def test_any_bits_come_back_from_a_row(length):
    noise = np.random.default_rng(0).integers(1 << 32, size=length, dtype="u4").view("f4")
    ramp = np.arange(length, dtype="f4")
    for samples in (noise, ramp, ramp**2, np.full_like(ramp, np.nan), np.zeros_like(ramp)):
        [found] = packing.blocks_of(0, 100, packed(samples), True, 1)
        assert found.samples.tobytes() == samples.tobytes()


@pytest.mark.parametrize("counts", [3, 20, 300, 5000])
def test_a_row_is_about_as_small_as_pcodecs_own_trials_make_it(counts):
    noise = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(0, counts, (3, 4000)))
    samples = (3.9e-6 * (noise.round() + np.c_[[0, 3000, 256_000]])).astype("f4")
    assert len(packed(samples)) < 1.05 * len(simple_compress(samples.ravel(), ChunkConfig()))


def test_a_block_that_shares_a_row_is_known_when_it_comes_again(archive):
    sent = [block(t, np.full(100, t), unit="g") for t in range(4)]
    assert len(archive.add([*sent, sent[0]])) == 4
    assert [archive.add([each]) for each in sent] == [[]] * 4
    assert len(archive.add([block(2, np.ones(100), unit="g")])) == 1


def test_lost_readings_show_as_a_gap_until_they_come(archive):
    archive.add(reading(60 * n, 20) for n in [*range(5), *range(8, 12), 13])
    assert [(s.gaps, s.missing_s) for s in archive.sensors()] == [(2, 240)]
    archive.add([reading(360, 20)])
    assert [(s.gaps, s.missing_s) for s in archive.sensors()] == [(3, 180)]
    archive.add(reading(60 * n, 20) for n in (5, 7, 12))
    assert [(s.gaps, s.missing_s) for s in archive.sensors()] == [(0, 0)]


def test_jitter_in_the_times_of_readings_is_no_gap(archive):
    jitter = np.random.default_rng(0).uniform(-5, 5, 300)
    archive.add(reading(60 * n + late, 20) for n, late in enumerate(jitter))
    assert archive.counts()["gaps"] == 0


@pytest.mark.parametrize("sensor", ["deck", "stray"])
def test_one_message_at_a_wild_rate_does_not_set_the_grid(archive, sensor):
    archive.add([block(0, np.ones(6000)), block(60, np.ones(100), 1e6, sensor)])
    assert archive.record("bridge", T0, T0 + 61).rate_hz == 100


def test_one_long_slow_block_does_not_set_the_grid(archive):
    archive.add([block(0, np.ones(6000)), block(0, np.ones(3000), 0.5, "stray")])
    assert archive.record("bridge", T0, T0 + 60).rate_hz == 100
