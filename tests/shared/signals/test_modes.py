import numpy as np
import pytest
from scipy import signal

from spanwise.signals.modes import find_modes


def resonance(hz, damping, rate_hz, length, seed=0):
    """One degree of freedom under white noise, with a standard deviation of 1."""
    pole = np.exp(2 * np.pi * hz * (-damping + 1j) / rate_hz)
    response = signal.lfilter([1], [1, -pole], np.random.default_rng(seed).normal(size=length)).real
    return response / response.std()


def noise(*shape, seed=9):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize(
    ("hz", "rate_hz", "seconds"),
    [((5, 31), 200, 300), ((0.21, 0.55), 10, 7200), ((2.4, 2.7), 100, 900), ((40, 260), 1000, 20)],
)
def test_modes_are_found_and_nothing_else(hz, rate_hz, seconds):
    length = rate_hz * seconds
    samples = sum(resonance(f, 0.01, rate_hz, length, seed) for seed, f in enumerate(hz))
    modes = find_modes(samples + 0.1 * noise(length), rate_hz)
    assert [mode.hz for mode in modes] == pytest.approx(hz, rel=0.01)
    assert not any(mode.tone for mode in modes)


@pytest.mark.parametrize("damping", [0.01, 0.04])
def test_damping_and_shape_are_recovered_despite_a_gap_and_dead_channels(damping):
    samples = np.outer([0.5, -1, 0, 0], resonance(3, damping, 50, 100_000))
    samples[:2] += 0.02 * noise(2, 100_000)
    samples[0, 500:700] = samples[3] = np.nan
    (mode,) = find_modes(samples + 9.81, 50)
    assert mode.damping == pytest.approx(damping, rel=0.3)
    assert mode.shape == pytest.approx((-0.5, 1, 0, 0), abs=0.02)


def test_a_fan_is_told_from_the_modes_beside_it():
    t = np.arange(30_000) / 100
    samples = resonance(3.1, 0.02, 100, len(t)) + resonance(8.4, 0.01, 100, len(t), seed=1)
    modes = find_modes(samples + 5 * np.sin(2 * np.pi * 12.5 * t) + 0.1 * noise(len(t)), 100)
    assert [mode.hz for mode in modes] == pytest.approx([3.1, 8.4, 12.5], rel=0.01)
    assert [mode.tone for mode in modes] == [False, False, True]


@pytest.mark.parametrize("shape", [(1, 0), (1, 100), (1, 700), (3, 5000), (1, 60_000), (20, 9000)])
def test_noise_and_drift_have_no_modes(shape):
    for seed in range(3):
        assert find_modes(noise(*shape, seed=seed), 100) == []
        assert find_modes(noise(*shape, seed=seed).cumsum(axis=1), 100) == []
    assert find_modes(np.ones(shape), 100) == []


def test_two_modes_under_one_peak_are_parted_by_their_shapes():
    ratios = []
    for seed in range(0, 10, 2):
        sway, twist = (resonance(hz, 0.015, 50, 30_000, seed + k) for k, hz in enumerate((4, 4.12)))
        samples = np.outer([1, 0.8], sway) + np.outer([1, -0.5], twist) + 0.05 * noise(2, 30_000)
        modes = find_modes(samples, 50)
        assert [mode.hz for mode in modes] == pytest.approx([4, 4.12], rel=0.007)
        for mode, truth in zip(modes, (0.8, -0.5), strict=True):
            ratios.append(mode.shape[1] / mode.shape[0])
            assert ratios[-1] == pytest.approx(truth, abs=4 * max(mode.shape_std))
    assert np.median(np.reshape(ratios, (-1, 2)), axis=0) == pytest.approx([0.8, -0.5], abs=0.1)


def test_standard_deviations_match_the_scatter_between_records():
    scores = []
    for seed in range(30):
        samples = np.outer([1, 0.5], resonance(3, 0.02, 20, 8000, seed))
        (mode,) = find_modes(samples + 0.2 * noise(2, 8000, seed=100 + seed), 20)
        errors = np.array([mode.hz - 3, mode.damping - 0.02, mode.shape[1] - 0.5])
        scores.append(errors / [mode.hz_std, mode.damping_std, mode.shape_std[1]])
    assert np.sqrt(np.mean(np.square(scores), axis=0)) == pytest.approx([0.9] * 3, abs=0.35)


def test_a_burst_of_noise_has_no_modes():
    for seed in range(4):
        envelope = 0.01 + (abs(np.linspace(-1, 1, 20_000)) < 0.04)
        assert find_modes(noise(seed + 1, 20_000, seed=seed) * envelope, 100) == []


def test_a_well_damped_mode_is_found_in_a_hundred_cycles():
    found = [find_modes(resonance(4, 0.04, 100, 2400, seed), 100) for seed in range(20)]
    assert sum(any(abs(mode.hz - 4) < 0.3 for mode in modes) for modes in found) >= 16
