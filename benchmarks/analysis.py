"""Measures cable tensions, the location of damage, and the cost of the streaming analyses.

Usage: python benchmarks/analysis.py cables|where|load [TRIALS]

The number of trials is also the seed.
"""

import sys
import time
from collections import Counter

import numpy as np
import rainflow
from modes import SITES, ambient

from spanwise.analysis import cables, changes
from spanwise.analysis.fatigue import Rainflow
from spanwise.analysis.layouts import Layout
from spanwise.analysis.trigger import Trigger
from spanwise.signals.modes import find_modes
from spanwise.signals.types import Record


def stays(rng, trials):
    """Ten minutes of one sensor on a pinned stay, with two modes of the deck among its own."""
    errors, bendings, invented = [], [], 0
    for _ in range(trials):
        cable = cables.Cable(length_m=rng.uniform(20, 250), mass_kg_m=rng.uniform(20, 100))
        force_n = cable.mass_kg_m * rng.uniform(200, 280) ** 2
        xi, rate_hz = rng.uniform(1, 3) * cable.length_m + 20, rng.choice([50, 100])
        n = np.arange(1, 21)
        hz = (
            n
            / (2 * cable.length_m)
            * np.sqrt(force_n / cable.mass_kg_m * (1 + (n * np.pi / xi) ** 2))
        )
        sizes = np.sin(n * np.pi * rng.uniform(0.03, 0.2)) * rng.uniform(0.5, 1.5, len(n))
        sizes[0] *= rng.choice([0, 0.05, 1])
        parts = [(f, rng.uniform(0.001, 0.005), size) for f, size in zip(hz, sizes, strict=True)]
        parts += [(rng.uniform(0.3, 3), 0.015, 0.5) for _ in range(2)]
        samples = sum(
            size * ambient(rng, [f], [damping], rate_hz, 600 * rate_hz, 1)[0]
            for f, damping, size in parts
            if f < 0.4 * rate_hz
        )
        found = cables.tension(cable, find_modes(samples, rate_hz))
        errors.append(found.tension_kn * 1e3 / force_n - 1 if found else np.nan)
        if found and found.bending_knm2:
            bendings.append(found.bending_knm2 * 1e3 / (force_n * (cable.length_m / xi) ** 2) - 1)
        hz = np.sort(rng.uniform(1, 20, 6))
        deck = ambient(rng, hz, [0.01] * 6, 50, 15_000, 1)[0]
        invented += cables.tension(cable, find_modes(deck, 50)) is not None
    errors = np.abs(errors)
    print(
        f"{np.sum(errors < 0.02)} of {trials} within 2%, {np.isnan(errors).sum()} not found, "
        f"worst {np.nanmax(errors):.2%}; bending in {len(bendings)}, median error "
        f"{np.median(np.abs(bendings)):.1%}; a tension for {invented} records that are no cable"
    )


def layout_of(kind, site):
    """Return what the drawings show: supports, sensors and zones, and no stiffness."""
    structure = site.structure
    if kind == "tunnel":
        return Layout(
            form="ring",
            supports_m=[-1 / 8, 7 / 8],
            sensors_m=dict(
                zip(site.channels, np.linspace(0, 0.3, len(site.channels)), strict=True)
            ),
            zones={zone: (k / 4 - 1 / 8, k / 4 + 1 / 8) for k, zone in enumerate(structure.zones)},
        )
    if kind == "building":
        storeys = np.array_split(np.arange(len(structure.masses)), 3)
        return Layout(
            form="storeys",
            supports_m=range(len(structure.masses) + 1),
            sensors_m=dict(zip(site.channels, structure.sensors.argmax(axis=1) + 1, strict=True)),
            zones={z: (s[0], s[-1] + 1) for z, s in zip(structure.zones, storeys, strict=True)},
        )
    # A deck keeps its geometry as sums of sines, so its sensors and piers are read back from those.
    at = np.arccos(structure.sensors[:, 1] / structure.sensors[:, 0] / 2) / np.pi
    places, piers = np.linspace(0, 1, 2001), []
    if structure.supports.any():
        sines = np.sin(np.outer(places, np.pi * np.arange(1, len(structure.masses) + 1)))
        held = np.einsum("pi,ij,pj->p", sines, structure.supports, sines)
        piers = [places[held[:1000].argmax()], places[1000 + held[1000:].argmax()]]
    return Layout(
        form="beam",
        supports_m=[0, *piers, 1],
        sensors_m=dict(zip(site.channels, at, strict=True)),
        zones={zone: (k / 5, (k + 1) / 5) for k, zone in enumerate(structure.zones)},
    )


def where(rng, trials, seconds=1200):
    """Twenty minutes before and after a 20% loss, each at any temperature of the year."""
    for kind, make in SITES.items():
        count = Counter()
        for _ in range(trials):
            site = make(rng)
            zone = str(rng.choice(list(site.structure.zones)))
            records = (
                site.record(seconds, site.any_temperature_c(rng), damage, rng)
                for damage in ({}, {zone: 0.2}, {})
            )
            before, after, sound = (find_modes(r.samples, r.rate_hz) for r in records)
            layout = layout_of(kind, site)
            found = changes.locate(before, after, site.channels, layout)
            count["right" if found.zone == zone else "wrong" if found.zone else found.reason] += 1
            still = changes.locate(before, sound, site.channels, layout)
            count["named with no damage"] += bool(still.zone or still.sensors)
        print(kind, dict(count), flush=True)


def load(rng, seconds):
    """The share of a core for 256 channels at 200 Hz, as 32 sensors that send each second."""
    samples = ambient(rng, [2, 7, 19], [0.015] * 3, 200, 200 * max(seconds, 600), 8)[0]
    names, trigger, counter = tuple("abcdefgh"), Trigger(), Rainflow()
    blocks = list(enumerate(np.split(samples[:, : 200 * seconds], seconds, axis=1)))

    def cpu_s(job):
        started = time.process_time()
        job()
        return time.process_time() - started

    spent = cpu_s(lambda: [trigger.add(Record(t, 200, names, ("g",) * 8, b)) for t, b in blocks])
    print(f"trigger: {32 * spent / seconds:.1%} of a core")
    spent = cpu_s(lambda: [counter.add(block[0]) for _, block in blocks])
    print(f"rainflow: {256 * spent / seconds:.1%} of a core")
    spent = cpu_s(lambda: find_modes(samples[:, :120_000], 200))
    print(f"modes of every 10 minutes: {32 * spent / 600:.1%} of a core")
    series = rng.normal(size=1_000_000)
    ours, listed = cpu_s(lambda: Rainflow().add(series)), series.tolist()
    theirs = cpu_s(lambda: list(rainflow.extract_cycles(listed)))
    print(f"a million samples: {ours:.3f} s, against {theirs:.3f} s for `rainflow`")


if __name__ == "__main__":
    trials = int(sys.argv[2]) if len(sys.argv) > 2 else 20
    {"cables": stays, "where": where, "load": load}[sys.argv[1]](
        np.random.default_rng(trials), trials
    )
