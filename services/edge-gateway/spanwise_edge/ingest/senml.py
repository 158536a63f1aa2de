"""Reads SenML packs in JSON (RFC 8428). Numbers are taken; text, booleans and sums are not."""

import re
from collections.abc import Iterator
from typing import Any

from spanwise.errors import BadInput
from spanwise.signals import units, wire
from spanwise.signals.values import number, unix_seconds
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.points import Point, as_name
from spanwise_edge.ingest.settings import Mapping

_RELATIVE_BELOW = 2**28
_VERSIONS = (*range(1, 11), 26)
"""10 is RFC 8428, and 26 adds the secondary units (RFC 9100)."""

# Registered units (RFC 8428 and 8798) that mean something else to `units.find`, or nothing.
_CONVERTED = {
    "g": ("kg", 1e-3),
    "%": ("%", 100.0),  # a ratio, in spite of its name
    "/100": ("%", 1.0),
    "/1000": ("%", 0.1),
    "1/s": ("Hz", 1.0),
    "1/min": ("rpm", 1.0),
    "MHz": ("Hz", 1e6),
    "km": ("m", 1e3),
    "m/h": ("m/s", 1 / 3600),
    "mm/h": ("m/s", 1e-3 / 3600),
}
_UNCONVERTED = (
    "cd mol sr J W C F S Wb T H lm lx Bq Gy Sv kat m2 cd/m2 bit bit/s lat lon pH dBW Bspl %EL EL "
    "beat/min beats S/m B VA VAs var vars J/m kg/m3 NTU kW kVA kvar Ah Wh kWh varh kvarh kVAh "
    "Wh/km KiB GB Mbit/s B/s MB/s dBm ug/m3 mg/l ug/l g/l ppm ppb ppt"
)
_REGISTERED = dict.fromkeys(_UNCONVERTED.split(), ("raw", 1.0)) | _CONVERTED


def points(mapping: Mapping, message: Message, pack: Any) -> Iterator[Point]:
    if not isinstance(pack, list) or not all(isinstance(entry, dict) for entry in pack):
        raise BadInput("a SenML pack is an array of objects")
    base = {"bn": "", "bt": 0, "bu": None, "bv": 0}
    for entry in pack:
        if any(key.endswith("_") for key in entry):
            raise BadInput("the pack has a field, ending in _, that a reader must understand")
        if entry.get("bver", 10) not in _VERSIONS:
            raise BadInput(f"the pack is of SenML version {entry['bver']!r:.20}, which is unknown")
        base |= {key: entry[key] for key in base if key in entry}
        if "v" not in entry:
            continue
        t = number(base["bt"], "bt") + number(entry.get("t", 0), "t")
        t = unix_seconds(t + message.arrival() if t < _RELATIVE_BELOW else t)
        device, channel = _device_and_channel(f"{base['bn']}{entry.get('n', '')}")
        given = mapping.units.get(channel) or mapping.units.get(as_name(entry.get("n", "")))
        if message.sensor is None and not device:
            device, channel = channel, ""
        sensor = ".".join(filter(None, [message.sensor, device]))
        try:
            stated = given or entry.get("u", base["bu"])
            unit, scale = stated or mapping.unit, 1.0
            if not given and isinstance(stated, str):
                unit, scale = _REGISTERED.get(stated, (unit, scale))
            unit = units.require(unit)
            value = (number(base["bv"], "bv") + number(entry["v"], "v")) * scale
        except BadInput as error:
            message.problems.append(f"{channel or sensor}: {error}")
            continue
        structure, channel = wire.name(message.structure), wire.name(channel or "value")
        value = value * mapping.scale + mapping.offset
        yield Point(structure, wire.name(sensor), channel, unit, t, value)


def _device_and_channel(name: str) -> tuple[str, str]:
    """Split a record's whole name at its last colon, slash or dot."""
    device, channel = re.findall(r"(?s)^(.*[:/.])?(.*)", name)[0]
    return as_name(device), as_name(channel)
