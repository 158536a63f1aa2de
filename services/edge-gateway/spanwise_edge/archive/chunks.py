"""Converts measurements to chunks, the form in which the archive takes them."""

import zlib
from typing import NamedTuple

import numpy as np

from spanwise.signals import units as known_units
from spanwise.signals.types import Frame, Measurement, Reading, Record

SLOW_HZ = 1.0
"""The rate up to which blocks keep 64 bits: a gauge's tiny drift can sit on a large offset."""
POINT = np.dtype([("t", "<f8"), ("value", "<f8")])


class StreamKey(NamedTuple):
    structure: str
    sensor: str
    kind: str
    channels: tuple[str, ...] = ()
    units: tuple[str, ...] = ()


class Chunk(NamedTuple):
    """One piece of raw data: a block, a series of readings or a frame.

    Two chunks are the same if stream, times and digest are; for frames, stream and digest.
    """

    key: StreamKey
    start: float
    end: float
    digest: int | str
    rate_hz: float | None
    samples: int
    data: bytes | memoryview
    sent_units: tuple[str, ...] = ()
    scale: float = 1.0
    """What a block's `data` is multiplied by to be in SI."""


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
    """Return many readings of one sensor as one chunk, in SI."""
    values, si = known_units.to_si(values, unit)
    points = np.empty(len(t), POINT)
    points["t"], points["value"] = t, values
    data = points.tobytes()
    key = StreamKey(structure, sensor, "reading", ("value",), (si,))
    start, end = float(t.min()), float(t.max())
    return Chunk(key, start, end, zlib.crc32(data), None, len(t), data, (unit,))


def reading_name(sensor: str, channel: str) -> str:
    """Return the name under which a device's slow channel is stored, as a sensor of its own."""
    return sensor if channel == "value" else f"{sensor}.{channel}"


def _block(structure: str, sensor: str, record: Record) -> Chunk:
    channels, units, samples = record.channels, record.units, record.samples
    if list(channels) != sorted(channels):
        order = sorted(range(len(channels)), key=channels.__getitem__)
        channels, units = tuple(channels[i] for i in order), tuple(units[i] for i in order)
        samples = samples[order]
    si = known_units.in_si(Record(record.start, record.rate_hz, channels, units, samples))
    data = _bytes(si.samples, record.rate_hz)
    digest, scale = zlib.crc32(data), 1.0
    # Samples are kept as they were sent, whose few digits compress a third better than SI's.
    unit = known_units.find(units[0])
    if unit and unit.scale != 1 and not unit.offset and len(set(units)) == 1:
        data, scale = _bytes(samples, record.rate_hz), float(unit.scale)
    key = StreamKey(structure, sensor, "vibration", channels, si.units)
    start, end, rate_hz = float(record.start), float(record.end), float(record.rate_hz)
    return Chunk(key, start, end, digest, rate_hz, samples.size, data, units, scale)


def _bytes(samples: np.ndarray, rate_hz: float) -> memoryview:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(samples, sample_type(rate_hz)).data.cast("B")


def sample_type(rate_hz: float) -> str:
    return "<f8" if rate_hz <= SLOW_HZ else "<f4"
