"""Frequency drops and sensor faults written into two measured records.

python benchmarks/monitor_measured.py DATA_FOLDER
"""

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.signal import resample_poly

from spanwise.monitoring.findings import episodes
from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals.files import Options, read_record, write_csv
from spanwise_edge.monitoring.replay import replay


def incidents(record, samples, baseline_s, record_s=60):
    with TemporaryDirectory() as folder:
        path = Path(folder) / "record.csv"
        write_csv(path, replace(record, samples=samples))
        fraction = baseline_s * record.rate_hz / samples.shape[1]
        done = replay([path], fraction, MonitorSettings(record_s=record_s), Options(), print)
    opened = (episode.first for episode in episodes(done.changes))
    return [(each.kind, each.t - done.start, each.channels) for each in opened]


def stretched(samples, first, drop):
    tail = samples[:, first:]
    slower = resample_poly(tail, 1000, round(1000 * (1 - drop)), axis=1, padtype="line")
    return np.hstack([samples[:, :first], slower[:, : tail.shape[1]]])


def show(name, found, onset_s, step_s):
    told = [f"{kind} after {(t - onset_s) / step_s:.0f} {names}" for kind, t, names in found]
    print(f"{name}: {'; '.join(told) or 'none'}", flush=True)


def timber(path):
    record = read_record(path, 100)
    for order, samples in (("forwards", record.samples), ("backwards", record.samples[:, ::-1])):
        for baseline_s, record_s in ((720, 60), (480, 60), (600, 30)):
            for drop in (0, 0.02, 0.03, 0.1, 0.25):
                changed = stretched(samples, 100 * baseline_s, drop) if drop else samples
                found = incidents(record, changed, baseline_s, record_s)
                name = f"timber {order}, {baseline_s} s in records of {record_s} s, drop {drop:.0%}"
                show(name, found, baseline_s, record_s)
    for index, channel in enumerate(record.channels):
        onset_s = 720 + 25 * index
        for fault, gain in (("stuck", 0), ("gain x10", 10), ("gain /10", 0.1)):
            samples = record.samples.copy()
            samples[index, 100 * onset_s :] *= gain
            show(f"timber, {channel} {fault}", incidents(record, samples, 720), onset_s, 60)


def timber_hour(path):
    """The record is 20 minutes long, so an hour is simulated: its spectra, with random phases."""
    record = read_record(path, 100)
    lines = np.fft.rfft(record.samples)
    for seed in range(5):
        phases = np.exp(2j * np.pi * np.random.default_rng(seed).random((3, lines.shape[1])))
        samples = np.hstack([np.fft.irfft(lines * turn) for turn in phases])
        for drop in (0, 0.02):
            changed = stretched(samples, 240_000, drop) if drop else samples
            name = f"timber simulated {seed}, 20 records of 120 s, drop {drop:.0%}"
            show(name, incidents(record, changed, 2400, 120), 2400, 120)


def tower(path):
    record = read_record(path)
    modes = [index for index, unit in enumerate(record.units) if unit == "Hz"]
    onset = record.samples.shape[1] - 96
    for fraction in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8):
        for name, rows in (("unchanged", []), ("all down 2%", modes), ("f1 down 2%", modes[:1])):
            samples = record.samples.copy()
            samples[rows, onset:] *= 0.98
            found = incidents(record, samples, fraction * record.duration_s)
            show(f"tower, baseline {fraction}, {name}", found, 3600 * onset, 3600)


def tower_thermometers(path):
    """Each of the five goes wrong for the last 4 days, among the others and as the only one."""
    record = read_record(path)
    thermometers = [index for index, unit in enumerate(record.units) if unit == "degC"]
    onset = record.samples.shape[1] - 96
    for row, gain, alone in product(thermometers, (1, 10, 0.1), (False, True)):
        samples = record.samples.copy()
        samples[row, onset:] *= gain
        samples[[other for other in thermometers if alone and other != row]] = np.nan
        found = incidents(record, samples, 0.6 * record.duration_s)
        name = f"tower, {record.channels[row]} times {gain}{', alone' * alone}"
        show(name, found, 3600 * onset, 3600)


if __name__ == "__main__":
    records = Path(sys.argv[1]) / "records"
    tower(records / "tower-hourly.csv")
    tower_thermometers(records / "tower-hourly.csv")
    timber(records / "timber-building-100hz.csv")
    timber_hour(records / "timber-building-100hz.csv")
