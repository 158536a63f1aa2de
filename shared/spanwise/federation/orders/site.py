"""Site settings: the only parts of a gateway's config that can be changed while it runs.

This is an allow-list. Nothing here can name a plug-in, a path, an address, a secret, a privacy
limit or `[office]`, so a stolen cloud token can neither run code at a site nor widen what it
shares. A new section is one field here, and one line in the gateway's `Configured`.
"""

import json
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from spanwise.analysis.settings import StructureAnalysis
from spanwise.federation.orders.bodies import Note
from spanwise.federation.report_types import Body, Time
from spanwise.monitoring.settings import Limit, RoleRule
from spanwise.settings import Name, Settings, Text
from spanwise.signals import wire
from spanwise.signals.frames import Region

MOST_BYTES = 48_000
"""Of all sections as JSON, so that they fit in one report."""
SITE = "site"
"""The subject of an order for a gateway as a whole, and the key of its report of settings."""

MAPPING_KEYS = frozenset({
    "topic", "preset", "format", "structure", "sensor", "sensor_at", "f_port", "header",
    "header_length_field", "metadata_topic", "records_at", "channels_at", "channels", "image_at",
    "clock", "time_at", "time_unit", "time_zone", "nanoseconds_at", "time_marks", "rate_hz",
    "rate_at", "unit", "units", "unit_at", "scale", "offset", "encoding", "sample_type",
})  # fmt: skip


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("must be a name such as Europe/Berlin or Etc/GMT-8") from None
    return name


def check_mapping(mapping: dict[str, Any]) -> dict[str, Any]:
    """Refuse a mapping that only the config file may hold. The gateway checks its meaning."""
    if others := sorted(mapping.keys() - MAPPING_KEYS):
        raise ValueError(f"`{others[0][:50]}` is not something that site settings may name")
    if None in mapping.values():
        raise ValueError("leave out a key that has no value")
    first = str(mapping.get("topic", "")).partition("/")[0]
    if not first or first[0] in "$+#{" or first == wire.ROOT:
        # Such a topic could draw in the broker's own figures, or another structure's data.
        raise ValueError(f"`topic` must start with a plain level, and not with {wire.ROOT} or $")
    return mapping


class StructureSettings(Settings):
    """How a structure is shown: its title, where it is, and the time zone of its pages."""

    title: Text | None = None
    place: Text | None = None
    latitude: float | None = Field(None, ge=-90, le=90)
    longitude: float | None = Field(None, ge=-180, le=180)
    time_zone: Annotated[Text, AfterValidator(known_zone)] | None = None


class CameraRegion(Settings):
    """The part of a camera's frames that is assessed and trained on."""

    structure: Name
    sensor: Name
    region: Region


class SiteSettings(Settings):
    """A gateway's site settings, by section. In a change, a section that is left out stays."""

    limits: tuple[Limit, ...] = ()
    roles: tuple[RoleRule, ...] = ()
    mappings: tuple[Annotated[dict[str, Any], AfterValidator(check_mapping)], ...] = ()
    cameras: tuple[CameraRegion, ...] = ()
    structures: dict[Name, StructureSettings] = {}
    analysis: dict[Name, StructureAnalysis] = {}

    @model_validator(mode="after")
    def _lists_each_camera_once(self) -> Self:
        if len({(camera.structure, camera.sensor) for camera in self.cameras}) < len(self.cameras):
            raise ValueError("a camera is listed twice")
        return self

    def to_json(self) -> dict[str, Any]:
        """Return every section, with its entries' defaults left out."""
        empty = SiteSettings().model_dump(mode="json")
        return empty | self.model_dump(mode="json", exclude_defaults=True)


def size_bytes(sections: dict[str, Any]) -> int:
    return len(json.dumps(sections, ensure_ascii=False).encode())


class SiteChange(Settings):
    """New contents for some sections. With `base`, it is refused unless that version is current."""

    settings: SiteSettings
    base: int | None = Field(None, ge=1)
    note: Note = ""


class SiteRollback(Settings):
    version: int = Field(ge=1)
    note: Note = ""


class LimitPreview(Settings):
    """Limits to try on the stored history."""

    limits: tuple[Limit, ...] = Field(min_length=1, max_length=20)


class VersionSummary(Body):
    """Who made one version of the site settings, when, and which sections it changed."""

    version: int
    at: Time
    by: str
    changed: list[str]


class SiteReport(Body):
    """A gateway's current site settings and latest versions. It is sent only with `orders`."""

    KIND = "site"
    version: int
    settings: dict[str, Any]
    versions: list[VersionSummary] = []


class PlaceReport(Body):
    """A structure's title, place and time zone, keyed by its name."""

    KIND = "place"
    title: Text | None = None
    place: Text | None = None
    latitude: float | None = None
    longitude: float | None = None
    time_zone: Annotated[Text, AfterValidator(known_zone)] | None = None
