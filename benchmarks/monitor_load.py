"""The share of a core that the live monitor takes for 256 simulated channels at 200 Hz.

python benchmarks/monitor_load.py [SENSORS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import signal

from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals.types import Measurement, Record
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.schema import open_database

CHANNELS, RATE_HZ, START = 256, 200, 1_768_464_000
LEARN_MINUTES, WATCH_MINUTES = 9, 3


def minute_of_motion(rng, channels=CHANNELS):
    samples = 0.1 * rng.standard_normal((channels, 60 * RATE_HZ), np.float32)
    for number, hz in enumerate((2.1, 5.3, 8.8, 13.0, 19.5, 31.0), 1):
        motion = signal.lfilter(*signal.iirpeak(hz, 40, RATE_HZ), rng.standard_normal(60 * RATE_HZ))
        shape = np.sin(number * np.pi * np.linspace(0.02, 0.98, channels))
        samples += np.outer(shape, motion / motion.std())
    return samples


def main(sensors, folder):
    now, rng, width = START, np.random.default_rng(0), CHANNELS // sensors
    archive = Archive(open_database(Path(folder, "gateway.db")), lambda: now)
    limits = [{"unit": "g", "peak": 5}]
    settings = MonitorSettings(learn_s=60 * LEARN_MINUTES, survey_s=300, limits=limits)
    monitor = MonitoringService(settings, archive, Incidents("bench", IncidentSettings(), archive))
    names, units = tuple(f"c{i:03}" for i in range(width)), ("m/s2",) * width
    for minute in range(LEARN_MINUTES + WATCH_MINUTES):
        arrival_s = rest_s = 0.0
        for second in np.split(minute_of_motion(rng), 60, axis=1):
            items = archive.add(
                Measurement("bridge", f"s{i:03}", Record(now, RATE_HZ, names, units, part))
                for i, part in enumerate(np.split(second, sensors))
            )
            now += 1
            began = time.process_time()
            monitor.listen(items)
            heard = time.process_time()
            monitor.step()
            arrival_s, rest_s = arrival_s + heard - began, rest_s + time.process_time() - heard
        print(
            f"minute {minute + 1:2}, {monitor.status('bridge')['state']}: limits "
            f"{arrival_s / 60:.1%} and the rest {rest_s / 60:.1%} of a core"
        )
    print(f"{len(monitor.incidents.listed())} incidents")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else CHANNELS, scratch)
