"""The detectors on real long-term records, beside a textbook regression chart.

python benchmarks/monitor_records.py DATA_FOLDER [quay settlement landslide bridge faults wrong]
"""

import copy
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from monitor_faults import HOURS, new_monitor

from spanwise.durations import DAY_S
from spanwise.monitoring.findings import episodes
from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals.files import Options, read_blocks
from spanwise_edge.monitoring.replay import replay
from spanwise_sim.fleets.seasons import bridge_years

LEARN_S, YEAR_S = 14 * DAY_S, 365.25 * DAY_S
SLIDES = ("2003-04-28", "2005-03-29", "2006-03-06", "2011-03-23")
REPLACED = ("2005-11-29", "2007-06-12", "2008-01-11", "2008-04-24", "2009-02-12", "2016-06-01")
WRONG = {
    "ten times": lambda c: 10 * c,
    "a tenth": lambda c: c / 10,
    "in Fahrenheit": lambda c: 1.8 * c + 32,
    "20 degrees high": lambda c: c + 20,
}


class Spanwise:
    """The monitor, with default settings. Each method takes times and {name: (values, unit)}."""

    def __init__(self, t, columns):
        self.monitor, self.raised = new_monitor(), set()
        self.states = Counter()
        self.run(t, columns)
        self.states.clear()
        for group in list(self.monitor.memory.recent):
            self.monitor.freeze(group, np.inf)

    def run(self, t, columns):
        """Return the time, channel and type of each structural incident that opens."""
        changes, raised = [], self.raised
        rows = np.array([values for values, _ in columns.values()]).T.tolist()
        for at, row in zip(t.tolist(), rows, strict=True):
            named = zip(columns.items(), row, strict=True)
            changes += self.monitor.readings(at, {n: (v, unit) for (n, (_, unit)), v in named})
            self.states.update(each.state for each in self.monitor.memory.recent.values())
        found = []
        for each in changes:
            kind = getattr(each, "kind", None)
            if kind == "structure" and each.cause not in raised:
                found.append((each.t, each.cause.subject, each.cause.type))
            raised = raised | {each.cause} if kind else raised - {each.cause}
        self.raised = raised
        return found


class Chart:
    """A line on temperature, frozen after learning. Three residuals beyond 3 sigma alarm."""

    def __init__(self, t, columns):
        x, self.fits, self.runs = self._x(columns), {}, Counter()
        for name, (y, unit) in columns.items():
            if unit != "degC" and (known := np.isfinite(y + x.sum(1))).sum() > 2:
                line = np.linalg.lstsq(x[known], y[known])[0]
                self.fits[name] = line, max((y - x @ line)[known].std(), 1e-9)

    def _x(self, columns):
        celsius = [values for values, unit in columns.values() if unit == "degC"]
        return np.column_stack([np.ones(len(next(iter(columns.values()))[0])), *celsius])

    def run(self, t, columns):
        """An alarm ends after a day within the limits, so that flicker is one incident."""
        x, found = self._x(columns), []
        for name, (line, sigma) in self.fits.items():
            for at, z in zip(t, np.abs(columns[name][0] - x @ line) / sigma, strict=True):
                self.runs[name] = self.runs[name] + 1 if z > 3 else self.runs[name] * np.isnan(z)
                if self.runs[name] >= 3 and z > 3:
                    found += [(at, name, "change")] * int(at - self.runs[name, "t"] > DAY_S * 1.01)
                    self.runs[name, "t"] = at
        return sorted(found)


def read(path, keep=None):
    blocks = list(read_blocks(path, Options(), lambda _: None))
    samples, first = np.hstack([block.samples for block in blocks]).astype(float), blocks[0]
    rows = zip(first.channels, samples, first.units, strict=True)
    columns = {name: (row, unit) for name, row, unit in rows if keep in (None, name)}
    return np.concatenate([block.t for block in blocks]), columns


def part(t, columns, start, end):
    rows = (start <= t) & (t < end)
    return t[rows], {name: (values[rows], unit) for name, (values, unit) in columns.items()}


def when(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def day(t, form="%Y-%m-%d"):
    return f"{datetime.fromtimestamp(t, UTC):{form}}"


def quay(method, records):
    t, columns = read(records / "quay-wall.csv")
    gauges = [name for name, (_, unit) in columns.items() if unit != "degC"]
    false, years, caught = [], 0, Counter()
    for start in t[0] + YEAR_S * np.arange(4) / 4:
        detector = method(*part(t, columns, start, start + LEARN_S))
        found, months = [], np.arange(start + LEARN_S, t[-1], YEAR_S / 12)
        for number, month in enumerate(months):
            for share in (0.2, 0.1) * int(start == t[0]):
                times, changed = part(t, columns, month, month + 4 * DAY_S)
                ramp = (-1) ** number * share * np.clip((times - month) / DAY_S, 0, 1)
                for name in gauges:
                    extent = np.nanmax(columns[name][0]) - np.nanmin(columns[name][0])
                    changed[name] = changed[name][0] + extent * ramp, changed[name][1]
                caught.update(
                    {(share, n) for _, n, _ in copy.deepcopy(detector).run(times, changed)}
                )
            found += detector.run(*part(t, columns, month, month + YEAR_S / 12))
        # The README of the data calls an incident for tilt-bottom right, once it has drifted.
        drift = [f for f in found if f[1] == "tilt-bottom" and f[0] > when("2023-03-01")]
        false += [each for each in found if each not in drift]
        years += len(gauges) * (t[-1] - start - LEARN_S) / YEAR_S
        yield f"from {day(start)}, tilt-bottom: {[(day(at), kind) for at, _, kind in drift[:3]]}"
        if method is Spanwise:
            judged = detector.states["normal"] / detector.states.total()
            yield f"{1 - judged:.2%} of readings not judged"
        if start == t[0]:
            for share in (0.2, 0.1):
                each = {name: caught[share, name] for name in gauges}
                total = sum(each.values()) / len(gauges) / len(months)
                yield f"{share} of the range: {total:.0%} caught; of {len(months)}, {each}"
    first = [(day(at), name, kind) for at, name, kind in false[:6]]
    yield f"{len(false)} false in {years:.1f} gauge-years: {first}"


def settlement(method, records):
    t, columns = read(records / "test-bridge-settlement.csv")
    minutes = np.unique(t // 60, return_index=True)[1]  # as a gateway reads them
    t, columns = t[minutes], {n: (v[minutes], unit) for n, (v, unit) in columns.items()}
    split = when("2022-04-11T08:48")
    found = method(*part(t, columns, 0, split)).run(*part(t, columns, split, np.inf))
    yield [(day(at, "%H:%M"), name, kind) for at, name, kind in found]
    if method is Spanwise:  # these baselines hold one or two of the lowerings, and gaps
        for split in t[0] + np.ptp(t) * np.array([0.2, 0.47, 0.5, 0.6, 0.94]):
            detector = method(*part(t, columns, 0, split))
            detector.run(*part(t, columns, split, np.inf))
            states = {c.name: c.state for c in detector.monitor.channels() if c.state}
            yield f"learning until {day(split, '%H:%M')}: {states}"


def landslide(method, records):
    t, columns = read(records / "landslide-daily.csv", "mid_E2_B-extension")
    [(y, _)] = columns.values()
    known, y = t[np.isfinite(y)], y[np.isfinite(y)]
    split = known[0] + LEARN_S
    found = method(*part(t, columns, known[0], split)).run(*part(t, columns, split, np.inf))
    quiet = np.array([at for at, _, _ in found])
    for slide in map(when, SLIDES):
        start, end = slide - 14 * DAY_S, slide + 120 * DAY_S
        during, quiet = (
            quiet[(start < quiet) & (quiet < end)],
            quiet[(quiet < start) | (quiet > end)],
        )
        before, after, *then = np.interp([start, end, *during[:1]], known, y)
        told = f"at {(then[0] - before) / (after - before):.1%}" if then else "missed"
        yield f"the slide of {day(slide)}, {after - before:.0f} cm: {told}"
    false = [day(at) for at in quiet if min(abs(at - when(r)) for r in REPLACED) > 7 * DAY_S]
    years = (known[-1] - split - len(SLIDES) * 134 * DAY_S) / YEAR_S
    yield f"{len(false)} false in {years:.1f} quiet years: {false}"


def bridge(method, records):
    t, columns = read(records / "bridge-frequencies.csv")
    detector = method(*part(t, columns, t[0], t[0] + LEARN_S))
    dates, false, caught = np.arange(t[0] + LEARN_S, t[-1] - 3 * DAY_S, 7 * DAY_S), [], 0
    for date in dates:
        times, hz = part(t, columns, date, date + 3 * DAY_S)
        caught += bool(
            copy.deepcopy(detector).run(times, {n: (0.99 * v, u) for n, (v, u) in hz.items()})
        )
        false += detector.run(*part(t, columns, date, date + 7 * DAY_S))
    yield f"{len(false)} false: {[day(each[0]) for each in false[:6]]}"
    yield f"a 1% fall caught within 3 days at {caught} of {len(dates)} dates"


def faults(method, records):
    if method is Chart:
        yield "it does not tell a sensor's fault from a change"
        return
    path = records / "load-test-faults.csv"
    changes = replay([path], 0.15, MonitorSettings(), Options(), lambda _: None).changes
    yield Counter(e.first.summary for e in episodes(changes) if e.first.kind == "sensor")


def wrong(method, _, seed=2):
    """Simulated: the only thermometer of 14 bridges goes wrong for ten days, in each month.

    The rules were set on the bridges of seed 1.
    """
    false = Counter(dict.fromkeys(WRONG, 0))
    for each in bridge_years(14, seed):
        t = 3600.0 * np.arange(2 * HOURS) + YEAR_S
        columns = {f"f{i}": (np.tile(hz, 2), "Hz") for i, hz in enumerate(each.frequencies_hz)}
        columns["air"] = np.tile(each.temperature_c, 2), "degC"
        detector = method(*part(t, columns, 0, t[HOURS // 2]))
        for onset in t[HOURS // 2 : 3 * HOURS // 2 : HOURS // 12]:
            times, sound = part(t, columns, onset, onset + 10 * DAY_S)
            for name, reads in WRONG.items():
                misread = sound | {"air": (reads(sound["air"][0]), "degC")}
                false[name] += bool(copy.deepcopy(detector).run(times, misread))
            month = part(t, columns, onset, onset + 3600 * (HOURS // 12))
            false["sound, for the whole month"] += bool(detector.run(*month))
    yield f"false structural incidents in 168 cases: {dict(false)}"


if __name__ == "__main__":
    cases = {case.__name__: case for case in (quay, settlement, landslide, bridge, faults, wrong)}
    for name in sys.argv[2:] or cases:
        for method in (Spanwise, Chart):
            for line in cases[name](method, Path(sys.argv[1]) / "records"):
                print(f"{name} | {method.__name__} | {line}", flush=True)
