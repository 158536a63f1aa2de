"""Concrete frames in three cities, on firm, medium and soft ground."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spanwise.datasets import Split
from spanwise.signals.types import Record
from spanwise.signals.units import GRAVITY
from spanwise_sim.fleets import Example, Rng, SimulatedSite, log_uniform
from spanwise_sim.physics.earthquakes import Soil, ground_motion, roof_acceleration
from spanwise_sim.physics.structure import Thermal, shear_building
from spanwise_sim.physics.vibration import Exposure
from spanwise_sim.physics.weather import Climate

CITIES = {"firm": Soil(15, 0.6), "medium": Soil(10, 0.4), "soft": Soil(5, 0.2)}
CHANNELS = ("ground", "roof")
_STOREY_M = 3.2
_STOREY_KG = 4e5
RATE_HZ = 50
SUBSTEPS = 8
_DURATION_S = 30
NOISE_G = 5e-4
_TEST_EVENTS = 6


def building(rng: Rng) -> SimulatedSite:
    storeys = int(rng.integers(3, 13))
    # ASCE 7's approximate period for concrete moment frames, which errs on the short side.
    period_s = 0.0466 * (storeys * _STOREY_M) ** 0.9 * rng.uniform(0.9, 1.4)
    storey_n_per_m = _STOREY_KG * (np.pi / period_s / np.sin(np.pi / (4 * storeys + 2))) ** 2
    frame = shear_building(storeys, _STOREY_KG, storey_n_per_m, 3, rng.uniform(0.02, 0.05))
    indoors = replace(frame, thermal=Thermal(per_c=-0.001, frost_per_c=0))
    return SimulatedSite(
        indoors, Climate(seed=int(rng.integers(2**32))), Exposure(1e-4, 2, 2e-5), RATE_HZ
    )


def buildings(index: int, sites: int, rng: Rng) -> Iterator[Example]:
    """Yield a building's earthquake records.

    Each event is drawn afresh, so no ground motion is in two sites or in both splits.
    """
    soil = list(CITIES.values())[index % len(CITIES)]
    frame = building(rng).structure
    splits: list[Split] = ["test"] * _TEST_EVENTS
    splits += ["train"] * int(rng.integers(3, 16))
    step_hz = RATE_HZ * SUBSTEPS
    peaks_g = [log_uniform(rng, 0.03, 0.5) for _ in splits]
    ground_g = np.array(
        [
            ground_motion(soil, peak_g, rng.uniform(3, 12), _DURATION_S * step_hz, step_hz, rng)
            for peak_g in peaks_g
        ]
    )
    yield_drift_m = _STOREY_M * rng.uniform(0.005, 0.008)
    roof_g = roof_acceleration(frame, yield_drift_m, ground_g * GRAVITY, step_hz) / GRAVITY
    events_g = np.stack([ground_g, roof_g], axis=1)[..., ::SUBSTEPS]
    for split, event_g in zip(splits, events_g, strict=True):
        samples = (event_g + rng.normal(0, NOISE_G, event_g.shape)).round(6)
        yield Example(split, None, (Record(0, RATE_HZ, CHANNELS, ("g", "g"), samples),))
