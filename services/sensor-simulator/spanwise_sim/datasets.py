"""Writes a simulated fleet as a data-set folder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spanwise.datasets import Dataset, Item, Kind, write_dataset
from spanwise.errors import BadInput
from spanwise.signals.files import write_csv
from spanwise_sim.camera import SOUND
from spanwise_sim.fleets import Example, Rng, bridges, buildings, starter, tunnels
from spanwise_sim.physics.structure import HEALTHY

MAX_SITES = 10_000


@dataclass(frozen=True)
class SimulatedFleet:
    """A kind of simulated data set: the maker of its examples, and its settings."""

    examples: Callable[[int, int, Rng], Iterator[Example]]
    """Yields one site's examples, given its index and the number of sites."""
    kind: Kind
    normal: str | None
    sites: int
    prefixes: tuple[str, ...] = ("site",)
    """Sites take these names in turn, and then their number."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    order: tuple[str, ...] = ()


FLEETS = {
    "spans": SimulatedFleet(starter.spans, "vibration", HEALTHY, 4),
    "lining": SimulatedFleet(starter.lining, "images", SOUND, 4),
    "bridges": SimulatedFleet(bridges.bridges, "vibration", HEALTHY, 50, bridges.KINDS),
    "buildings": SimulatedFleet(
        buildings.buildings, "response", None, 12, tuple(buildings.CITIES), ("ground",), ("roof",)
    ),
    "tunnel-lining": SimulatedFleet(tunnels.lining, "images", SOUND, 20, ("tunnel",)),
    "tunnel-leakage": SimulatedFleet(tunnels.leakage, "images", tunnels.DRY, 20, ("tunnel",)),
    "tunnels": SimulatedFleet(
        tunnels.safety, "fused", tunnels.GRADES[0], 20, ("tunnel",), order=tunnels.GRADES
    ),
}


def generate(kind: str, folder: Path, sites: int | None = None, seed: int = 0) -> Path:
    """Fill a new or empty folder, and return it. The same seed writes the same files."""
    if kind not in FLEETS:
        raise BadInput(f"no simulated fleet is called {kind!r}: choose from {', '.join(FLEETS)}")
    fleet, folder = FLEETS[kind], Path(folder)
    sites = fleet.sites if sites is None else sites
    if not 1 <= sites <= MAX_SITES or seed < 0:
        raise BadInput(f"give 1 to {MAX_SITES} sites, and a seed that is not negative")
    if folder.exists() and any(folder.iterdir()):
        raise BadInput(f"{folder} is not empty: name a new folder")
    items: list[Item] = []
    for index in range(sites):
        site = f"{fleet.prefixes[index % len(fleet.prefixes)]}-{index + 1:0{len(str(sites))}}"
        (folder / site).mkdir(parents=True)
        examples = fleet.examples(index, sites, np.random.default_rng([seed, index]))
        for number, example in enumerate(examples):
            items += _write(folder.resolve() / site, f"{site}-{number:03}", example)
    dataset = Dataset(
        name=kind,
        kind=fleet.kind,
        items=tuple(items),
        normal=fleet.normal,
        inputs=fleet.inputs,
        outputs=fleet.outputs,
        rate_hz=None,
        simulated=True,
        order=fleet.order,
    )
    write_dataset(folder, dataset)
    return folder


def _write(site: Path, group: str, example: Example) -> Iterator[Item]:
    event = group if len(example.parts) > 1 else None
    for number, part in enumerate(example.parts, 1):
        stem = f"{group}-{number}" if event else group
        if isinstance(part, bytes):
            path = site / f"{stem}.jpg"
            path.write_bytes(part)
        else:
            path = site / f"{stem}.csv"
            write_csv(path, part)
        yield Item(path, example.label, group, site.name, example.split, event=event)
