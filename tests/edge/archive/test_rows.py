import numpy as np
import pytest

from support.sensors import T0, block, reading


def test_samples_come_back_bit_for_bit(archive):
    samples = np.random.default_rng(0).normal(size=(3, 400)).astype("f4")
    samples[1, 100:150] = np.nan
    archive.add(block(t, samples[:, 100 * t : 100 * (t + 1)]) for t in range(4))
    np.testing.assert_array_equal(archive.record("bridge", T0, T0 + 4).samples, samples)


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
