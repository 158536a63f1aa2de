"""A gateway's `[ingest]` settings: how devices' topics and payloads become measurements."""

import dataclasses
import re
import struct
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from spanwise.errors import BadInput
from spanwise.federation.orders.site import known_zone
from spanwise.mqtt import Broker
from spanwise.settings import LocalPath, Name, Settings
from spanwise.signals.units import KnownUnit
from spanwise.signals.wire import ROOT
from spanwise_edge.ingest.effects import without_effect
from spanwise_edge.ingest.presets import FRAME_KEYS, LORAWAN_PRESETS, with_preset

if TYPE_CHECKING:
    from spanwise.signals.files import Options

_PLACEHOLDERS = ("{structure}", "{sensor}", "{channel}")


def _struct_format(layout: str) -> str:
    if not re.fullmatch(r"[<>](\d{0,4}[xbBhHiIqQefd])+", layout) or not struct.calcsize(layout):
        raise ValueError("must be < or >, then the letters of Python's struct, such as <HHQ")
    return layout


Keys = Annotated[
    tuple[str | int, ...], BeforeValidator(lambda keys: [keys] if isinstance(keys, str) else keys)
]
"""The path to a value: keys of objects and indexes of arrays. One key needs no list."""
SampleType = Annotated[str, Field(pattern=r"^([<>]([iu][1248]|f[248])|[iu]1)$")]
"""Byte order, kind and size: `>i2` is a big-endian, signed, two-byte integer."""


class MappedChannel(Settings):
    """Where a payload holds one channel. Whatever it leaves unset comes from its mapping."""

    at: Keys
    unit: KnownUnit | None = None
    scale: float | None = None
    offset: float | None = None
    encoding: Literal["hex", "base64"] | None = None
    sample_type: SampleType | None = None
    skip_bytes: int = Field(default=0, ge=0)
    count: int | None = Field(default=None, ge=1)
    status_at: Keys | None = None
    status_ok: tuple[int | str | bool, ...] = (200,)


class Mapping(Settings):
    """How one kind of device's topics and payloads become measurements."""

    topic: str
    preset: str | None = None
    format: Literal["json", "binary", "senml", "sparkplug", "image"] = "json"
    plugin: str | None = None
    structure: Name | None = None
    sensor: Name | None = None
    sensor_at: Keys | None = None
    f_port: Annotated[int, Field(ge=1, le=255)] | Literal["any"] | None = None
    """The LoRaWAN port whose frames it takes. Each port has a layout of its own."""

    header: Annotated[str, AfterValidator(_struct_format)] | None = None
    header_length_field: int | None = Field(default=None, ge=0)
    metadata_topic: Name | None = None
    records_at: Keys = ()
    channels_at: Keys = ()
    channels: dict[Name, MappedChannel] = Field(default_factory=dict)
    image_at: Keys | None = None

    clock: Literal["unix", "boot", "arrival"] = "unix"
    time_at: Keys | None = None
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    time_zone: Annotated[str, AfterValidator(known_zone)] | None = None
    nanoseconds_at: Keys | None = None
    time_marks: Literal["first", "last"] = "first"
    rate_hz: float | None = Field(default=None, gt=0)
    rate_at: Keys | None = None

    unit: KnownUnit | None = None
    units: dict[str, KnownUnit] = Field(default_factory=dict)
    unit_at: Keys | None = None
    scale: float = 1.0
    offset: float = 0.0
    encoding: Literal["hex", "base64"] | None = None
    sample_type: SampleType | None = None

    @cached_property
    def levels(self) -> list[str]:
        return self.topic.split("/")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """The regular expression that matches the topic, with a group for each placeholder."""
        wild = {"+": "[^/]*"} | {name: f"(?P<{name[1:-1]}>[^/]*)" for name in _PLACEHOLDERS}
        text = "/".join(wild.get(level) or re.escape(level) for level in self.levels)
        return re.compile(re.sub(r"(^|/)\\#$", r"(?:\1.*)?", text))

    def filters(self, structures: tuple[str, ...]) -> list[str]:
        """Return the topics to subscribe to. Metadata comes first, since the data needs it."""
        wild = dict.fromkeys(_PLACEHOLDERS, "+")
        found = []
        for structure in structures or ["+"]:
            levels = [(wild | {"{structure}": structure}).get(part, part) for part in self.levels]
            if self.metadata_topic:
                found.append("/".join([*levels[:-1], self.metadata_topic]))
            found.append("/".join(levels))
        return found

    def covers(self, later: "Mapping") -> bool:
        """Whether this mapping takes every message that `later` could."""
        wild = dict.fromkeys((*_PLACEHOLDERS, "+"), "\0") | {"#": "/".join("\0" * 99)}
        topic = "/".join(wild.get(level, level) for level in later.levels)
        return self.f_port in (None, "any", later.f_port) and bool(self.pattern.fullmatch(topic))

    @model_validator(mode="wrap")
    @classmethod
    def _uses_all_that_is_given(cls, fields: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(fields, dict):
            return validate(fields)
        mapping = validate(with_preset(fields))
        given = {key for key in fields if getattr(mapping, key) != cls.model_fields[key].default}
        for keys, reason in without_effect(mapping):
            if unused := sorted(key for key in given.intersection(keys) if fields[key] != {}):
                raise ValueError(f"`{'`, `'.join(unused)}` would have no effect {reason}")
        return mapping

    @model_validator(mode="after")
    def _has_a_valid_topic(self) -> Self:
        plain = [level for level in self.levels if level not in (*_PLACEHOLDERS, "+")]
        if self.levels[-1] == "#":
            plain.pop()
        if (
            not self.topic
            or not self.topic.isprintable()
            or any(set(level) & set("+#{}") for level in plain)
            or any(self.levels.count(name) > 1 for name in _PLACEHOLDERS)
        ):
            raise ValueError(
                f"`topic` may have +, a final #, and one each of {', '.join(_PLACEHOLDERS)}, "
                "all as whole levels"
            )
        if self.metadata_topic and self.levels[-1] not in plain:
            raise ValueError("`metadata_topic` replaces the last level, so that must be plain text")
        return self

    @model_validator(mode="after")
    def _leaves_nothing_to_guess(self) -> Self:
        if self.plugin:
            return self
        named = {*self.levels, *self.records_at}
        if self.structure is None and "{structure}" not in named:
            raise ValueError("set `structure`, or put {structure} in the topic")
        if self.format in ("senml", "sparkplug"):
            return self
        if self.sensor is None and self.sensor_at is None and "{sensor}" not in named:
            raise ValueError("set `sensor` or `sensor_at`, or put {sensor} in the topic")
        if self.format == "image":
            return self
        if self.time_at is None and self.clock != "arrival":
            raise ValueError('set `time_at`, or `clock = "arrival"` if the device sends no time')
        if self.image_at is not None:
            return self
        paths = [channel.at for channel in self.channels.values()] or [self.channels_at]
        cuts_frames = any(path and path[-1] in FRAME_KEYS for path in paths)
        if self.preset in LORAWAN_PRESETS and cuts_frames and self.f_port is None:
            raise ValueError(
                'set `f_port` to the port whose frames have this layout, or to "any": '
                "a status frame on another port would be read as a measurement"
            )
        each = [channel.unit or name in self.units for name, channel in self.channels.items()]
        if not (self.unit or self.unit_at or (all(each) if each else self.units)):
            raise ValueError("every channel needs a unit: set `unit`, `units` or `unit_at`")
        for channel in list(self.channels.values()) or [MappedChannel(at=())]:
            packed = channel.encoding or self.encoding or self.format == "binary"
            if packed and not (channel.sample_type or self.sample_type):
                raise ValueError('set `sample_type`, such as ">i2" or "<f4"')
        return self


class FolderSettings(Settings):
    """A folder where a logger leaves files. The settings are the options of `spanwise import`."""

    path: LocalPath
    structure: Name
    pattern: str = Field(default="*", pattern="^[^/]+$")
    """The names of the files to read, such as `*.dat`."""
    sensor: Name | None = None
    kind: Literal["vibration", "reading"] | None = None
    unit: KnownUnit | None = None
    units: dict[str, KnownUnit] = Field(default_factory=dict)
    names: dict[str, str] = Field(default_factory=dict)

    rate_hz: float | None = Field(default=None, gt=0)
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_zone: Annotated[str, AfterValidator(known_zone)] | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    missing: float | None = None
    time_column: str | None = None
    time_unit: str | None = None
    sensor_column: str | None = None
    columns: str | None = None

    @cached_property
    def options(self) -> "Options":
        from spanwise.signals.files import Options

        fields = dataclasses.fields(Options)
        return Options(
            **self.model_dump(include={field.name for field in fields}, exclude_none=True)
        )

    @model_validator(mode="after")
    def _has_valid_options(self) -> Self:
        try:
            _ = self.options
        except BadInput as error:
            raise ValueError(str(error).removeprefix("--")) from None
        return self


class IngestSettings(Settings):
    broker: Broker = Broker()
    structures: tuple[Name, ...] = ()
    """The structures to store. If it is empty, every structure on the broker is stored."""
    mappings: tuple[Mapping, ...] = ()
    folders: tuple[FolderSettings, ...] = ()
    quota_gb: float | None = Field(default=None, gt=0)
    """The disk quota. The default is half of the room on the disk."""

    def takes(self, structure: str) -> bool:
        return not self.structures or structure in self.structures

    def filters(self) -> list[str]:
        """Return the topics to subscribe to."""
        own = [f"{ROOT}/{structure}/#" for structure in self.structures or ["+"]]
        mapped = [topic for mapping in self.mappings for topic in mapping.filters(self.structures)]
        return list(dict.fromkeys(own + mapped))

    @model_validator(mode="after")
    def _takes_what_it_maps(self) -> Self:
        for mapping in self.mappings:
            if mapping.structure is not None and not self.takes(mapping.structure):
                raise ValueError(f"{mapping.structure} has a mapping, but is not in `structures`")
        for folder in self.folders:
            if not self.takes(folder.structure):
                raise ValueError(f"{folder.structure} has a folder, but is not in `structures`")
            holding = [f for f in self.folders if folder.path.is_relative_to(f.path)]
            if sum(other.pattern in ("*", folder.pattern) for other in holding) > 1:
                raise ValueError(f"two folders would take the same files in {folder.path}")
        for index, later in enumerate(self.mappings):
            if any(earlier.covers(later) for earlier in self.mappings[:index]):
                raise ValueError(
                    f"the mapping of {later.topic} would have no effect: "
                    "an earlier one takes all its messages"
                )
        return self
