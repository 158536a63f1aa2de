"""One MQTT message as decoders see it, and users' own decoders."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points

import numpy as np

from spanwise.errors import BadInput
from spanwise.signals import units, wire
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise.signals.values import number, unix_seconds


class Stale(Exception):
    """A retained message with no time of its own: it may be years old, so it is no measurement."""


class Repeated(Exception):
    """A second delivery of a message whose time was worked out on the first."""


@dataclass(eq=False)
class Message:
    topic: str
    payload: bytes
    received: float
    retained: bool = False
    structure: str | None = None
    """From the mapping or its topic, like `sensor`."""
    sensor: str | None = None
    problems: list[str] = field(default_factory=list)
    """Why parts were left out. The rest is stored, and the message is listed as set aside."""
    timed_on_arrival: bool = False

    def arrival(self) -> float:
        """The time for data that has none. A retained message has no such time, and is skipped."""
        if self.retained:
            raise Stale
        self.timed_on_arrival = True
        return self.received


GROUP = "spanwise.decoders"
Plugin = Callable[[Message], Iterable[Measurement]]


def load_plugin(name: str) -> Plugin:
    """`name` is `module:function`, or that of an installed entry point."""
    found = [EntryPoint(name, name, GROUP)] if ":" in name else entry_points(group=GROUP, name=name)
    for point in found:
        try:
            return point.load()
        except Exception as error:
            raise BadInput(f"the plug-in {name} cannot be loaded: {error!r}") from error
    raise BadInput(f"no package offers the plug-in {name} in {GROUP}; or write module:function")


def checked_output(item: Measurement) -> Measurement:
    """A plug-in's result, held to the rules that the built-in decoders keep."""
    value: Record | Reading | Frame
    match item.value:
        case Record(start, rate_hz, channels, each, samples):
            names, samples = list(map(wire.name, channels)), np.asarray(samples, np.float64)
            value = wire.checked_record(unix_seconds(start), rate_hz, names, each, samples)
        case Reading(t, given, unit):
            value = Reading(unix_seconds(t), number(given, "value"), units.require(unit))
        case Frame(t, data):
            value = wire.decode_frame(bytes(data), unix_seconds(t))
        case _:
            raise BadInput("a measurement's value is a Record, a Reading or a Frame")
    return Measurement(wire.name(item.structure), wire.name(item.sensor), value)
