"""How often `find_modes` finds the modes of simulated structures, and how often it invents one.

Usage: python benchmarks/modes.py [TRIALS]
"""

import sys
from functools import partial

import numpy as np
from scipy import signal
from scipy.optimize import linear_sum_assignment

from spanwise.signals.modes import find_modes
from spanwise_sim.fleets import bridges, buildings, starter, tunnels
from spanwise_sim.physics.vibration import PASSBAND

SITES = {
    "span": starter.span,
    **{kind: partial(bridges.bridge, kind) for kind in bridges.KINDS},
    "building": buildings.building,
    "tunnel": tunnels.tunnel,
}


def ambient(rng, hz, damping, rate_hz, length, channels):
    """Return a record of randomly driven modes under 10% sensor noise, and their shapes."""
    samples = 0.1 * rng.normal(size=(channels, length))
    shapes = rng.uniform(0.3, 1, (len(hz), channels)) * rng.choice([-1, 1], (len(hz), channels))
    for frequency, share, shape in zip(hz, damping, shapes, strict=True):
        pole = np.exp(2 * np.pi * frequency * (-share + 1j * np.sqrt(1 - share**2)) / rate_hz)
        response = signal.lfilter([1], [1, -pole], rng.normal(size=2 * length)).real[length:]
        samples += np.outer(shape, response / response.std())
    return samples, shapes


def three_modes(rng, cycles):
    rate_hz = rng.choice([10, 31.25, 100, 200, 1000])
    hz = rate_hz * rng.uniform(0.01, 0.05) * np.cumprod([1, *rng.uniform(1.25, 2.6, 2)])
    damping, length = rng.uniform(0.005, 0.03, 3), int(cycles * rate_hz / hz[0])
    samples, shapes = ambient(rng, hz, damping, rate_hz, length, rng.integers(1, 7))
    return samples, rate_hz, hz, damping, shapes


def simulated(rng, kind):
    """Return ten minutes of one of the simulator's structures, under its traffic."""
    site = SITES[kind](rng)
    modes = site.structure.modes()
    heard = modes.hz < PASSBAND * site.rate_hz
    shapes = (site.structure.sensors @ modes.shapes).T[heard]
    damping = np.full(len(shapes), site.structure.damping)
    return site.record(600, 20, {}, rng).samples, site.rate_hz, modes.hz[heard], damping, shapes


def score(name, cases):
    """Print how many modes are found, and how often two deviations cover the truth."""
    errors, covered, extra, tones = [], ([], [], []), 0, 0
    for samples, rate_hz, hz, damping, shapes in cases:
        peaks = find_modes(samples, rate_hz)
        modes = [mode for mode in peaks if not mode.tone]
        tones += len(peaks) - len(modes)
        apart = np.abs(np.array([mode.hz for mode in modes])[:, None] / hz - 1)
        errors += list(apart.min(axis=0, initial=1))
        pairs = [p for p in zip(*linear_sum_assignment(apart), strict=True) if apart[p] < 0.03]
        extra += len(modes) - len(pairs)
        for found, true in pairs:
            mode = modes[found]
            covered[0].append(abs(mode.hz - hz[true]) <= 2 * mode.hz_std)
            covered[1].append(abs(mode.damping - damping[true]) <= 2 * mode.damping_std)
            top = np.argmax(mode.shape)
            misses = np.abs(mode.shape - shapes[true] / shapes[true][top])
            covered[2].extend(np.delete(misses <= 2 * np.array(mode.shape_std), top))
    errors = np.array(errors)
    print(
        f"{name}: {np.mean(errors < 0.01):.1%} of {len(errors)} modes within 1%, "
        f"{np.mean(errors < 0.03):.1%} within 3%; {extra} false modes, {tones} false tones; "
        "covered: {:.1%} frequency, {:.1%} damping, {:.1%} shape".format(*map(np.mean, covered))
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
        score(f"{cycles} cycles", (three_modes(rng, cycles) for _ in range(trials)))
    for kind in SITES:
        score(kind, (simulated(rng, kind) for _ in range(trials // 5)))
    noise(rng, trials)
