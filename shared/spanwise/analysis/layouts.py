"""A structure's layout, and the uniform models that it implies.

The models have no dimensions: only the pattern of their frequencies and their shapes are used.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from spanwise.errors import BadInput
from spanwise.settings import Settings, Text

_SINES = 60
_MOST_MODES = 24
_BEDDINGS = (0, 1, 2, 4, 7, 11, 16, 30)
"""The stiffness of stays or ground, as multiples of the longest span's, or of the ring's, own."""


class ModelModes(NamedTuple):
    hz: np.ndarray
    shapes: np.ndarray
    """The motion of each sensor, as (modes, channels)."""


@dataclass(frozen=True, eq=False)
class UniformModel:
    """A structure of even section, as springs on coordinates of unit mass."""

    strains: np.ndarray
    """The strain of each spring, as (springs, coordinates)."""
    zones: dict[str, np.ndarray]
    """The share of each spring that lies in each zone."""
    sensors: np.ndarray
    bedding: np.ndarray | float = 0
    """The stiffness that stays or ground add to each coordinate."""

    def modes(self, zone: str | None = None, loss: float = 0) -> ModelModes:
        """Return the lowest modes, with a zone that has lost this share of its stiffness."""
        flexibility = 1 + (self.zones[zone] * loss / (1 - loss) if zone else 0)
        stiffness = (self.strains.T / flexibility) @ self.strains
        squares, shapes = scipy.linalg.eigh(stiffness + self.bedding * np.eye(len(stiffness)))
        return ModelModes(np.sqrt(squares)[:_MOST_MODES], (self.sensors @ shapes).T[:_MOST_MODES])


class Layout(Settings):
    """Where a structure's supports, sensors and zones are: along it, up it or around it."""

    form: Literal["beam", "storeys", "ring"]
    """A deck that bends vertically, a building that sways in one direction, or a round lining."""
    supports_m: list[float] = Field(min_length=2, max_length=200)
    """A beam's bearings, with both ends; a building's ground and each of its floors; or where one
    turn around a ring starts and ends."""
    sensors_m: dict[Text, float]
    zones: dict[Text, tuple[float, float]] = Field(min_length=2, max_length=50)
    """Where each zone starts and ends."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(a >= b for a, b in [*pairwise(self.supports_m), *self.zones.values()]):
            raise ValueError("supports must rise, and each zone must end after it starts")
        first, last = self.supports_m[0], self.supports_m[-1]
        if outside := [name for name, at in self.sensors_m.items() if not first <= at <= last]:
            raise ValueError(f"the sensor {outside[0]} lies outside {first:g} to {last:g} m")
        if self.form == "beam" and len(self.supports_m) > 11:
            raise ValueError("a beam may have ten spans at most")
        if self.form == "ring" and len(self.supports_m) > 2:
            raise ValueError("a ring's `supports_m` is only the start and end of one turn")
        return self

    def models(self, channels: Sequence[str]) -> Iterator[UniformModel]:
        """Yield the models that fit this layout: one for each stiffness of stays or ground."""
        if absent := [name for name in channels if name not in self.sensors_m]:
            raise BadInput(f"the layout's `sensors_m` has no position for {absent[0]}")
        supports, at = np.array(self.supports_m), [self.sensors_m[name] for name in channels]
        if self.form == "storeys":
            floors = np.eye(len(supports))[:, 1:]
            sensors = _interpolated(at, supports, floors)
            yield UniformModel(np.diff(floors, axis=0), self._shares(supports), sensors)
            return
        if self.form == "ring":
            yield from self._rings(np.array(at))
            return
        # The deflection is a sum of sines, less those mixtures that would move a pier.
        waves = np.pi * np.arange(1, _SINES + 1) / np.ptp(supports)

        def sines(places: Sequence[float] | np.ndarray) -> np.ndarray:
            return np.sin(np.outer(places - supports[0], waves))

        free = (
            scipy.linalg.null_space(sines(supports[1:-1]))
            if len(supports) > 2
            else np.eye(len(waves))
        )
        edges = np.linspace(supports[0], supports[-1], 3 * _SINES + 1)
        middles, unit = (edges[1:] + edges[:-1]) / 2, np.pi / np.diff(supports).max()
        curvatures = sines(middles) * (waves / unit) ** 2 @ free * np.sqrt(2 / len(middles))
        for bedding in _BEDDINGS:
            yield UniformModel(curvatures, self._shares(edges), sines(at) @ free, bedding)

    def _rings(self, at: np.ndarray) -> Iterator[UniformModel]:
        """Yield inextensible linings on radial springs. Each number of waves gives two modes."""
        (start, end), waves = self.supports_m, np.repeat(np.arange(2, _SINES // 3), 2)
        masses = 1 + 1 / waves**2  # it moves around, as well as in and out

        def radial(places: np.ndarray) -> np.ndarray:
            angles = np.outer(2 * np.pi * (places - start) / (end - start), waves)
            return np.asarray(np.cos(angles - np.arange(len(waves)) % 2 * np.pi / 2) / masses**0.5)

        edges = np.linspace(start, end, 3 * _SINES + 1)
        middles = (edges[1:] + edges[:-1]) / 2
        curvatures = radial(middles) * (waves**2 - 1) / 3 * np.sqrt(2 / len(middles))
        for bedding in _BEDDINGS:
            yield UniformModel(curvatures, self._shares(edges), radial(at), bedding / masses)

    def _shares(self, edges: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: np.diff(edges.clip(start, end)) / np.diff(edges)
            for name, (start, end) in self.zones.items()
        }


def _interpolated(places: Sequence[float], nodes: np.ndarray, motion: np.ndarray) -> np.ndarray:
    return np.array([np.interp(places, nodes, column) for column in motion.T]).T
