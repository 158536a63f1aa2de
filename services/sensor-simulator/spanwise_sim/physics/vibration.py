"""Acceleration under ambient and traffic load, by modal superposition."""

from dataclasses import dataclass

import numpy as np

from spanwise_sim.physics.structure import Damage, Modes, Structure

PASSBAND = 0.4
"""Modes above this share of the sampling rate are left out, as an anti-alias filter would."""

_BOUNCE_PER_ROOT_HZ = 0.01
"""The wheel load from road roughness, as a share of the vehicle's weight."""


@dataclass(frozen=True)
class Exposure:
    """The loads that shake a structure, and the noise of its accelerometers."""

    ambient_ms2_per_root_hz: float = 2e-4
    vehicles_per_minute: float = 4.0
    noise_ms2_per_root_hz: float = 1e-4


def poles(hz: np.ndarray, damping: float) -> np.ndarray:
    return 2 * np.pi * hz * (-damping + 1j * np.sqrt(1 - damping**2))


def oscillate(pole: np.ndarray, steps: np.ndarray, rate_hz: float, state: np.ndarray) -> np.ndarray:
    """Return the sum of a decaying phasor for each step in force, as (modes, time).

    Exact for a force that is held between samples. `state` is the column before the first. The
    recurrence z[k] = p·z[k−1] + steps[k] runs as a prefix scan, in log₂(time) array operations.
    """
    decay = np.exp(pole / rate_hz)
    phasors = steps.astype(complex)
    phasors[:, 0] += decay * state
    lag = 1
    while lag < phasors.shape[1]:
        phasors[:, lag:] += decay[:, None] * phasors[:, :-lag]
        decay, lag = decay**2, lag * 2
    return phasors


def acceleration(pole: np.ndarray, phasors: np.ndarray) -> np.ndarray:
    return (phasors * (pole / pole.imag)[:, None]).imag


class Vibration:
    """A structure in motion. Each block continues the last, with the same vehicles on the deck."""

    def __init__(
        self, structure: Structure, exposure: Exposure, rate_hz: float, rng: np.random.Generator
    ) -> None:
        self._structure = structure
        self._exposure = exposure
        self._rate_hz = rate_hz
        self._rng = rng
        self._vehicles: list[tuple[float, float, float]] = []  # entry_s, crossing_s, weight_n
        # Kept on the structure's coordinates, since the modes change from block to block.
        self._state = np.zeros(len(structure.masses), complex)
        self._force = np.zeros(len(structure.masses))

    def settle(self, temperature_c: float = 20, damage: Damage | None = None) -> None:
        """Run for two time constants of the slowest mode: its variance is then within 2%."""
        slowest_hz = self._structure.modes(temperature_c, damage).hz[0]
        settling_s = 2 / (2 * np.pi * slowest_hz * self._structure.damping)
        self.block(int(settling_s * self._rate_hz) + 1, temperature_c, damage)

    def block(
        self, samples: int, temperature_c: float = 20, damage: Damage | None = None
    ) -> np.ndarray:
        """Return the next `samples` of each accelerometer, in m/s², as (channels, time)."""
        structure = self._structure
        modes = structure.modes(temperature_c, damage)
        heard = modes.hz < PASSBAND * self._rate_hz
        modes = Modes(modes.hz[heard], modes.shapes[:, heard])
        to_modal = modes.shapes.T * structure.masses
        force = self._ambient(modes, samples) + self._traffic(modes, samples)
        steps = np.diff(force, prepend=(to_modal @ self._force)[:, None])
        pole = poles(modes.hz, structure.damping)
        phasors = oscillate(pole, steps, self._rate_hz, to_modal @ self._state)
        self._state, self._force = modes.shapes @ phasors[:, -1], modes.shapes @ force[:, -1]
        motion = structure.sensors @ modes.shapes @ acceleration(pole, phasors)
        return motion + self._exposure.noise_ms2_per_root_hz * self._white(motion.shape)

    def _white(self, shape: int | tuple[int, ...]) -> np.ndarray:
        """Return noise whose one-sided spectral density is 1 per Hz."""
        return self._rng.standard_normal(shape) * np.sqrt(self._rate_hz / 2)

    def _ambient(self, modes: Modes, samples: int) -> np.ndarray:
        level = self._exposure.ambient_ms2_per_root_hz * np.sqrt(self._structure.masses.mean())
        return level * self._white((len(modes.hz), samples))

    def _traffic(self, modes: Modes, samples: int) -> np.ndarray:
        rng, block_s = self._rng, samples / self._rate_hz
        for _ in range(rng.poisson(self._exposure.vehicles_per_minute * block_s / 60)):
            crossing_s = self._structure.crossing_s * rng.uniform(0.7, 1.3)
            weight_n = np.clip(rng.lognormal(np.log(3e4), 0.9), 1e4, 4e5)
            self._vehicles.append((rng.uniform(0, block_s), crossing_s, weight_n))
        lane = (self._structure.lane @ modes.shapes).T
        t = np.arange(samples) / self._rate_hz
        force = np.zeros((len(modes.hz), samples))
        for entry_s, crossing_s, weight_n in self._vehicles:
            on = slice(*np.searchsorted(t, [entry_s, entry_s + crossing_s]))
            position = (t[on] - entry_s) / crossing_s * (lane.shape[1] - 1)
            wheel_n = weight_n * (1 + _BOUNCE_PER_ROOT_HZ * self._white(len(position)))
            for row, shape in zip(force, lane, strict=True):
                row[on] += wheel_n * np.interp(position, np.arange(len(shape)), shape)
        self._vehicles = [
            (entry_s - block_s, crossing_s, weight_n)
            for entry_s, crossing_s, weight_n in self._vehicles
            if entry_s + crossing_s > block_s
        ]
        return force
