"""Limits on data that was stored, but not yet checked, when the gateway last stopped."""

import math
from collections.abc import Iterator, Mapping, Sequence

from spanwise.signals.types import Reading
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.incidents import ledger
from spanwise_edge.incidents.book import Incidents
from spanwise_edge.incidents.finding import Change, Finding
from spanwise_edge.monitoring.limits import Limits
from spanwise_edge.monitoring.settings import MonitorSettings

_MOST_S = 3600.0
"""Ingest does not run without the monitor, so no more than this can have been missed."""
_PIECE_S = 60.0


def missed_limits(
    archive: Archive,
    incidents: Incidents,
    settings: MonitorSettings,
    sensors: Sequence[Sensor],
    checked: Mapping[str, float],
) -> None:
    """`checked` is how far each sensor had been checked at the last save."""
    structure = sensors[0].structure
    imports = archive.imports(structure)
    limits = Limits(structure, settings)
    for sensor in sensors if settings.limits else ():
        start = checked.get(sensor.sensor, max(sensor.first, sensor.last - _MOST_S))
        for change in _check(archive, limits, sensor, start):
            if not isinstance(change, Finding) or any(a <= change.t <= b for a, b in imports):
                continue
            with incidents.writing() as db:
                known = ledger.latest(db, structure, change.cause)
                if known is None or not (known.active or change.t <= known.latest + _PIECE_S):
                    incidents.apply(db, [change])


def _check(archive: Archive, limits: Limits, sensor: Sensor, start: float) -> Iterator[Change]:
    structure, name = sensor.structure, sensor.sensor
    if sensor.kind == "reading":
        t, values = archive.readings(structure, name, start, math.nextafter(sensor.last, math.inf))
        for at, value in zip(t.tolist(), values.tolist(), strict=True):
            yield from limits.reading(name, Reading(at, value, sensor.units[0]))
    while sensor.kind == "vibration" and start < sensor.last:
        if record := archive.record(structure, start, min(start + _PIECE_S, sensor.last), [name]):
            yield from limits.record(record)
        following = archive.next_time(structure, name, start + _PIECE_S)
        start = math.inf if following is None else following
