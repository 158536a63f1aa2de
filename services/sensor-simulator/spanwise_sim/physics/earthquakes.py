"""Stochastic ground motion, and how a shear building whose storeys can yield responds."""

from dataclasses import dataclass

import numpy as np

from spanwise_sim.physics.structure import Structure

_LOW_CUT_DAMPING = 0.6
_HARDENING = 0.3
"""A storey's stiffness once it yields, as a share of the elastic one."""


@dataclass(frozen=True)
class Soil:
    """The ground under a building, as the frequency and damping of a Kanai-Tajimi filter."""

    rad_s: float
    damping: float

    def gain(self, rad_s: np.ndarray) -> np.ndarray:
        """Return the filter's gain, with a Clough-Penzien low cut at a tenth of its frequency."""
        s = 1j * rad_s / self.rad_s
        layer = (1 + 2 * self.damping * s) / (1 + 2 * self.damping * s + s**2)
        low = 10 * s
        return layer * low**2 / (1 + 2 * _LOW_CUT_DAMPING * low + low**2)


def ground_motion(
    soil: Soil, peak: float, strong_s: float, samples: int, rate_hz: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a ground acceleration under 20 Hz.

    It has a second of quiet, two of build-up and `strong_s` of shaking, and then decays.
    """
    t = np.arange(samples) / rate_hz - 1
    envelope = (t / 2).clip(0, 1) ** 2 * np.exp(-0.35 * (t - 2 - strong_s).clip(0))
    hz = np.fft.rfftfreq(2 * samples, 1 / rate_hz)
    bedrock = np.fft.rfft(envelope * rng.standard_normal(samples), 2 * samples)
    band = ((20 - hz) / 5).clip(0, 1)
    motion = np.fft.irfft(bedrock * band * soil.gain(2 * np.pi * hz))[:samples]
    return motion * peak / np.abs(motion).max()


def roof_acceleration(
    building: Structure, yield_drift_m: float, ground_ms2: np.ndarray, rate_hz: float
) -> np.ndarray:
    """Return the roof's absolute acceleration for each row of `ground_ms2`, with bilinear storeys.

    `building` is a `shear_building`. Steps are explicit, so `rate_hz` must be many times its
    highest frequency. All the events advance together.
    """
    storeys, mass = len(building.masses), building.masses[0]
    storey_per_s2 = building.stiffness()[-1, -1] / mass
    modes = building.modes()
    viscous = (modes.shapes * 4 * np.pi * building.damping * modes.hz * mass) @ modes.shapes.T
    to_drift = np.eye(storeys) - np.eye(storeys, k=-1)
    position, velocity, slip = np.zeros((3, storeys, len(ground_ms2)))
    roof = np.empty_like(ground_ms2)
    for step, ground in enumerate(ground_ms2.T):
        drift = to_drift @ position
        slip = slip.clip(drift - yield_drift_m, drift + yield_drift_m)
        shear = storey_per_s2 * (drift - (1 - _HARDENING) * slip)
        absolute = -(to_drift.T @ shear + viscous @ velocity)
        roof[:, step] = absolute[-1]
        velocity += (absolute - ground) / rate_hz
        position += velocity / rate_hz
    return roof
