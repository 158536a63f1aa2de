"""Reads SenML packs in JSON (RFC 8428). Numbers are taken; text, booleans and sums are not."""

from collections.abc import Iterator
from typing import Any

from spanwise.errors import BadInput
from spanwise.signals import units, wire
from spanwise.signals.values import number, unix_seconds
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.points import Point
from spanwise_edge.ingest.settings import Mapping

_RELATIVE_BELOW = 2**28
_NOT_IN_NAMES = str.maketrans("/\\+#", "....")


def points(mapping: Mapping, message: Message, pack: Any) -> Iterator[Point]:
    if not isinstance(pack, list) or not all(isinstance(entry, dict) for entry in pack):
        raise BadInput("a SenML pack is an array of objects")
    base = {"bn": "", "bt": 0, "bu": None, "bv": 0}
    for entry in pack:
        if any(key.endswith("_") for key in entry):
            raise BadInput("the pack has a field, ending in _, that a reader must understand")
        base |= {key: entry[key] for key in base if key in entry}
        if "v" not in entry:
            continue
        t = number(base["bt"], "bt") + number(entry.get("t", 0), "t")
        t = unix_seconds(t + message.arrival() if t < _RELATIVE_BELOW else t)
        device, channel = (_name(part) for part in (base["bn"], entry.get("n", "")))
        if message.sensor is None and not device:
            device, channel = channel, ""
        sensor = ".".join(filter(None, [message.sensor, device]))
        try:
            stated = entry.get("u", base["bu"])
            unit = units.require(mapping.units.get(channel) or _unit(stated) or mapping.unit)
            value = number(base["bv"], "bv") + number(entry["v"], "v")
        except BadInput as error:
            message.problems.append(f"{channel or sensor}: {error}")
            continue
        structure, channel = wire.name(message.structure), wire.name(channel or "value")
        value = value * mapping.scale + mapping.offset
        yield Point(structure, wire.name(sensor), channel, unit, t, value)


def _name(text: Any) -> str:
    return str(text).translate(_NOT_IN_NAMES).strip(":.")


def _unit(stated: Any) -> Any:
    # In SenML these are grams and coulombs, which must not be read as gravity and Celsius.
    return "raw" if stated in ("g", "C") else stated
