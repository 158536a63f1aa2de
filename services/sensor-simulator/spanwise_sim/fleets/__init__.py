"""Simulated fleets. Their ranges describe structures, and are not tuned to any method."""

from dataclasses import dataclass

import numpy as np

from spanwise.datasets import Split
from spanwise.durations import YEAR_S
from spanwise.signals.types import Record
from spanwise_sim.physics.structure import Damage, Structure
from spanwise_sim.physics.vibration import Exposure, Vibration
from spanwise_sim.physics.weather import Climate

Rng = np.random.Generator


@dataclass(frozen=True, eq=False)
class Example:
    """One independent recording, photograph or event. A part in bytes is a JPEG."""

    split: Split
    label: str | None
    parts: tuple[Record | bytes, ...]


@dataclass(frozen=True, eq=False)
class SimulatedSite:
    """A structure with its weather, its loads and the rate of its accelerometers."""

    structure: Structure
    climate: Climate
    exposure: Exposure
    rate_hz: float

    def vibration(self, rng: Rng) -> Vibration:
        return Vibration(self.structure, self.exposure, self.rate_hz, rng)

    def any_temperature_c(self, rng: Rng) -> float:
        return float(self.climate.temperature_c(rng.uniform(0, YEAR_S)))

    def record(self, duration_s: float, temperature_c: float, damage: Damage, rng: Rng) -> Record:
        vibration = self.vibration(rng)
        vibration.settle(temperature_c, damage)
        samples = vibration.block(round(duration_s * self.rate_hz), temperature_c, damage)
        return self.as_record(0, samples)

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(f"a{number + 1}" for number in range(len(self.structure.sensors)))

    def as_record(self, start: float, samples_ms2: np.ndarray) -> Record:
        """Return the samples as a logger that resolves 1 µm/s² would store them."""
        units = ("m/s2",) * len(samples_ms2)
        return Record(start, self.rate_hz, self.channels, units, samples_ms2.round(6))


def labels_of(train: dict[str, int], test: dict[str, int]) -> list[tuple[Split, str]]:
    """Return the split and label of each example, from how many there are of each."""
    counts: dict[Split, dict[str, int]] = {"train": train, "test": test}
    return [
        (split, label)
        for split, by_label in counts.items()
        for label, count in by_label.items()
        for _ in range(count)
    ]


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()
