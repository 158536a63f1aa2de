"""A year of what modal identification would report for healthy bridges, hour by hour."""

from dataclasses import dataclass, replace

import numpy as np

from spanwise_sim.fleets import Rng
from spanwise_sim.fleets.bridges import KINDS, bridge
from spanwise_sim.physics.structure import Structure, Thermal

_HOURS = 8760
_START = 1_735_689_600  # 2025-01-01T00:00Z
_ATYPICAL_EVERY = 7


@dataclass(frozen=True, eq=False)
class BridgeYear:
    """One healthy bridge's hourly temperatures and frequencies."""

    name: str
    kind: str
    atypical: bool
    t: np.ndarray
    temperature_c: np.ndarray
    """As the thermometer reads it. The deck follows some hours later."""
    frequencies_hz: np.ndarray
    """As (modes, hours), with NaN where identification failed."""


def bridge_years(count: int = 50, seed: int = 0) -> list[BridgeYear]:
    return [_year(index, np.random.default_rng([seed, index])) for index in range(count)]


def _year(index: int, rng: Rng) -> BridgeYear:
    kind = KINDS[index % len(KINDS)]
    site = bridge(kind, rng)
    atypical = (index + 1) % _ATYPICAL_EVERY == 0
    structure = replace(site.structure, thermal=_atypical(rng)) if atypical else site.structure
    t = _START + 3600.0 * np.arange(_HOURS)
    hz = _frequencies(structure, site.climate.temperature_c(t - 3600 * rng.uniform(0.5, 3)), rng)
    modes = (len(hz), 1)
    hz *= 1 + rng.uniform(0.0005, 0.002) * _unexplained_drift(rng)
    hz *= 1 + rng.uniform(0.0015, 0.006, modes) * rng.standard_normal(hz.shape)
    hz[rng.random(hz.shape) < rng.uniform(0.01, 0.1, modes)] = np.nan
    temperature_c = site.climate.temperature_c(t) + rng.normal(0, 0.3, _HOURS)
    return BridgeYear(f"bridge-{index + 1:02}", kind, atypical, t, temperature_c, hz)


def _atypical(rng: Rng) -> Thermal:
    odd = (
        Thermal(rng.uniform(0.0005, 0.002), rng.uniform(0, 0.01)),  # joints close in the heat
        Thermal(rng.uniform(-0.009, -0.006), rng.uniform(0.01, 0.03)),  # thick asphalt
        Thermal(rng.uniform(-0.001, -0.0003), 0),  # bare steel
    )
    return odd[rng.integers(len(odd))]


def _frequencies(structure: Structure, temperature_c: np.ndarray, rng: Rng) -> np.ndarray:
    count = rng.integers(3, 7)
    thermal = structure.thermal
    # Between its two knees and beyond them, frequency is smooth enough to interpolate.
    grid_c = thermal.knee_c + thermal.frozen_after_c * np.arange(-5, 6.01, 0.5)
    at_20_c = structure.modes().hz[:count]
    ratios = np.array([structure.modes(c).hz[:count] for c in grid_c]) / at_20_c
    # Surfacing and bearings take a different part in each mode.
    ratios **= rng.uniform(0.7, 1.3, count)
    return np.array([np.interp(temperature_c, grid_c, mode) for mode in (ratios * at_20_c).T])


def _unexplained_drift(rng: Rng) -> np.ndarray:
    """Return the effect of moisture and traffic on all modes: unit variance, a day's memory."""
    memory = np.exp(-np.arange(240) / 24)
    noise = rng.standard_normal(_HOURS + len(memory) - 1)
    return np.convolve(noise, memory / np.linalg.norm(memory), "valid")
