"""Two small, easy sets for a first run. A site lacks one defect in training, but not in test."""

from collections.abc import Iterator

from spanwise.datasets import Split
from spanwise_sim.camera import DEFECTS, SOUND, Camera
from spanwise_sim.fleets import Example, Rng, SimulatedSite, labels_of
from spanwise_sim.physics.structure import HEALTHY, deck
from spanwise_sim.physics.vibration import Exposure
from spanwise_sim.physics.weather import Climate

# The span is symmetric, so damage in its other half would give the same frequencies.
_DAMAGED_AT = ("start", "quarter", "middle")


def span(rng: Rng) -> SimulatedSite:
    """Return a 30 m concrete girder with modes near 3.5, 14 and 31 Hz, as built."""
    stiffness, mass = 1 + rng.normal(0, [0.015, 0.005])
    structure = deck([30], 4e10 * stiffness, 1e4 * mass, sensors_at=[0.15, 0.4, 0.75])
    climate = Climate(mean_c=16, seasons_c=6, days_c=2, spells_c=2, seed=int(rng.integers(2**32)))
    return SimulatedSite(structure, climate, Exposure(vehicles_per_minute=rng.uniform(3, 8)), 100)


def spans(index: int, sites: int, rng: Rng) -> Iterator[Example]:
    site = span(rng)
    for split, label in _dealt(HEALTHY, _DAMAGED_AT, index, sites, train=40, test=8):
        damage = {} if label == HEALTHY else {label: rng.uniform(0.3, 0.4)}
        yield Example(split, label, (site.record(10.24, site.any_temperature_c(rng), damage, rng),))


def lining(index: int, sites: int, rng: Rng) -> Iterator[Example]:
    camera = Camera.at_random(rng, spread=0.5)
    for split, label in _dealt(SOUND, DEFECTS, index, sites, train=50, test=12):
        yield Example(split, label, (camera.frame(rng, label),))


def _dealt(
    normal: str, defects: tuple[str, ...], index: int, sites: int, train: int, test: int
) -> list[tuple[Split, str]]:
    unseen = defects[index % len(defects)] if sites > 1 else None
    seen = [label for label in (normal, *defects) if label != unseen]
    return labels_of(dict.fromkeys(seen, train), dict.fromkeys((normal, *defects), test))
