"""Decides whether a measurement may be stored: by its time, and by the room for its name."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from spanwise.signals.types import Measurement, Record
from spanwise_edge.archive.streams import Sensor

MAX_SENSORS = 10_000
MAX_AHEAD_S = 900.0
"""More than a logger's clock drifts in a year, and less than any mistaken time zone."""
CLOCK_IS_SET = 1e8
"""A time in 1973. An earlier time is a count since boot, and would collide after the next one."""
_ABANDONED_S = 30 * 86_400

SensorName = tuple[str, str]
"""A structure and one of its sensors."""


class Objection(NamedTuple):
    """Why data is set aside. `kind` is clock, limit, unreadable or file."""

    kind: str
    reason: str


NO_ROOM = Objection("limit", f"a gateway takes {MAX_SENSORS:,} sensors: does a name keep changing?")


def clock_objection(item: Measurement, now: float) -> Objection | None:
    """Return what is wrong with a measurement's time, judged by the gateway's own clock."""
    value = item.value
    start, end = (value.start, value.end) if isinstance(value, Record) else (value.t, value.t)
    if start < CLOCK_IS_SET:
        return Objection(
            "clock",
            f"the time {start:g} is before 1973, so the device's clock is not set: "
            'if it counts from boot, give it a mapping with `clock = "boot"`',
        )
    if (ahead_s := end - now) > MAX_AHEAD_S:
        ahead = f"{ahead_s / 3600:.1f} hours" if ahead_s < 2e5 else f"{ahead_s / 86400:,.0f} days"
        return Objection(
            "clock",
            f"the time is {ahead} in the future: check the device's clock and the gateway's, "
            "and set `time_zone` if the device keeps local time",
        )
    return None


class SensorNames:
    """The names that a gateway takes data for, at most MAX_SENSORS.

    When it is full, a new name that comes a second time takes the place of one that came only
    once, or that has been silent for a month. What the old name stored stays.
    """

    def __init__(self, stored: Iterable[Sensor] = ()) -> None:
        self._lock = threading.Lock()
        # Each holds when a name was last heard, the earliest first.
        self._once: OrderedDict[SensorName, float] = OrderedDict()
        self._regular: OrderedDict[SensorName, float] = OrderedDict()
        self._turned_away: OrderedDict[SensorName, float] = OrderedDict()
        for sensor in sorted(stored, key=lambda sensor: sensor.heard):
            name = sensor.structure, sensor.sensor
            again = self._forget(name) or sensor.last > sensor.first
            (self._regular if again else self._once)[name] = sensor.heard

    def __contains__(self, name: SensorName) -> bool:
        return name in self._regular or name in self._once

    def structures(self) -> set[str]:
        """Return the structures with a sensor that has been heard more than once."""
        with self._lock:
            return {structure for structure, _ in self._regular}

    def admit(self, name: SensorName, now: float) -> bool:
        """Note one message from a sensor, and return whether there is room for it."""
        with self._lock:
            if self._forget(name):
                self._regular[name] = now
            elif len(self._once) + len(self._regular) < MAX_SENSORS:
                self._once[name] = now
            elif name in self._turned_away and self._make_room(now):
                del self._turned_away[name]
                self._regular[name] = now
            else:
                self._turned_away[name] = now
                if len(self._turned_away) > 10 * MAX_SENSORS:
                    self._turned_away.popitem(last=False)
                return False
            return True

    def remove(self, name: SensorName) -> None:
        with self._lock:
            self._forget(name)

    def _forget(self, name: SensorName) -> bool:
        return self._regular.pop(name, self._once.pop(name, None)) is not None

    def _make_room(self, now: float) -> bool:
        names = self._once or self._regular
        if names is self._regular and now - next(iter(names.values())) < _ABANDONED_S:
            return False
        names.popitem(last=False)
        return True
