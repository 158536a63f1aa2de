"""Converts measurements to and from the database rows that hold them."""

import zlib
from typing import NamedTuple

import numpy as np

from spanwise.signals.types import Frame, Measurement, Reading, Record

SLOW_HZ = 1.0
"""The rate up to which blocks keep 64 bits: a gauge's tiny drift can sit on a large offset."""
_POINT = np.dtype([("t", "<f8"), ("value", "<f8")])


class StreamKey(NamedTuple):
    structure: str
    sensor: str
    kind: str
    channels: tuple[str, ...] = ()
    units: tuple[str, ...] = ()


class Chunk(NamedTuple):
    """One row of raw data: a block, a series of readings or a frame.

    Two chunks are the same if stream, times and digest are; for frames, stream and digest.
    """

    key: StreamKey
    start: float
    end: float
    digest: int | str
    rate_hz: float | None
    samples: int
    data: bytes | memoryview


def chunk_of(item: Measurement) -> Chunk:
    match item.value:
        case Record() as record:
            return _block(item.structure, item.sensor, record)
        case Reading(t, value, unit):
            return series_chunk(item.structure, item.sensor, unit, np.array([t]), np.array([value]))
        case Frame(t, data) as frame:
            key = StreamKey(item.structure, item.sensor, "image")
            return Chunk(key, float(t), float(t), frame.sha256, None, 1, data)


def series_chunk(
    structure: str, sensor: str, unit: str, t: np.ndarray, values: np.ndarray
) -> Chunk:
    """Return many readings of one sensor as one chunk."""
    points = np.empty(len(t), _POINT)
    points["t"], points["value"] = t, values
    data = points.tobytes()
    key = StreamKey(structure, sensor, "reading", ("value",), (unit,))
    return Chunk(key, float(t.min()), float(t.max()), zlib.crc32(data), None, len(t), data)


def reading_name(sensor: str, channel: str) -> str:
    """Return the name under which a device's slow channel is stored, as a sensor of its own."""
    return sensor if channel == "value" else f"{sensor}.{channel}"


def points_of(data: bytes) -> np.ndarray:
    return np.frombuffer(data, _POINT)


def samples_of(data: bytes, rate_hz: float, channels: int) -> np.ndarray:
    return np.frombuffer(data, sample_type(rate_hz)).reshape(channels, -1)


def _block(structure: str, sensor: str, record: Record) -> Chunk:
    channels, units, samples = record.channels, record.units, record.samples
    if list(channels) != sorted(channels):
        order = sorted(range(len(channels)), key=channels.__getitem__)
        channels, units = tuple(channels[i] for i in order), tuple(units[i] for i in order)
        samples = samples[order]
    with np.errstate(over="ignore"):
        samples = np.ascontiguousarray(samples, sample_type(record.rate_hz))
    data = samples.data.cast("B")
    key = StreamKey(structure, sensor, "vibration", channels, units)
    start, end, rate_hz = float(record.start), float(record.end), float(record.rate_hz)
    return Chunk(key, start, end, zlib.crc32(data), rate_hz, samples.size, data)


def sample_type(rate_hz: float) -> str:
    return "<f8" if rate_hz <= SLOW_HZ else "<f4"
