"""Spanwise's own MQTT topics and payloads.

The packed form is `SPW1`, a little-endian u32 length, a JSON header of that length, and a body:
little-endian float32 samples, one whole channel after another, or an image.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from spanwise.errors import BadInput, TooLarge
from spanwise.settings import Name, describe, parse
from spanwise.signals import units
from spanwise.signals.frames import check_image
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise.signals.values import Label, number, unix_seconds

ROOT = "spanwise"
MAX_PAYLOAD_BYTES = 32 << 20
MAX_CHANNELS = 1024
MAX_CONTAINERS, MAX_STRINGS = 300_000, 1_000_000
"""JSON's objects, arrays and strings cost up to 200 bytes each in memory, for 3 on the wire."""
MIN_RATE_HZ, MAX_RATE_HZ = 1e-6, 1e6

_PACKED = b"SPW1"
_NAME: TypeAdapter[str] = TypeAdapter(Name)


def encode(measurement: Measurement, packed: bool = False) -> tuple[str, bytes]:
    """Return the topic and payload. Only the packed form of a frame carries its time."""
    prefix = f"{ROOT}/{measurement.structure}/{measurement.sensor}"
    match measurement.value:
        case Record() as record:
            return f"{prefix}/vibration", _encode_record(record, packed)
        case Reading(t, value, unit):
            return f"{prefix}/reading", _json({"t": float(t), "unit": unit, "value": float(value)})
        case Frame(t, data):
            return f"{prefix}/image", _pack({"t": float(t)}, data) if packed else data


def encode_label(structure: str, label: Label) -> tuple[str, bytes]:
    return f"{ROOT}/{structure}/label", label.model_dump_json(exclude_none=True).encode()


def decode(topic: str, payload: bytes, now: float) -> Measurement | tuple[str, Label]:
    """Return a measurement in the sender's units, or a structure and its label.

    A bare image is given the time `now`.
    """
    check_size(payload)
    match topic.split("/"):
        case ["spanwise", structure, "label"]:
            return name(structure), parse(Label, read_json(payload), "label")
        case ["spanwise", structure, sensor, "vibration"]:
            return Measurement(name(structure), name(sensor), decode_record(payload))
        case ["spanwise", structure, sensor, "reading"]:
            return Measurement(name(structure), name(sensor), decode_reading(payload))
        case ["spanwise", structure, sensor, "image"]:
            return Measurement(name(structure), name(sensor), decode_frame(payload, now))
    raise BadInput(
        "the topic is not spanwise/STRUCTURE/SENSOR/vibration, …/reading, …/image "
        "or spanwise/STRUCTURE/label, and no mapping has it"
    )


def names_in(topic: str) -> tuple[str | None, str | None]:
    """Return the structure and sensor that one of Spanwise's own data topics names."""
    match topic.split("/"):
        case ["spanwise", structure, sensor, "vibration" | "reading" | "image"]:
            return structure, sensor
    return None, None


def decode_record(payload: bytes) -> Record:
    fields, body = _unpack(payload) if payload.startswith(_PACKED) else (read_json(payload), None)
    t, rate_hz, unit, channels = _fields(fields, "t", "rate_hz", "unit", "channels")
    if body is None:
        if not isinstance(channels, dict):
            raise BadInput('`channels` must name its arrays: {"z": [0.01, …]}')
        samples = sample_array(list(channels.values()))
    elif not isinstance(channels, list) or not channels or len(body) % (4 * len(channels)):
        raise BadInput("the packed samples do not divide evenly among the list of `channels`")
    else:
        samples = np.frombuffer(body, "<f4").reshape(len(channels), -1)
    names = tuple(map(name, channels))
    each = tuple(unit.get(channel) if isinstance(unit, dict) else unit for channel in names)
    return checked_record(unix_seconds(t), number(rate_hz, "rate_hz"), names, each, samples)


def decode_reading(payload: bytes) -> Reading:
    t, unit, value = _fields(read_json(payload), "t", "unit", "value")
    return Reading(unix_seconds(t), number(value, "value"), units.require(unit))


def decode_frame(payload: bytes, now: float) -> Frame:
    if payload.startswith(_PACKED):
        header, payload = _unpack(payload)
        now = unix_seconds(*_fields(header, "t"))
    check_image(payload)
    return Frame(now, payload)


def checked_record(
    start: float, rate_hz: float, channels: Sequence[str], each: Sequence[Any], samples: np.ndarray
) -> Record:
    """Return a record if its parts are valid. `each` holds the channels' units."""
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise BadInput(f"the rate must be {MIN_RATE_HZ:g} to {MAX_RATE_HZ:g} Hz, not {rate_hz:g}")
    if not 0 < len(set(channels)) == len(channels) <= MAX_CHANNELS:
        raise BadInput(f"a message has 1 to {MAX_CHANNELS} channels, each with its own name")
    if samples.ndim != 2 or not len(samples) == len(channels) == len(each) or not samples.size:
        raise BadInput("each channel needs a unit and at least one sample")
    return Record(start, rate_hz, tuple(channels), tuple(map(units.require, each)), samples)


def check_size(payload: bytes) -> None:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise TooLarge(f"a message may have {MAX_PAYLOAD_BYTES >> 20} MiB; send shorter blocks")


def read_json(payload: bytes) -> Any:
    """Parse JSON, which may have a byte order mark, and the NUL that ends a string in C."""
    if len(payload) > MAX_CONTAINERS and (
        payload.count(b"{") + payload.count(b"[") > MAX_CONTAINERS
        or payload.count(b'"') > 2 * MAX_STRINGS
    ):
        raise TooLarge(
            f"a message may hold {MAX_CONTAINERS:,} objects and arrays and {MAX_STRINGS:,} "
            "strings; send fewer at a time"
        )
    try:
        return from_json(payload.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0"))
    except ValueError as error:
        raise BadInput(f"not JSON: {error}") from None


def sample_array(rows: Sequence[Any]) -> np.ndarray:
    """Return the rows as a (channels, time) array, with NaN for null."""
    try:
        if any(isinstance(row, list) and row and isinstance(row[0], bool) for row in rows):
            raise TypeError
        return np.array(rows, dtype=np.float64)
    except (ValueError, TypeError, OverflowError):
        raise BadInput("channels must be equally long arrays of numbers or null") from None


def name(value: Any) -> str:
    """Return `value` if it can name a structure, sensor or channel, or else raise BadInput."""
    if not isinstance(value, str) or len(value) > 200:
        raise BadInput(f"{value!r:.40} cannot be a name: a name is text of 1 to 200 characters")
    return _checked_name(value)


@lru_cache(maxsize=8192)
def _checked_name(text: str) -> str:
    try:
        return _NAME.validate_python(text)
    except ValidationError as error:
        raise BadInput(f"{text!r:.40} cannot be a name: {describe(error.errors())}") from None


def _fields(message: Any, *keys: str) -> list[Any]:
    missing = [key for key in keys if not isinstance(message, dict) or key not in message]
    if missing:
        raise BadInput(f"the message must be a JSON object with `{'`, `'.join(missing)}`")
    return [message[key] for key in keys]


def _encode_record(record: Record, packed: bool) -> bytes:
    each = dict(zip(record.channels, record.units, strict=True))
    unit = record.units[0] if len(set(record.units)) == 1 else each
    header = {"t": float(record.start), "rate_hz": float(record.rate_hz), "unit": unit}
    if packed:
        return _pack(header | {"channels": record.channels}, record.samples.astype("<f4").tobytes())
    return _json(header | {"channels": dict(zip(each, record.samples.tolist(), strict=True))})


def _json(value: Any) -> bytes:
    return to_json(value, inf_nan_mode="null")


def _pack(header: dict[str, Any], body: bytes) -> bytes:
    text = _json(header)
    return b"".join([_PACKED, len(text).to_bytes(4, "little"), text, body])


def _unpack(payload: bytes) -> tuple[Any, bytes]:
    end = 8 + int.from_bytes(payload[4:8], "little")
    return read_json(payload[8:end]), payload[end:]
