"""Finds a gauge whose readings leap far out and back, again and again, as a blocked laser's do."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from spanwise.durations import DAY_S
from spanwise.monitoring.channels import default_role
from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding
from spanwise.signals import display, units
from spanwise.signals.types import Measurement, Reading

_LEARNING = 100
"""Readings that show a gauge's range before any is called a spike."""
_BEYOND = 3.0
"""A spike leaps, in one reading, this many times the range of all earlier readings."""
_BURST, _BURST_READINGS = 3, 600
"""So many spikes, within so many readings, are a fault. One or two may be real loads."""
_LONGEST = 120
"""Readings after which a leap that has not come back is a step, and not a spike."""
_MOVING, _ABSURD = 30, 100
"""A range of under so many usual steps is only noise, and traffic may leap beyond it. Then a
spike must leap by the second number of ranges."""
_CLEAR_S = DAY_S


@dataclass
class Gauge:
    """The range of a gauge's sound readings, and its latest spikes."""

    last: float
    low: float
    high: float
    readings: int = 0
    travelled: float = 0
    away: int = 0
    """The readings since it leapt out."""
    peak: float = 0
    spikes: deque[int] = field(default_factory=lambda: deque(maxlen=_BURST))
    spiked_t: float = -math.inf

    def came_back(self, value: float) -> bool:
        """Note a reading, and return whether it ends a spike."""
        self.readings += 1
        extent, leap = self.high - self.low, abs(value - self.last)
        moving = extent * self.readings > _MOVING * self.travelled
        ranges = 1 if self.away else _BEYOND if moving else _ABSURD
        out = leap > ranges * extent > 0 and self.readings > _LEARNING
        if out and self.away < _LONGEST:
            if not self.away or leap > abs(self.peak - self.last):
                self.peak = value
            self.away += 1
            return False
        ended, self.away = 0 < self.away < _LONGEST, 0
        self.travelled += leap
        self.last, self.low, self.high = value, min(self.low, value), max(self.high, value)
        return ended


class Spikes(Detector):
    """The detector of spikes in slow readings. It sees every reading, not one in each record."""

    stage = "arrival"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._gauges: dict[str, Gauge] = {}
        self._raised: set[str] = set()

    def resume(self, raised: Collection[Cause], now: float) -> None:
        self._raised = {cause.subject for cause in raised if cause.type == "spikes"}

    def wants(self, channel: str, unit: str) -> bool:
        return default_role(unit, fast=False) == "gauge"

    def arrive(self, item: Measurement) -> list[Change]:
        name, reading = item.sensor, item.value
        if not isinstance(reading, Reading) or not math.isfinite(reading.value):
            return []
        value, unit = units.to_si(reading.value, reading.unit)
        if (gauge := self._gauges.get(name)) is None:
            if not self.wants(name, reading.unit):
                return []
            gauge = self._gauges[name] = Gauge(value, value, value, spiked_t=reading.t)
        structure, cause = self.context.structure, Cause("spikes", name)
        if not gauge.came_back(value):
            if name not in self._raised or reading.t - gauge.spiked_t < _CLEAR_S:
                return []
            self._raised.remove(name)
            return [Cleared(structure, cause, reading.t)]
        gauge.spiked_t = reading.t
        gauge.spikes.append(gauge.readings)
        burst = len(gauge.spikes) == _BURST and gauge.readings - gauge.spikes[0] < _BURST_READINGS
        if name in self._raised or not burst:
            return []
        self._raised.add(name)
        sent = reading.unit
        summary = (
            f"{name}: spikes to {display.amount(gauge.peak, unit, sent)}, "
            f"from {display.amount(value, unit, sent)} and back"
        )
        evidence = Evidence(name, value, gauge.peak, unit, model="quality check").in_unit(sent)
        return [Finding(structure, cause, "sensor", reading.t, summary, (evidence,))]
