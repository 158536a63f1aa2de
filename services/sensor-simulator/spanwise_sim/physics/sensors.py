"""Slow gauges, and the ways in which a sensor fails while the structure is sound."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class SimulatedGauge:
    """A gauge that is linear in temperature, and in the flexibility that damage adds."""

    unit: str
    at_20_c: float
    per_c: float
    per_flexibility: float
    """The change when the worst zone has lost half its stiffness, and so bends twice as far."""
    noise: float
    least: float = -np.inf

    def read(self, temperature_c: float, loss: float, rng: np.random.Generator) -> float:
        thermal = self.per_c * (temperature_c - 20)
        value = self.at_20_c + thermal + self.per_flexibility * loss / (1 - loss)
        return float(max(value + rng.normal(0, self.noise), self.least))


GAUGES = {
    "temperature": SimulatedGauge("degC", 20, 1, 0, 0.1),
    "tilt": SimulatedGauge("deg", 0, 0.001, 0.2, 0.002),
    "strain": SimulatedGauge("microstrain", 150, 10, 150, 2),
    "convergence": SimulatedGauge("mm", 1, -0.03, 12, 0.1),
    "seepage": SimulatedGauge("L/min", 0.2, 0, 4, 0.05, least=0),
}

FaultKind = Literal["stuck", "gain", "spikes", "drift", "dropout"]
_SPIKE_SHARE = 0.005


class Fault:
    """A sensor fault.

    `size` is the gain; or the spikes' height, or the drift in a minute, in units of `scale`.
    """

    def __init__(self, kind: FaultKind, size: float, rng: np.random.Generator) -> None:
        self._kind = kind
        self._size = size
        self._rng = rng
        self._onset: tuple[float, float] | None = None

    def apply(self, values: np.ndarray, since_s: np.ndarray, scale: float) -> np.ndarray:
        """Return what the sensor reports in place of `values`, taken `since_s` after it failed."""
        self._onset = self._onset or (values[0], scale)
        first, scale = self._onset
        match self._kind:
            case "stuck":
                return np.full_like(values, first)
            case "gain":
                return values * self._size
            case "spikes":
                odds = [_SPIKE_SHARE / 2, 1 - _SPIKE_SHARE, _SPIKE_SHARE / 2]
                signs = self._rng.choice([-1, 0, 1], len(values), p=odds)
                return values + self._size * scale * signs
            case "drift":
                return values + self._size * scale * since_s / 60
            case "dropout":
                return np.full_like(values, np.nan)
