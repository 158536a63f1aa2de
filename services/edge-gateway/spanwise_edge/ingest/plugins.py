"""Users' own decoders: functions from a Message to measurements."""

from collections.abc import Callable, Iterable
from importlib.metadata import EntryPoint, entry_points

import numpy as np

from spanwise.errors import BadInput
from spanwise.signals import units, wire
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise.signals.values import number, unix_seconds
from spanwise_edge.ingest.message import Message

GROUP = "spanwise.decoders"
Plugin = Callable[[Message], Iterable[Measurement]]


def load(name: str) -> Plugin:
    """`name` is `module:function`, or that of an installed entry point."""
    found = [EntryPoint(name, name, GROUP)] if ":" in name else entry_points(group=GROUP, name=name)
    for point in found:
        try:
            return point.load()
        except Exception as error:
            raise BadInput(f"the plug-in {name} cannot be loaded: {error!r}") from error
    raise BadInput(f"no package offers the plug-in {name} in {GROUP}; or write module:function")


def checked(item: Measurement) -> Measurement:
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
