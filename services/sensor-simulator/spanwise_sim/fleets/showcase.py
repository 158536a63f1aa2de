"""The demo's fleet: four bridges and a tunnel, with a year of history and live signals.

Every value is a function of the time, so the live signals carry on where the history ends.
"""

import itertools
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from spanwise.durations import DAY_S
from spanwise.signals.types import Measurement, Reading, Record
from spanwise_sim.fleets import bridges, tunnels
from spanwise_sim.physics.sensors import GAUGES, SimulatedGauge

BASELINE_S, HISTORY_S = 366 * DAY_S, 456 * DAY_S
"""A year to learn from, and then three months in which a crack begins to grow."""
CRACK_LIMIT_MM = 0.8
_READINGS_EVERY_S, _RECORDS_EVERY_S, _RECORD_S = 7200, 2 * DAY_S, 60
_HOURLY_S = 31 * DAY_S
_BLOCK_S = 5
_HEAD_START_S = 300
"""The live signals begin this long before the present, so that there are records to judge."""
_IMPACT_AT_S, _IMPACT_M_S, _IMPACT_DECAY_S = 150, 0.3, 3
_CRACK_GROWS_S, _CRACK_GROWTH_MM = 75 * DAY_S, 0.55
_CRACK = SimulatedGauge("mm", 0.3, -0.003, 0, 0.004)
_JOINT = SimulatedGauge("mm", 42, -0.6, 0, 0.15)


@dataclass(frozen=True)
class Showcased:
    """One structure of the fleet, and what happens to it."""

    name: str
    title: str
    place: str
    latitude: float
    longitude: float
    kind: str
    gauges: Mapping[str, SimulatedGauge] = field(default_factory=dict)
    has_accelerometers: bool = False
    was_hourly: bool = False
    growing_crack: str | None = None
    is_struck: bool = False
    dead_channel: str | None = None


_DECK = {"joint": _JOINT, "tilt": GAUGES["tilt"]}
FLEET = (
    Showcased(
        "harbour", "Harbour Bridge", "Port", 30.62, 120.48, "continuous",
        _DECK, True, was_hourly=True,
    ),
    Showcased(
        "east-viaduct", "East Viaduct", "Ring road", 30.71, 120.41, "girder",
        {"crack-1": _CRACK, "crack-2": _CRACK}, growing_crack="crack-1",
    ),
    Showcased(
        "mill-road", "Mill Road Overpass", "Ring road", 30.68, 120.22, "girder",
        {"tilt": GAUGES["tilt"]}, True, is_struck=True, dead_channel="a2",
    ),
    Showcased("canal", "Canal Bridge", "Old town", 30.59, 120.29, "girder", _DECK),
    Showcased(
        "north-tunnel", "North Ridge Tunnel", "Hill line", 30.81, 120.31, "tunnel",
        {"convergence": GAUGES["convergence"]},
    ),
)  # fmt: skip


class Signals:
    """What one structure's sensors measure, before and after `now`."""

    def __init__(self, structure: Showcased, now: float) -> None:
        self._structure, self._now = structure, now
        self._start = now // _RECORD_S * _RECORD_S - _HEAD_START_S
        self._rng = rng = np.random.default_rng(zlib.crc32(structure.name.encode()))
        if structure.kind == "tunnel":
            self._site = tunnels.tunnel(rng)
        else:
            site = bridges.bridge(structure.kind, rng)
            self._site = replace(site, rate_hz=50.0, climate=replace(site.climate, mean_c=17))

    def past_readings(self) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
        """Yield each gauge's name, unit, times and values."""
        t = np.arange(self._start - HISTORY_S, self._start, _READINGS_EVERY_S)
        for name, unit, values in self._read(t):
            yield name, unit, t, values

    def past_records(self) -> Iterator[Measurement]:
        """Yield the short records of a logger that woke every other day, and lately each hour."""
        if self._structure.has_accelerometers:
            lately = self._start - _HOURLY_S * self._structure.was_hourly
            seldom = np.arange(self._start - HISTORY_S, lately, _RECORDS_EVERY_S)
            for t in [*seldom.tolist(), *np.arange(lately, self._start, 3600).tolist()]:
                record = self._site.record(_RECORD_S, self._celsius(t), {}, self._rng)
                yield Measurement(self._structure.name, "accel", replace(record, start=t))

    def live(self) -> Iterator[tuple[float, Measurement]]:
        """Yield messages for ever, each with the time at which it is complete."""
        structure, site = self._structure, self._site
        vibration = site.vibration(self._rng)
        vibration.settle(self._celsius(self._start))
        for t in itertools.count(self._start, _BLOCK_S):
            for name, unit, [value] in self._read(np.array([t])):
                yield t, Measurement(structure.name, name, Reading(t, float(value), unit))
            if structure.has_accelerometers:
                samples = vibration.block(round(_BLOCK_S * site.rate_hz), self._celsius(t))
                record = self._with_mishaps(site.as_record(t, samples))
                yield record.end, Measurement(structure.name, "accel", record)

    def _read(self, t: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
        warmer = self._site.climate.temperature_c(t) - 20
        for name, gauge in {"temperature": GAUGES["temperature"], **self._structure.gauges}.items():
            values = gauge.at_20_c + gauge.per_c * warmer + self._rng.normal(0, gauge.noise, len(t))
            if name == self._structure.growing_crack:
                values += (
                    _CRACK_GROWTH_MM * np.maximum(1 + (t - self._now) / _CRACK_GROWS_S, 0) ** 2
                )
            yield name, gauge.unit, values.round(4)

    def _with_mishaps(self, record: Record) -> Record:
        samples = record.samples.copy()
        if self._structure.is_struck:
            times_s = record.start - self._start + np.arange(samples.shape[1]) / record.rate_hz
            since_s = np.maximum(times_s - _IMPACT_AT_S, 0)
            omega = 2 * np.pi * self._site.structure.modes().hz[0]
            ring = np.sin(omega * since_s) * np.exp(-since_s / _IMPACT_DECAY_S)
            samples += _IMPACT_M_S * omega * ring
        if self._structure.dead_channel:
            samples[record.channels.index(self._structure.dead_channel)] = 0
        return replace(record, samples=samples)

    def _celsius(self, t: float) -> float:
        return float(self._site.climate.temperature_c(t))
