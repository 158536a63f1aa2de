"""Gathers single timed values, as rows and SenML bring them, into readings or records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from spanwise.errors import TooLarge
from spanwise.signals import units, wire
from spanwise.signals.types import Measurement, Reading, Record
from spanwise_edge.archive.chunks import SLOW_HZ, reading_name

MAX_POINTS = 100_000
_VIBRATION = ("acceleration", "velocity")
_SLOWEST_VIBRATION_HZ = 2.0
_NOT_IN_NAMES = str.maketrans("/\\+#", "....")


class Point(NamedTuple):
    structure: str
    sensor: str
    channel: str
    unit: str
    t: float
    value: float


def as_name(path: object) -> str:
    """Return a path such as `Pier 3/Tilt` with dots for the characters that a name cannot hold."""
    return str(path).translate(_NOT_IN_NAMES).strip(":.")


def gather(points: Iterable[Point | Measurement], rate_hz: float | None) -> Iterator[Measurement]:
    """Yield records, given a rate or a quick series of vibration values, and else readings.

    Whole measurements pass through.
    """
    series: dict[tuple[str, str, str, str], dict[float, float]] = defaultdict(dict)
    for count, point in enumerate(points, 1):
        check_count(count)
        if isinstance(point, Measurement):
            yield point
        else:
            series[point[:4]].setdefault(point.t, point.value)
    for (structure, sensor, channel, unit), timed in series.items():
        t, values = np.array(sorted(timed.items())).T
        rate = rate_hz or (_rate_hz(t) if units.quantity(unit) in _VIBRATION else None)
        if rate is None:
            name = wire.name(reading_name(sensor, channel))
            for time, value in timed.items():
                yield Measurement(structure, name, Reading(time, value, unit))
            continue
        breaks = np.flatnonzero(np.diff(t) * rate > 1.5) + 1
        for start, part in zip(t[[0, *breaks]], np.split(values, breaks), strict=True):
            record = wire.checked_record(float(start), rate, [channel], [unit], part[None])
            yield Measurement(structure, sensor, record)


def slow_as_readings(items: Iterable[Measurement]) -> list[Measurement]:
    """Return the items with slow blocks split into readings, as if they had come singly."""
    result = []
    for item in items:
        block = item.value
        if not isinstance(block, Record) or block.rate_hz > SLOW_HZ:
            result.append(item)
            continue
        check_count(len(result) + block.samples.size)
        for channel, unit, row in zip(block.channels, block.units, block.samples, strict=True):
            name = wire.name(reading_name(item.sensor, channel))
            for index in np.flatnonzero(np.isfinite(row)).tolist():
                value = Reading(block.start + index / block.rate_hz, float(row[index]), unit)
                result.append(Measurement(item.structure, name, value))
    return result


def check_count(points: int) -> None:
    if points > MAX_POINTS:
        raise TooLarge(f"a message may hold {MAX_POINTS:,} single values; send fewer at a time")


def _rate_hz(t: np.ndarray) -> float | None:
    steps = np.diff(t)
    if not len(steps) or np.median(steps) > 1 / _SLOWEST_VIBRATION_HZ:
        return None
    steps = steps[steps < 1.5 * np.median(steps)]
    rate_hz = float(1 / steps.mean())
    # Unix seconds hold about a microsecond, which would turn 100 Hz into 100.001.
    whole = round(rate_hz)
    return float(whole) if abs(whole / rate_hz - 1) < 1e-6 / steps.sum() else rate_hz
