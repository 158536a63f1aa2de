"""Small measurements with known contents."""

import numpy as np

from spanwise.signals.types import Measurement, Reading, Record

T0 = 1_768_464_000.0
"""2026-01-15 at 08:00 UTC. It is in the past, since a gateway sets future times aside."""


def block(at_s, samples, rate_hz=100.0, sensor="deck", unit="m/s2", structure="bridge"):
    samples = np.atleast_2d(np.asarray(samples, float))
    channels = ("z",) if len(samples) == 1 else ("x", "y", "z")[: len(samples)]
    record = Record(T0 + at_s, rate_hz, channels, (unit,) * len(samples), samples)
    return Measurement(structure, sensor, record)


def reading(at_s, value, sensor="air", unit="degC"):
    return Measurement("bridge", sensor, Reading(T0 + at_s, value, unit))


def tone(hz, seconds, rate_hz=100.0, at_s=0.0):
    return np.sin(2 * np.pi * hz * (at_s + np.arange(round(seconds * rate_hz)) / rate_hz))


def peak_hz(signal, rate_hz):
    signal = np.nan_to_num(signal - np.nanmean(signal)) * np.hanning(len(signal))
    length = 1 << 18
    return np.fft.rfftfreq(length, 1 / rate_hz)[np.abs(np.fft.rfft(signal, length)).argmax()]
