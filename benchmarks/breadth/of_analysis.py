"""The analyses for a report, and the monitoring library, on files and arrays."""

from dataclasses import replace

import numpy as np
from scipy import signal

from spanwise.analysis.fatigue import Rainflow
from spanwise.analysis.trigger import Trigger
from spanwise.monitoring import Monitor
from spanwise.signals.files import write_csv
from spanwise_sim.fleets.bridges import bridge

START, RATE_HZ, GAUGES = 1_790_000_000, 100.0, 10
FORMULA = """
[calibrations.stress]
source = "web"
unit = "MPa"
gauges = [{ polynomial = [0, 0.21] }]

[formulas.bending]
formula = "web - flange"
unit = "um/m"
"""


def resonances(rng, frequencies_hz, count):
    filters = (signal.iirpeak(hz, Q=150, fs=RATE_HZ) for hz in frequencies_hz)
    ringing = sum(signal.lfilter(*each, rng.standard_normal(count)) for each in filters)
    return ringing + 0.003 * rng.standard_normal(count)


def gauge_history(rng, hours):
    """Return the hourly times, and the readings of a thermometer and of gauges that follow it."""
    t = START + 3600.0 * np.arange(hours)
    air = 12 + 10 * np.sin(2 * np.pi * t / 31_557_600) + 4 * np.sin(2 * np.pi * t / 86_400)
    gauges = rng.uniform(-0.02, 0.02, (GAUGES, 1)) * air + rng.normal(1, 0.003, (GAUGES, hours))
    return t, np.vstack([air, gauges])


def measure(watch, folder, scale):
    rng, seconds = np.random.default_rng(77), 1200 * scale
    site, count = replace(bridge("continuous", rng), rate_hz=RATE_HZ), round(seconds * RATE_HZ)
    deck = replace(site.record(seconds, 12, {}, rng), start=START)
    stay = resonances(rng, 1.7 * np.arange(1, 7), count)[None]
    strain = 300 * np.array([resonances(rng, [2.1, 7.3], count) for _ in range(2)])
    records = {
        "deck": deck,
        "later": replace(site.record(seconds, 20, {}, rng), start=START + 86_400),
        "stay": replace(deck, samples=stay, channels=("z",), units=("m/s2",)),
        "strain": replace(deck, samples=strain, channels=("web", "flange"), units=("um/m",) * 2),
    }
    csv = {name: folder / f"{name}.csv" for name in records}
    for name, record in records.items():
        write_csv(csv[name], record)
    formulas = folder / "channels.toml"
    formulas.write_text(FORMULA)
    for job, *arguments in [
        ("`inspect --plot-modes`", "inspect", csv["deck"], "--plot-modes", folder / "modes.png"),
        ("`compare`", "compare", csv["deck"], csv["later"]),
        ("`events`", "events", csv["deck"]),
        ("`cable`", "cable", csv["stay"], "--length-m", 50, "--mass-kg-m", 40),
        ("`fatigue`", "fatigue", csv["strain"], "--category", 71),
        ("`derive`", "derive", csv["strain"], formulas, "--out", folder / "derived.csv"),
        ("`monitor --report`", "monitor", csv["deck"], "--baseline", 0.6, "--report", folder / "r"),
    ]:
        watch.command(job, *arguments)

    def judge_vibration():
        half = count // 2
        monitor = Monitor().fit(deck.samples[:, :half], rate_hz=RATE_HZ)
        monitor.update(deck.samples[:, half:], rate_hz=RATE_HZ)

    t, readings = gauge_history(rng, 24 * (14 + 30 * scale))

    def judge_gauges():
        first, units = 14 * 24, ["degC", *["mm"] * GAUGES]
        monitor = Monitor().fit(readings[:, :first], t=t[:first], unit=units)
        monitor.update(readings[:, first:], t=t[first:], unit=units)

    watch.time("Python", "`Trigger`, 20 minutes", lambda: Trigger().add(deck), 3)
    watch.time("Python", "`Rainflow`", lambda: Rainflow().add(strain[0]), 3)
    watch.time("Python", "`Monitor`, vibration", judge_vibration, 3)
    watch.time("Python", "`Monitor`, judging a month of 10 hourly gauges", judge_gauges, 3)
