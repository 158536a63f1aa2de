"""Reads Eclipse Sparkplug B (version 3.0): numbers, and arrays of them at the mapping's rate.

A birth message gives each metric's name, alias, type and unit. Later messages may give only the
alias, so the birth is kept, across restarts.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from spanwise.errors import BadInput, TooLarge
from spanwise.signals import units, wire
from spanwise.signals.types import Measurement
from spanwise.signals.values import number
from spanwise_edge.ingest.decoder_state import DecoderState
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.points import Point, as_name, check_count, gather
from spanwise_edge.ingest.settings import Mapping

MAX_BYTES = 2 << 20
"""An empty metric takes 2 bytes on the wire, and about 100 in memory."""

# The fields that are read, as name, number and type; * marks a list. Protobuf skips the others.
_SCHEMA = {
    "Payload": "timestamp 1 uint64, metrics 2 *Metric",
    "Metric": "name 1 string, alias 2 uint64, timestamp 3 uint64, datatype 4 uint32, "
    "is_null 7 bool, properties 9 PropertySet, int_value 10 uint32, long_value 11 uint64, "
    "float_value 12 float, double_value 13 double, bytes_value 16 bytes, "
    "template_value 18 Template",
    "Template": "metrics 2 *Metric, is_definition 5 bool",
    "PropertySet": "keys 1 *string, values 2 *PropertyValue",
    "PropertyValue": "int_value 3 uint32, string_value 8 string",
}
_NUMBER_TYPES = ("<i1", "<i2", "<i4", "<i8", "<u1", "<u2", "<u4", "<u8", "<f4", "<f8")
_SCALARS, _ARRAYS = dict(enumerate(_NUMBER_TYPES, 1)), dict(enumerate(_NUMBER_TYPES, 22))
_VALUE_FIELDS = ("int_value", "long_value", "float_value", "double_value")
_DATA_SET, _TEMPLATE = 16, 19
_GOOD_QUALITY = 192
_HOUSEKEEPING = ("bdSeq", "Node Control/", "Device Control/", "Properties/")


class Declared(NamedTuple):
    """What a birth says of one metric."""

    name: str
    datatype: int
    unit: str | None


def measurements(mapping: Mapping, message: Message, memory: DecoderState) -> list[Measurement]:
    """Return the numbers in a birth or data message. Deaths, commands and states hold none."""
    match message.topic.split("/")[1:]:
        case [group, "NBIRTH" | "DBIRTH" | "NDATA" | "DDATA" as kind, *names] if names:
            key = "/".join(["sparkplug", group, *names])
        case _:
            return []
    message.sensor = message.sensor or names[-1]
    payload = _parse(message.payload)
    check_count(len(payload.metrics))
    if kind.endswith("BIRTH"):
        memory.put(key, dict(_declarations(payload.metrics)))
    birth = memory.get(key) or {}
    parts: list[Measurement | Point] = []
    for metric, declared in _resolved(payload.metrics, birth, message):
        try:
            parts += _part(mapping, message, metric, declared, payload.timestamp)
        except BadInput as error:
            message.problems.append(f"{declared.name:.40}: {error}")
    return list(gather(parts, mapping.rate_hz))


def _declarations(metrics: Iterable[Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for metric in metrics:
        name = prefix + metric.name
        declared = [name, metric.datatype, _unit(metric)]
        yield f"name {name}", declared
        if metric.HasField("alias"):
            yield f"alias {metric.alias}", declared
        yield from _declarations(metric.template_value.metrics, f"{name}/")


def _resolved(
    metrics: Iterable[Any], birth: dict[str, list[Any]], message: Message, prefix: str = ""
) -> Iterator[tuple[Any, Declared]]:
    """Yield each metric, and each member of a template, with what it and its birth declare."""
    for metric in metrics:
        key = f"name {prefix}{metric.name}" if metric.name else f"alias {metric.alias}"
        name, datatype, unit = birth.get(key) or (prefix + metric.name, 0, None)
        datatype = metric.datatype or datatype
        if not datatype or not (metric.name or key in birth):
            message.problems.append(
                "a metric is in no birth message that this gateway has heard: "
                "restart the edge node, or send it a rebirth command"
            )
        elif datatype != _TEMPLATE:
            if not name.startswith(_HOUSEKEEPING):
                yield metric, Declared(name, datatype, _unit(metric) or unit)
        elif not metric.template_value.is_definition:
            yield from _resolved(metric.template_value.metrics, birth, message, f"{name}/")


def _part(
    mapping: Mapping, message: Message, metric: Any, declared: Declared, sent_ms: int
) -> Iterator[Measurement | Point]:
    if declared.datatype == _DATA_SET:
        raise BadInput("a data set is not read: send each column as a metric")
    if metric.is_null or not (declared.datatype in _SCALARS or declared.datatype in _ARRAYS):
        return
    quality = _property(metric, "Quality")
    if quality is not None and quality.int_value != _GOOD_QUALITY:
        raise BadInput(f"the device gives it the quality {quality.int_value}")
    structure, sensor = wire.name(message.structure), wire.name(message.sensor)
    channel = wire.name(as_name(declared.name))
    given = mapping.units.get(declared.name) or mapping.units.get(channel)
    unit = units.require(given or declared.unit or mapping.unit)
    t = (metric.timestamp or sent_ms) / 1e3 or message.arrival()
    if declared.datatype in _SCALARS:
        value = _scalar(metric, _SCALARS[declared.datatype]) * mapping.scale + mapping.offset
        yield Point(structure, sensor, channel, unit, t, value)
        return
    if mapping.rate_hz is None:
        raise BadInput("an array of samples needs `rate_hz` in its mapping")
    try:
        raw = np.frombuffer(metric.bytes_value, _ARRAYS[declared.datatype]).astype(float)
    except ValueError:
        raise BadInput("its bytes do not hold whole samples") from None
    samples = raw[None] * mapping.scale + mapping.offset
    record = wire.checked_record(t, mapping.rate_hz, [channel], [unit], samples)
    yield Measurement(structure, sensor, record)


def _scalar(metric: Any, number_type: str) -> float:
    value = next((getattr(metric, name) for name in _VALUE_FIELDS if metric.HasField(name)), None)
    if isinstance(value, int) and "i" in number_type:  # two's complement, in an unsigned field
        half = 1 << (8 * int(number_type[-1]) - 1)
        value = (value + half) % (2 * half) - half
    return number(value, "value")


def _unit(metric: Any) -> str | None:
    stated = _property(metric, "engUnit")
    return None if stated is None else stated.string_value


def _property(metric: Any, key: str) -> Any:
    return dict(zip(metric.properties.keys, metric.properties.values, strict=False)).get(key)


def _parse(payload: bytes) -> Any:
    if len(payload) > MAX_BYTES:
        raise TooLarge(f"a Sparkplug message may have {MAX_BYTES >> 20} MiB; send fewer metrics")
    try:
        return _payload_class().FromString(payload)
    except DecodeError:
        raise BadInput("the payload is not Sparkplug B's protobuf") from None


@cache
def _payload_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto")
    for title, fields in _SCHEMA.items():
        message = file.message_type.add(name=title)
        for name, tag, kind in map(str.split, fields.split(",")):
            field = message.field.add(name=name, number=int(tag))
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.removeprefix("*")) in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])["Payload"]
