"""Finds the settings of a mapping that would have no effect, so that they can be refused."""

from collections.abc import Iterable, Iterator
from typing import Any

_NAMING = {"topic", "structure", "sensor"}
_FORMAT = _NAMING | {"preset", "format"}
_NUMBERS = {"unit", "units", "scale", "offset", "rate_hz"}
_TIME = {"time_at", "time_unit", "time_zone", "nanoseconds_at"}
_IMAGE_IN_JSON = _FORMAT | _TIME | {"image_at", "sensor_at", "records_at", "clock", "encoding"}
_FOR_EACH_CHANNEL = ("unit", "scale", "offset", "encoding", "sample_type")


def without_effect(mapping: Any) -> Iterator[tuple[Iterable[str], str]]:
    """Yield keys of a Mapping that nothing would read if they were set, and the reason."""
    every = set(type(mapping).model_fields)
    if mapping.plugin:
        yield every - _NAMING - {"plugin"}, "beside `plugin`"
    elif mapping.format in ("senml", "sparkplug"):
        yield every - _FORMAT - _NUMBERS, f"on {mapping.format}, which has its own layout"
    elif mapping.image_at is not None:
        yield every - _IMAGE_IN_JSON, "on an image"
    elif mapping.format == "image":
        yield every - _FORMAT - {"clock"}, "on a bare image: set `image_at` if it is inside JSON"
    yield from _of_names(mapping)
    yield from _of_times(mapping)
    yield from _of_values(mapping)


def _of_names(mapping: Any) -> Iterator[tuple[Iterable[str], str]]:
    for name in ("structure", "sensor"):
        if f"{{{name}}}" in mapping.records_at:
            yield [name], f"beside {{{name}}} in `records_at`"
    if mapping.sensor or "{sensor}" in (*mapping.levels, *mapping.records_at):
        yield ["sensor_at"], "beside `sensor` or {sensor}"


def _of_times(mapping: Any) -> Iterator[tuple[Iterable[str], str]]:
    if mapping.clock == "arrival":
        yield _TIME | {"time_marks"}, 'with `clock = "arrival"`'
    if mapping.time_at is None:
        yield _TIME, "without `time_at`"
    if mapping.clock == "boot" or mapping.time_unit != "s" or mapping.nanoseconds_at:
        yield ["time_zone"], "on a time that is a number"
    if mapping.rate_hz is not None:
        yield ["rate_at"], "beside `rate_hz`"


def _of_values(mapping: Any) -> Iterator[tuple[Iterable[str], str]]:
    channels, binary = mapping.channels, mapping.format == "binary"
    if not binary:
        yield ["header", "header_length_field"], 'without `format = "binary"`'
    if mapping.header is None:
        yield ["header_length_field"], "without `header`"
    if channels or binary:
        yield ["channels_at"], "beside `channels`, or on a binary payload"
    if mapping.unit is not None:
        yield ["unit_at"], "beside `unit`"
    if not (binary or mapping.encoding or any(each.encoding for each in channels.values())):
        yield ["sample_type"], "without `encoding`"
    paths = [getattr(mapping, key) for key in type(mapping).model_fields if key.endswith("_at")]
    paths += [path for each in channels.values() for path in (each.at, each.status_at)]
    if not any(path and path[0] == "metadata" for path in paths):
        yield ["metadata_topic"], 'unless a key that ends in `_at` begins with "metadata"'
    if not channels:
        return
    for key in _FOR_EACH_CHANNEL:
        if all(getattr(each, key) is not None for each in channels.values()):
            yield [key], "where every channel has its own"
    if all(each.unit or name in mapping.units for name, each in channels.items()):
        yield ["unit", "unit_at"], "where every channel has its own"
    for name in mapping.units:
        if name not in channels or channels[name].unit:
            yield ["units"], f"on {name}, which is not in `channels` or has its own unit there"
    for name, each in channels.items():
        if each.status_at is None and each.status_ok != (200,):
            yield ["channels"], f"in `{name}.status_ok` without `status_at`"
        cut = each.skip_bytes or each.count or each.sample_type
        if cut and not (binary or each.encoding or mapping.encoding):
            yield ["channels"], f"where it cuts bytes for {name}, without `encoding`"
