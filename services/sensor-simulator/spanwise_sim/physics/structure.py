"""Bridges, buildings and tunnel linings as springs on generalised coordinates (Rayleigh-Ritz)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

Damage = Mapping[str, float]
"""The share of its stiffness that each named zone has lost."""

HEALTHY = "healthy"


@dataclass(frozen=True)
class Thermal:
    """How stiffness follows temperature: a slope, and a steeper one in frost that levels off."""

    per_c: float = -0.002
    frost_per_c: float = 0.015
    knee_c: float = 0.0
    frozen_after_c: float = 10.0

    def stiffness(self, temperature_c: np.ndarray | float) -> np.ndarray:
        """Return the stiffness as a multiple of that at 20 °C.

        >>> Thermal().stiffness(np.array([20, 0, -5, -30])).round(3).tolist()
        [1.0, 1.04, 1.125, 1.25]
        """
        frost_c = np.clip(self.knee_c - temperature_c, 0, self.frozen_after_c)
        return 1 + self.per_c * (temperature_c - 20) + self.frost_per_c * frost_c


@dataclass(frozen=True, eq=False)
class Modes:
    hz: np.ndarray
    shapes: np.ndarray
    """As (coordinates, modes), each of unit modal mass."""


@dataclass(frozen=True, eq=False)
class Structure:
    """A structure's mass, stiffness, sensors and traffic lane, on its own coordinates."""

    masses: np.ndarray
    """The diagonal of the mass matrix, in kg."""
    zones: dict[str, np.ndarray]
    """The stiffness matrix at 20 °C of each part that can be damaged."""
    supports: np.ndarray
    """The stiffness matrix of piers, stays and ground, which temperature leaves alone."""
    sensors: np.ndarray
    """How far each accelerometer moves, as (channels, coordinates)."""
    lane: np.ndarray
    """A unit vehicle's force from entry to exit, as (positions, coordinates)."""
    crossing_s: float
    damping: float
    thermal: Thermal = field(default_factory=Thermal)

    def stiffness(self, temperature_c: float = 20, damage: Damage | None = None) -> np.ndarray:
        left = {zone: 1 - (damage or {}).get(zone, 0) for zone in self.zones}
        members = sum(share * self.zones[zone] for zone, share in left.items())
        return self.supports + self.thermal.stiffness(temperature_c) * members

    def modes(self, temperature_c: float = 20, damage: Damage | None = None) -> Modes:
        scale = self.masses[:, None] ** -0.5
        squares, shapes = np.linalg.eigh(scale * self.stiffness(temperature_c, damage) * scale.T)
        return Modes(np.sqrt(squares) / (2 * np.pi), scale * shapes)


def springs(strains: np.ndarray, stiffness: np.ndarray | float) -> np.ndarray:
    """Return the stiffness matrix of springs whose extensions are the rows of `strains`."""
    return (strains.T * stiffness) @ strains


DECK_ZONES = ("start", "quarter", "middle", "three-quarter", "end")
STOREY_ZONES = ("lower", "middle", "upper")
RING_ZONES = ("crown", "right", "invert", "left")

_DECK_TERMS = 40
_RING_ORDERS = np.arange(2, 12)
_POINTS = (np.arange(240) + 0.5) / 240
_PASSING = np.sin(np.linspace(0, np.pi, 64))[:, None] ** 2
"""A load that swells and fades in one place, as when a vehicle goes by."""

_CONCRETE_PA = 34e9
_CONCRETE_KG_M3 = 2500


def deck(
    spans_m: Sequence[float],
    bending_nm2: float,
    kg_per_m: float,
    sensors_at: Sequence[float] | np.ndarray,
    stays_n_per_m: float = 0,
    damping: float = 0.015,
) -> Structure:
    """Return an Euler-Bernoulli beam, pinned at each end and continuous over rigid piers.

    `sensors_at` are fractions of the whole length. Six stays in each span act as vertical springs.
    """
    piers_m = np.cumsum([0, *spans_m])
    length_m = piers_m[-1]
    waves = np.arange(1, _DECK_TERMS + 1) * np.pi

    def deflection(at: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.sin(np.outer(at, waves))

    curvature = deflection(_POINTS) * (waves / length_m) ** 2
    stays_m = np.linspace(piers_m[:-1], piers_m[1:], 8)[1:-1].ravel()
    rigid_n_per_m = 1e7 * bending_nm2 / min(spans_m) ** 3
    return Structure(
        masses=np.full(_DECK_TERMS, kg_per_m * length_m / 2),
        zones=_zones(DECK_ZONES, curvature, bending_nm2 * length_m / len(_POINTS)),
        supports=springs(deflection(piers_m[1:-1] / length_m), rigid_n_per_m)
        + springs(deflection(stays_m / length_m), stays_n_per_m),
        sensors=deflection(sensors_at),
        lane=deflection(np.linspace(0, 1, 400)),
        crossing_s=length_m / 20,
        damping=damping,
    )


def shear_building(
    storeys: int, storey_kg: float, storey_n_per_m: float, channels: int, damping: float = 0.02
) -> Structure:
    """Return a building of equal floors and storeys.

    Sensors are spread evenly, the last on the roof.
    """
    floors = np.eye(storeys)
    drifts = floors - np.eye(storeys, k=-1)
    return Structure(
        masses=np.full(storeys, float(storey_kg)),
        zones=_zones(STOREY_ZONES, drifts, storey_n_per_m),
        supports=np.zeros_like(floors),
        sensors=floors[np.ceil(np.arange(1, channels + 1) * storeys / channels).astype(int) - 1],
        lane=_PASSING * np.full(storeys, 2 / storeys),
        crossing_s=4,
        damping=damping,
    )


def ring(
    radius_m: float,
    thickness_m: float,
    ground_pa_per_m: float,
    channels: int,
    damping: float = 0.04,
) -> Structure:
    """Return a metre of inextensible concrete lining on radial springs, loaded near the invert."""
    orders = np.tile(_RING_ORDERS, 2)
    phases = np.repeat([0, np.pi / 2], len(_RING_ORDERS))

    def radial(from_crown: np.ndarray) -> np.ndarray:
        return np.cos(np.outer(2 * np.pi * from_crown, orders) - phases)

    around = radial(_POINTS - 1 / 8)  # so that the first zone is centred on the crown
    arc_m = 2 * np.pi * radius_m / len(_POINTS)
    bending_nm2 = _CONCRETE_PA * thickness_m**3 / 12
    return Structure(
        masses=np.pi * radius_m * thickness_m * _CONCRETE_KG_M3 * (1 + 1 / orders**2),
        zones=_zones(RING_ZONES, around * (orders**2 - 1) / radius_m**2, bending_nm2 * arc_m),
        supports=springs(around, ground_pa_per_m * arc_m),
        sensors=radial(np.linspace(0, 0.3, channels)),
        lane=_PASSING * 0.1 * radial(np.array([0.45])),
        crossing_s=8,
        damping=damping,
    )


def _zones(names: Sequence[str], strains: np.ndarray, stiffness: float) -> dict[str, np.ndarray]:
    parts = np.array_split(strains, len(names))
    return {name: springs(part, stiffness) for name, part in zip(names, parts, strict=True)}
