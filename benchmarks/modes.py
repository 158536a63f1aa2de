"""How often `find_modes` finds the modes of simulated structures, and how often it invents one.

Usage: python benchmarks/modes.py [TRIALS]
"""

import sys

import numpy as np
from scipy import signal

from spanwise.signals.modes import find_modes


def ambient(rng, hz, damping, rate_hz, length, channels):
    """Return a record with each mode driven by white noise, with a random shape, under 10% sensor
    noise.
    """
    samples = 0.1 * rng.normal(size=(channels, length))
    for frequency, share in zip(hz, damping, strict=True):
        pole = np.exp(2 * np.pi * frequency * (-share + 1j) / rate_hz)
        response = signal.lfilter([1], [1, -pole], rng.normal(size=2 * length)).real[length:]
        shape = rng.uniform(0.3, 1, channels) * rng.choice([-1, 1], channels)
        samples += np.outer(shape, response / response.std())
    return samples


def structures(rng, trials, cycles):
    errors, extra, tones = [], 0, 0
    for _ in range(trials):
        rate_hz = rng.choice([10, 31.25, 100, 200, 1000])
        hz = rate_hz * rng.uniform(0.01, 0.05) * np.cumprod([1, *rng.uniform(1.25, 2.6, 2)])
        length = int(cycles * rate_hz / hz[0])
        samples = ambient(rng, hz, rng.uniform(0.005, 0.03, 3), rate_hz, length, rng.integers(1, 7))
        modes = find_modes(samples, rate_hz)
        found = np.array([mode.hz for mode in modes if not mode.tone])
        misses = np.abs(found[:, None] / hz - 1).min(axis=0, initial=1)
        errors += list(misses)
        extra += len(found) - np.count_nonzero(misses < 0.03)
        tones += sum(mode.tone for mode in modes)
    errors = np.array(errors)
    print(
        f"{cycles} cycles: {np.mean(errors < 0.01):.1%} of {len(errors)} modes within 1%, "
        f"{np.mean(errors < 0.03):.1%} within 3%; {extra} false modes, {tones} false tones"
    )


def noise(rng, trials):
    kinds = {
        "white noise": lambda x: x,
        "random walk": lambda x: x.cumsum(axis=1),
        "low-passed noise": lambda x: signal.sosfilt(signal.butter(6, 0.3, output="sos"), x),
        "a burst of noise": lambda x: x * (0.01 + (abs(np.linspace(-1, 1, x.shape[1])) < 0.04)),
    }
    for name, shaped in kinds.items():
        sizes = [(rng.integers(1, 7), int(10 ** rng.uniform(2.5, 5))) for _ in range(trials)]
        count = sum(len(find_modes(shaped(rng.normal(size=size)), 100)) for size in sizes)
        print(f"{name}: {count} peaks in {trials} records")


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    rng = np.random.default_rng(trials)
    for cycles in (100, 300, 2000):
        structures(rng, trials, cycles)
    noise(rng, trials)
