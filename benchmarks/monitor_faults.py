"""Two hard cases, both simulated: a strain gauge in the sun, and a lone low mode.

python benchmarks/monitor_faults.py [SEED]
"""

import copy
import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from operator import attrgetter
from pathlib import Path

import numpy as np
from scipy import signal

from spanwise.durations import DAY_S, YEAR_S
from spanwise.monitoring.monitor import StructureMonitor
from spanwise.monitoring.settings import MonitorSettings
from spanwise_sim.physics.weather import Climate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.watching import ambient, found, record

HOURS = 8760


class Kept:
    """A monitor's observations. A copy shares the rows, so that a monitor is cheap to fork."""

    def __init__(self):
        self.rows = {}

    def __deepcopy__(self, _):
        other = Kept()
        other.rows = {group: rows.copy() for group, rows in self.rows.items()}
        return other

    def add(self, row):
        self.rows.setdefault(row.group, []).append(row)

    def between(self, group, start, end):
        rows, time = self.rows.get(group, []), attrgetter("t")
        return rows[bisect_left(rows, start, key=time) : bisect_right(rows, end, key=time)]


def new_monitor():
    kept = Kept()
    return StructureMonitor("bridge", MonitorSettings(), kept.add, kept.between)


def lagged(values, hours):
    kept = np.exp(-1 / hours)
    return values[0] + signal.lfilter([1 - kept], [1, -kept], values - values[0])


def strain_years(rng):
    """10 µε a degree; and, unexplained by the air, sun, damp spells and a season of ±10 µε."""
    t = 3600.0 * (np.arange(2 * HOURS) + rng.integers(HOURS))
    air = Climate(seed=rng.integers(1000)).temperature_c(t)
    cloud = np.clip(0.6 + 3 * lagged(np.r_[0, rng.normal(size=t.size - 1)], 30), 0, 1)
    sun = np.maximum(np.cos(2 * np.pi * (t / DAY_S - 0.55)), 0) * cloud
    strain = 10 * lagged(air, rng.uniform(1, 8)) + rng.normal(0, 2, t.size)
    strain += 15 * sun * (1 - np.cos(2 * np.pi * t / YEAR_S) / 2)
    strain += 40 * lagged(np.r_[0, rng.normal(size=t.size - 1)], 100)
    strain += 10 * np.sin(2 * np.pi * (t / YEAR_S + rng.random()))
    return np.column_stack([t, air + rng.normal(0, 0.3, t.size), strain])


def gauge_hours(monitor, rows, step=0):
    for t, air, strain in rows.tolist():
        yield from found(monitor.readings(t, {"air": (air, "degC"), "g": (strain + step, "um/m")}))


def gauges(seed):
    for days in (14, 365):
        counts = Counter()
        for index in range(12):
            monitor, rows = new_monitor(), strain_years(np.random.default_rng([seed, index]))
            list(gauge_hours(monitor, rows[: 24 * days]))
            monitor.freeze("g", np.inf)
            for month in np.split(rows[24 * days :][:HOURS], 12):
                for step in (30, 60, 120):
                    counts[step] += any(gauge_hours(copy.deepcopy(monitor), month[:24], step))
                counts.update(steps=1, false=len({f.cause for f in gauge_hours(monitor, month)}))
        print(f"12 gauges for a year, after {days} days: {dict(counts)}", flush=True)


def lone_mode(rng, damping):
    """False incidents in an hour, and then the minutes until a 3% drop is found."""

    def minutes(span, hz):
        motion = np.split(ambient(rng, (hz,), 2, 60 * len(span), damping), len(span), axis=1)
        records = (record(60 * i, samples) for i, samples in zip(span, motion, strict=True))
        return [bool(found(monitor.record(each))) for each in records]

    monitor = new_monitor()
    minutes(range(30), 1)
    monitor.freeze("modes", np.inf)
    false, caught = minutes(range(30, 90), 1), minutes(range(90, 150), 0.97)
    return sum(false), caught.index(True) + 1 if any(caught) else np.inf


def lone_modes(seed):
    for damping in (0.01, 0.02, 0.04):
        runs = [lone_mode(np.random.default_rng([seed, index]), damping) for index in range(20)]
        false, waits = np.array(runs).T
        print(
            f"lone mode, damping {damping:.0%}: {false.sum():.0f} false, "
            f"{np.isfinite(waits).sum()} of 20 found, after a median of {np.median(waits):g} min",
            flush=True,
        )


if __name__ == "__main__":
    for case in (gauges, lone_modes):
        case(int(sys.argv[1]) if sys.argv[1:] else 1)
