"""Tunnels: what their cameras see, and a safety grade that no one kind of sensor can tell alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spanwise.datasets import Split
from spanwise.signals.types import Record
from spanwise_sim.camera import DEFECTS, SOUND, Camera
from spanwise_sim.fleets import Example, Rng, SimulatedSite, labels_of, log_uniform
from spanwise_sim.physics.sensors import GAUGES
from spanwise_sim.physics.structure import RING_ZONES, Thermal, ring
from spanwise_sim.physics.vibration import Exposure
from spanwise_sim.physics.weather import Climate

DRY = "dry"
GRADES = ("good", "fair", "poor", "critical")

# What each grade means, for each of the three ways in which a lining decays.
_LOSS = ((0, 0.05), (0.1, 0.2), (0.25, 0.35), (0.4, 0.55))
_INFLOW_L_MIN = ((0, 0.2), (0.4, 1), (1.2, 2.5), (3, 6))
_SURFACE = ((), ("crack",), ("spalling",), ("spalling", "crack", "crack"))

_VISIBLY_WET_L_MIN = 1.0
_EVENT_S = 8
_READINGS = 4


def tunnel(rng: Rng) -> SimulatedSite:
    radius_m = rng.uniform(4, 6)
    thickness_m = radius_m * rng.uniform(0.08, 0.11)
    lining = ring(radius_m, thickness_m, log_uniform(rng, 1e7, 6e7), 3, rng.uniform(0.03, 0.06))
    climate = Climate(rng.uniform(10, 18), rng.uniform(2, 6), 0.5, 0.7, int(rng.integers(2**32)))
    exposure = Exposure(vehicles_per_minute=log_uniform(rng, 1, 10))
    return SimulatedSite(replace(lining, thermal=Thermal(frost_per_c=0)), climate, exposure, 200)


def lining(index: int, sites: int, rng: Rng) -> Iterator[Example]:
    camera = Camera.at_random(rng)
    for split, label in _uneven(SOUND, DEFECTS, rng, train=(60, 200), test=10):
        yield Example(split, label, (_photograph(camera, rng, label),))


def leakage(index: int, sites: int, rng: Rng) -> Iterator[Example]:
    """Yield images of wet or dry lining, either of which may also be cracked or spalled."""
    camera = Camera.at_random(rng)
    for split, label in _uneven(DRY, ("leakage",), rng, train=(40, 140), test=15):
        surface = _SURFACE[rng.choice(3, p=[0.6, 0.3, 0.1])]
        water = SOUND if label == DRY else label
        yield Example(split, label, (_photograph(camera, rng, *surface, water),))


def safety(index: int, sites: int, rng: Rng) -> Iterator[Example]:
    """Yield a tunnel's graded examples.

    The grade is the worst of stiffness loss, inflow and the state of the surface.
    """
    camera, site = Camera.at_random(rng), tunnel(rng)
    for split, label in _uneven(GRADES[0], GRADES[1:], rng, train=(30, 90), test=5):
        grade = GRADES.index(label)
        stiffness, water, surface = rng.permutation([grade, *rng.integers(0, grade + 1, 2)])
        loss, inflow_l_min = rng.uniform(*_LOSS[stiffness]), rng.uniform(*_INFLOW_L_MIN[water])
        temperature_c = site.any_temperature_c(rng)
        wet = "leakage" if inflow_l_min > _VISIBLY_WET_L_MIN else SOUND
        parts = (
            site.record(_EVENT_S, temperature_c, {str(rng.choice(RING_ZONES)): loss}, rng),
            _environment(temperature_c, loss, inflow_l_min, rng),
            _photograph(camera, rng, *_SURFACE[surface], wet),
        )
        yield Example(split, label, parts)


def _environment(temperature_c: float, loss: float, inflow_l_min: float, rng: Rng) -> Record:
    gauges = {
        "temperature": GAUGES["temperature"],
        # The ground also moves for harmless reasons, and rain changes the inflow.
        "convergence": replace(GAUGES["convergence"], at_20_c=rng.normal(1, 0.7)),
        "seepage": replace(
            GAUGES["seepage"], at_20_c=inflow_l_min * rng.lognormal(0, 0.2), per_flexibility=0
        ),
    }
    samples = [
        [gauge.read(temperature_c, loss, rng) for _ in range(_READINGS)]
        for gauge in gauges.values()
    ]
    units = tuple(gauge.unit for gauge in gauges.values())
    return Record(0, _READINGS / _EVENT_S, tuple(gauges), units, np.round(samples, 3))


def _photograph(camera: Camera, rng: Rng, *scenes: str) -> bytes:
    return camera.frame(rng, *scenes, contrast=rng.uniform(0.35, 1), clutter=rng.poisson(1.5))


def _uneven(
    normal: str, defects: tuple[str, ...], rng: Rng, train: tuple[int, int], test: int
) -> list[tuple[Split, str]]:
    """Return each example's split and label.

    Most of a tunnel's labels are normal, and it has its own mix of defects.
    """
    defective = rng.uniform(0.15, 0.55)
    shares = [1 - defective, *defective * rng.dirichlet([0.5] * len(defects))]
    labels = (normal, *defects)
    counts = dict(zip(labels, rng.multinomial(rng.integers(*train), shares), strict=True))
    return labels_of(counts, dict.fromkeys(labels, test))
