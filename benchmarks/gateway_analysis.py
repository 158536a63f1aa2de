"""Measures the CPU time and commits of a gateway's analyses, for 256 simulated channels at 200 Hz.

32 sensors send eight channels each second, and four seconds share a commit, as ingest paces them.
192 channels are accelerations, eight of them on cables, and traffic passes every minute. 64 are
strains whose fatigue is counted, eight of them through a calibration. The gateway's own classes
run on a database file, under a clock that follows the data, so no time goes to waiting.

Usage: python benchmarks/gateway_analysis.py [SECONDS]
"""

import sys
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from modes import ambient

from spanwise.analysis.settings import StructureAnalysis
from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals.types import Measurement, Record
from spanwise_edge.analysis.service import Analyses, with_source_roles
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.schema import open_database

T0, RATE_HZ, CHANNELS = 1_768_464_000.0, 200, tuple("abcdefgh")
UNITS = ["m/s2"] * 24 + ["um/m"] * 7 + ["mV/V"]


def settings():
    gauge = {"unit": "um/m", "gauges": [{"polynomial": [0, 2]}]}
    webs = {f"web {c}": gauge | {"source": f"s31/{c}"} for c in CHANNELS}
    strains = [f"s{n}/{c}" for n in range(24, 31) for c in CHANNELS] + list(webs)
    stay = {"length_m": 50, "mass_kg_m": 40}
    own = StructureAnalysis(
        calibrations=webs,
        fatigue={f"weld {n}": {"source": s, "category_mpa": 71} for n, s in enumerate(strains)},
        cables={f"stay {c}": stay | {"source": f"s0/{c}"} for c in CHANNELS},
    )
    return {"bridge": own}


def messages(rng, motion, second):
    size = 10 if 30 <= second % 60 < 38 else 1
    now = size * motion[:, RATE_HZ * second : RATE_HZ * (second + 1)]
    for number, unit in enumerate(UNITS):
        samples = (now + 0.1 * rng.standard_normal(now.shape)) * (0.003 if number < 24 else 10)
        record = Record(T0 + second, RATE_HZ, CHANNELS, (unit,) * 8, samples)
        yield Measurement("bridge", f"s{number}", record)


def run(database, seconds):
    rng, spent, commits, now, part = np.random.default_rng(0), Counter(), Counter(), T0, None
    motion = ambient(rng, [2, 4, 6, 8], [0.005] * 4, RATE_HZ, RATE_HZ * seconds, 8)[0]
    motion /= motion.std()
    write = database.write
    database.write = lambda: commits.update([part]) or write()
    archive = Archive(database, lambda: now)
    monitoring = with_source_roles(MonitorSettings(), settings())
    monitor = MonitoringService(monitoring, archive, Incidents("g", IncidentSettings(), archive))
    analyses = Analyses(settings(), monitor)

    @contextmanager
    def timed(name):
        nonlocal part
        part, started = name, time.process_time()
        yield
        spent[name] += time.process_time() - started

    for first in range(0, seconds, 4):
        items, now = [m for s in range(4) for m in messages(rng, motion, first + s)], T0 + first + 4
        with timed("storing (no analysis)"):
            new = archive.add(items)
            monitor.listen(new)
        with timed("trigger"):
            assert not any(list(map(analyses.events.is_urgent, items)))
            analyses.listen(new)
        with timed("events' measures"):
            for _ in range(2):
                analyses.events.step()
        with timed("calibrations, fatigue and cables"):
            while analyses.step() == 0:
                pass
        with timed("modes"):
            while first % 8 == 0 and analyses.step_modes() == 0:
                pass
    for name, cpu_s in spent.items():
        hourly = commits[name] * 3600 / seconds
        print(f"{name}: {cpu_s / seconds:.1%} of a core, {hourly:.0f} commits an hour")
    print(len(analyses.events.listed(None, None, 1000)), "events")
    for name in ("stay a", "weld 0", "weld 63"):
        print(name, archive.readings("bridge", name, T0, now + 1)[1])


if __name__ == "__main__":
    with TemporaryDirectory() as folder, closing(open_database(Path(folder) / "g.db")) as database:
        run(database, int(sys.argv[1]) if len(sys.argv) > 1 else 1240)
