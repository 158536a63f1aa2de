"""Three hard cases, all simulated: a wrong thermometer, a slow gauge, and a lone low mode.

python benchmarks/monitor_faults.py [SEED]
"""

import copy
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import signal

from spanwise.monitoring.monitor import Monitor
from spanwise.monitoring.settings import MonitorSettings
from spanwise_sim.fleets.seasons import bridge_years
from spanwise_sim.physics.weather import DAY_S, YEAR_S, Climate

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.watching import ambient, found, record

HOURS = 8760
WRONG = {
    "sound": lambda c: c,
    "ten times": lambda c: 10 * c,
    "a tenth": lambda c: c / 10,
    "in Fahrenheit": lambda c: 1.8 * c + 32,
    "20 degrees high": lambda c: c + 20,
}


def new_watch():
    return Monitor("bridge", MonitorSettings())


def fork(watch):
    memory = copy.deepcopy(watch.memory)
    return Monitor("bridge", MonitorSettings(), len, watch.history, memory, watch.baselines)


def bridge_hours(watch, bridge, hours, thermometer=float):
    for hour in hours:
        values = {"air": (thermometer(float(bridge.temperature_c[hour % HOURS])), "degC")}
        hz = bridge.frequencies_hz[:, hour % HOURS].tolist()
        values |= {f"f{i}": (value, "Hz") for i, value in enumerate(hz)}
        yield from found(watch.readings(3600.0 * hour, values))


def thermometers(seed):
    """A bridge's only thermometer goes wrong for ten days, once in each month."""
    counts = {name: Counter() for name in WRONG}
    for bridge in bridge_years(14, seed):
        watch = new_watch()
        list(bridge_hours(watch, bridge, range(HOURS // 2)))
        watch.freeze("modes", np.inf)
        for onset in range(HOURS // 2, 3 * HOURS // 2, HOURS // 12):
            for name, wrong in WRONG.items():
                findings = bridge_hours(fork(watch), bridge, range(onset, onset + 240), wrong)
                counts[name].update({"cases", *(finding.kind for finding in findings)})
            list(bridge_hours(watch, bridge, range(onset, onset + HOURS // 12)))
    for name, count in counts.items():
        print(f"thermometer {name}: {dict(count)}", flush=True)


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


def gauge_hours(watch, rows, step=0):
    for t, air, strain in rows.tolist():
        yield from found(watch.readings(t, {"air": (air, "degC"), "g": (strain + step, "um/m")}))


def gauges(seed):
    for days in (14, 365):
        counts = Counter()
        for index in range(12):
            watch, rows = new_watch(), strain_years(np.random.default_rng([seed, index]))
            list(gauge_hours(watch, rows[: 24 * days]))
            watch.freeze("g", np.inf)
            for month in np.split(rows[24 * days :][:HOURS], 12):
                for step in (30, 60, 120):
                    counts[step] += any(gauge_hours(fork(watch), month[:24], step))
                counts.update(steps=1, false=sum(not f.worse for f in gauge_hours(watch, month)))
        print(f"12 gauges for a year, after {days} days: {dict(counts)}", flush=True)


def lone_mode(rng, damping):
    """False incidents in an hour, and then the minutes until a 3% drop is found."""

    def minutes(span, hz):
        motion = np.split(ambient(rng, (hz,), 2, 60 * len(span), damping), len(span), axis=1)
        records = (record(60 * i, samples) for i, samples in zip(span, motion, strict=True))
        return [bool(found(watch.record(each))) for each in records]

    watch = new_watch()
    minutes(range(30), 1)
    watch.freeze("modes", np.inf)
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
    for case in (thermometers, gauges, lone_modes):
        case(int(sys.argv[1]) if sys.argv[1:] else 1)
