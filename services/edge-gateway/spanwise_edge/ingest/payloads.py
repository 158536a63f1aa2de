"""Applies a mapping to a device's payload: document, records, channels, time, unit."""

import base64
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from spanwise.errors import BadInput
from spanwise.signals import units, wire
from spanwise.signals.types import Measurement, Record
from spanwise.signals.values import number, unix_seconds
from spanwise_edge.ingest import senml
from spanwise_edge.ingest.admission import MAX_AHEAD_S
from spanwise_edge.ingest.message import Message, OtherPort
from spanwise_edge.ingest.points import Point, check_count, gather
from spanwise_edge.ingest.presets import LORAWAN_PRESETS, PORT_PATHS
from spanwise_edge.ingest.settings import MappedChannel, Mapping
from spanwise_edge.ingest.uptime import UptimeClock

_WILDCARDS = ("*", "{structure}", "{sensor}")
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def measurements(
    mapping: Mapping, message: Message, channel: str, metadata: Any
) -> list[Measurement]:
    """Return a message's measurements, on the mapping's clock.

    `channel` names the one channel of a binary payload.
    """
    if mapping.format == "image" and mapping.image_at is None:
        frame = wire.decode_frame(message.payload, message.arrival())
        return [Measurement(wire.name(message.structure), wire.name(message.sensor), frame)]
    document = decode_document(mapping, message.payload)
    if mapping.format == "senml":
        return list(gather(senml.points(mapping, message, document), mapping.rate_hz))
    _check_port(mapping, document)
    parts: list[Measurement | Point] = []
    for names, record in records(document, mapping.records_at):
        if mapping.preset == "thingsboard" and isinstance(record, dict):
            record = _thingsboard_row(mapping, message, record)
        if metadata is not None and isinstance(record, dict):
            record = record | {"metadata": metadata}
        parts += _parts(mapping, message, names, record, channel)
        check_count(len(parts) + len(message.problems))
    return list(gather(parts, mapping.rate_hz))


def _check_port(mapping: Mapping, document: Any) -> None:
    """Raise OtherPort for a frame on another port, or with none: that holds only MAC commands."""
    port = None
    for path in PORT_PATHS:
        with suppress(BadInput):
            port = at(document, path)
    if isinstance(mapping.f_port, int):
        if port is None and mapping.preset not in LORAWAN_PRESETS[1:]:
            raise BadInput('the message names no LoRaWAN port: set `f_port = "any"`')
        if port != mapping.f_port:
            raise OtherPort
    elif port == 0 and mapping.preset in LORAWAN_PRESETS:
        raise OtherPort
    elif port is None and mapping.preset == "the-things-stack":  # it leaves out fields that are 0
        at(document, ["uplink_message"])
        raise OtherPort


def _thingsboard_row(mapping: Mapping, message: Message, row: dict[str, Any]) -> dict[str, Any]:
    """Return a row as `ts` and `values`. ThingsBoard times a row of bare values on arrival."""
    if "ts" in row or (mapping.time_at, mapping.channels_at) != (("ts",), ("values",)):
        return row
    return {"ts": message.arrival() * _PER_SECOND[mapping.time_unit], "values": row} | row


def to_unix_time(
    items: list[Measurement], message: Message, clock: UptimeClock
) -> list[Measurement]:
    """Return one device's measurements, moved from its uptime to Unix time."""
    uptime_s = max(i.value.end if isinstance(i.value, Record) else i.value.t for i in items)
    clock.observe(uptime_s, message.arrival(), zlib.crc32(message.payload))
    moved = []
    for item in items:
        value: Any = item.value
        if isinstance(value, Record):
            value = replace(
                value, start=clock.unix(value.start), rate_hz=value.rate_hz / clock.stretch
            )
        else:
            value = replace(value, t=clock.unix(value.t))
        moved.append(replace(item, value=value))
    return moved


def _parts(
    mapping: Mapping, message: Message, names: dict[str, str], record: Any, channel: str
) -> Iterator[Measurement | Point]:
    structure = wire.name(names.get("structure", message.structure))
    sensor = names.get("sensor", message.sensor)
    if sensor is None and mapping.sensor_at is not None:
        sensor = str(at(record, mapping.sensor_at))
    sensor = wire.name(sensor)
    t = _time(mapping, message, record)
    if mapping.image_at is not None:
        image = text_bytes(at(record, mapping.image_at), mapping.encoding or "base64")
        yield Measurement(structure, sensor, wire.decode_frame(image, t))
        return
    by_length = defaultdict(list)
    for name, spec in _channels(mapping, record, channel).items():
        try:
            if _is_missing(mapping, spec, name, record):
                message.missing += 1
                continue
            values = channel_values(mapping, spec, record)
            unit = _unit(mapping, spec, name, record)
            if np.ndim(values):
                by_length[len(values)].append((wire.name(name), unit, values))
            else:
                yield Point(
                    structure, sensor, wire.name(name), unit, t, number(float(values), name)
                )
        except BadInput as error:
            message.problems.append(f"{name:.40}: {error}")
    if len(by_length) > 1:
        raise BadInput("the channels have different numbers of samples")
    for length, channels in by_length.items():
        channel_names, each, rows = zip(*channels, strict=True)
        block = wire.checked_record(
            t, _rate_hz(mapping, record), channel_names, each, np.array(rows)
        )
        if mapping.time_marks == "last" or mapping.clock == "arrival":
            block = replace(block, start=t - (length - 1) / block.rate_hz)
        yield Measurement(structure, sensor, block)


def _channels(mapping: Mapping, record: Any, channel: str) -> dict[str, MappedChannel]:
    if mapping.channels:
        return mapping.channels
    if mapping.format == "binary":
        return {channel: MappedChannel(at=("body",))}
    found = at(record, mapping.channels_at)
    if not isinstance(found, dict):
        return {channel: MappedChannel(at=mapping.channels_at)}
    taken = {mapping.time_at, mapping.nanoseconds_at, mapping.rate_at, mapping.unit_at}
    taken |= {mapping.sensor_at, ("metadata",)}
    paths = {name: (*mapping.channels_at, name) for name in found}
    return {name: MappedChannel(at=path) for name, path in paths.items() if path not in taken}


def _is_missing(mapping: Mapping, channel: MappedChannel, name: str, record: Any) -> bool:
    """Whether a channel's value is null. A flag, or text in a field that nobody named, raises."""
    if channel.status_at is not None:
        status = at(record, channel.status_at)
        if status not in channel.status_ok:
            raise BadInput(f"the device gives it the status {status!r:.40}")
    raw = at(record, channel.at)
    if isinstance(raw, bool):
        raise BadInput("true or false is no measurement")
    named = mapping.channels or name in mapping.units or channel.at == mapping.channels_at
    if isinstance(raw, str) and not (named or _encoding(mapping, channel)):
        raise BadInput("text is left out, unless `units` or `channels` names it")
    return raw is None


def _encoding(mapping: Mapping, channel: MappedChannel) -> str | None:
    """Return how a channel's bytes are written. What a LoRaWAN server has decoded is not bytes."""
    if mapping.preset in LORAWAN_PRESETS and {"decoded_payload", "object"} & set(channel.at):
        return channel.encoding
    return channel.encoding or mapping.encoding


def _time(mapping: Mapping, message: Message, record: Any) -> float:
    if mapping.clock == "arrival" or mapping.time_at is None:
        return message.arrival()
    t = at(record, mapping.time_at)
    if mapping.clock == "unix" and isinstance(t, int | float):
        _check_time_unit(t, mapping.time_unit, message.received)
    if mapping.time_unit != "s":
        t = number(t, "time") / _PER_SECOND[mapping.time_unit]
    if mapping.nanoseconds_at is not None:
        t = number(t, "time") + number(at(record, mapping.nanoseconds_at), "time") / 1e9
    if mapping.time_zone is None:
        return unix_seconds(t)
    # When clocks go back an hour comes twice. Data is never early, so arrival tells them apart.
    first, second = (unix_seconds(t, ZoneInfo(mapping.time_zone), fold) for fold in (0, 1))
    return second if first < second <= message.received + MAX_AHEAD_S else first


def _check_time_unit(t: float, stated: str, now: float) -> None:
    for unit, name in _TIME_UNITS.items():
        if unit != stated and now / 2 < number(t, "time") / _PER_SECOND[unit] < now * 2:
            raise BadInput(
                f"the time {t:.0f} is not in {_TIME_UNITS[stated]}: is it in {name}? "
                f'Then set `time_unit = "{unit}"`'
            )


def _rate_hz(mapping: Mapping, record: Any) -> float:
    if mapping.rate_hz is not None:
        return mapping.rate_hz
    if mapping.rate_at is None:
        raise BadInput("an array of samples needs `rate_hz` or `rate_at` in its mapping")
    return number(at(record, mapping.rate_at), "rate")


def _unit(mapping: Mapping, channel: MappedChannel, name: str, record: Any) -> str:
    unit = channel.unit or mapping.units.get(name) or mapping.unit
    return unit or units.require(mapping.unit_at and at(record, mapping.unit_at))


def decode_document(mapping: Mapping, payload: bytes) -> Any:
    """Return JSON as it is, or a binary payload as its `header` fields and its `body`."""
    if mapping.format != "binary":
        return wire.read_json(payload)
    layout = mapping.header or "<"
    try:
        header = list(struct.unpack_from(layout, payload))
    except struct.error:
        raise BadInput(f"{len(payload)} bytes are too few for the header {layout}") from None
    length = struct.calcsize(layout)
    if mapping.header_length_field is not None:
        length = max(length, int(at(header, [mapping.header_length_field])))
    return {"header": header, "body": payload[length:]}


def at(value: Any, keys: Sequence[str | int]) -> Any:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        raise BadInput(f"the message has nothing at {list(keys)}") from None
    return value


def records(value: Any, keys: Sequence[str | int]) -> Iterator[tuple[dict[str, str], Any]]:
    """Yield each value that `keys` lead to, with the names that its placeholders took."""
    if not keys:
        yield {}, value
    elif keys[0] not in _WILDCARDS:
        yield from records(at(value, keys[:1]), keys[1:])
    elif isinstance(value, dict):
        for name, child in value.items():
            for names, record in records(child, keys[1:]):
                yield names if keys[0] == "*" else {str(keys[0])[1:-1]: name} | names, record
    elif isinstance(value, list) and keys[0] == "*":
        for child in value:
            yield from records(child, keys[1:])
    else:
        raise BadInput(f"`records_at` finds no object or array at {keys[0]}")


def channel_values(mapping: Mapping, channel: MappedChannel, record: Any) -> np.ndarray:
    """Return a channel's scaled samples, or its one value as an array of no dimensions."""
    raw = at(record, channel.at)
    if encoding := _encoding(mapping, channel):
        raw = text_bytes(raw, encoding)
    if isinstance(raw, bytes):
        raw = _unpack(
            raw[channel.skip_bytes :], channel.sample_type or mapping.sample_type, channel
        )
        if len(raw) == 1 and mapping.rate_hz is None and mapping.rate_at is None:
            raw = raw[0]
    numbers = wire.sample_array([raw])[0]
    if numbers.ndim > 1:
        raise BadInput("it must be a number, or a flat array of numbers")
    scale = mapping.scale if channel.scale is None else channel.scale
    return numbers * scale + (mapping.offset if channel.offset is None else channel.offset)


def text_bytes(text: Any, encoding: str) -> bytes:
    try:
        if encoding == "hex":
            return bytes.fromhex(text.removeprefix("0x"))
        # Cameras wrap lines, and put `data:image/jpeg;base64,` first.
        return base64.b64decode("".join(text.rpartition(",")[2].split()), validate=True)
    except (ValueError, AttributeError):
        raise BadInput(f"{text!r:.40} is not {encoding}") from None


def _unpack(data: bytes, sample_type: str | None, channel: MappedChannel) -> np.ndarray:
    try:
        return np.frombuffer(data, sample_type, channel.count or -1)
    except ValueError:
        raise BadInput(f"{len(data)} bytes do not hold whole samples of {sample_type}") from None
