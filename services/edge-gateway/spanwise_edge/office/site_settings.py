"""A gateway's site settings: each version of them, and how they lie over its config file.

The latest change to a section wins. At each start, a section of the file that differs from what it
was at the last start replaces that section, as a new version. Its other sections change nothing.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from spanwise.analysis.settings import StructureAnalysis
from spanwise.errors import BadInput, Conflict, NotFound, TooLarge
from spanwise.federation import reports
from spanwise.federation.orders import site
from spanwise.federation.orders.site import (
    SITE,
    PlaceReport,
    SiteChange,
    SiteReport,
    SiteRollback,
    SiteSettings,
    StructureSettings,
    VersionSummary,
)
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.access import audit
from spanwise.node.store import state
from spanwise.node.store.database import Clock, Connection, Database
from spanwise.settings import parse
from spanwise.signals.frames import WHOLE
from spanwise_edge.cameras.settings import CameraSettings
from spanwise_edge.ingest.presets import PRESETS
from spanwise_edge.ingest.settings import IngestSettings, Mapping

FILE = "config file"
"""The author of the versions that come from the file."""
_CURRENT, _LAST_FILE = "site/version", "site/file"
_REPORTED_VERSIONS = 20

Version = dict[str, Any]
"""One version: `version`, `at`, `by`, `note`, the sections `changed`, and all its `settings`."""


@dataclass(frozen=True)
class Configured:
    """The parts of a gateway's config that site settings reach."""

    monitoring: MonitorSettings
    ingest: IngestSettings
    cameras: tuple[CameraSettings, ...]
    structures: dict[str, StructureSettings]
    analysis: dict[str, StructureAnalysis] = field(default_factory=dict)

    def sections(self) -> dict[str, Any]:
        """Return what site settings can change of it, as JSON."""
        sections = {
            "limits": self.monitoring.limits,
            "roles": self.monitoring.roles,
            "mappings": list(filter(None, map(_editable, self.ingest.mappings))),
            "cameras": [
                camera.model_dump(include={"structure", "sensor", "region"})
                for camera in self.cameras
                if camera.region != WHOLE
            ],
            "structures": self.structures,
            "analysis": self.analysis,
        }
        return parse(SiteSettings, sections, FILE).to_json()

    def under(self, sections: dict[str, Any]) -> "Configured":
        """Return the config with these site settings in place of its own, or raise BadInput."""
        given = parse(SiteSettings, sections, "site settings")
        for structure in (
            *given.structures,
            *given.analysis,
            *(camera.structure for camera in given.cameras),
        ):
            if not self.ingest.takes(structure):
                raise BadInput(f"site settings: {structure} is not in `[ingest] structures`")
        mappings: list[Any] = list(given.mappings)
        for place, mapping in enumerate(self.ingest.mappings):
            if not _editable(mapping):
                mappings.insert(place, mapping)
        monitoring = _fields(self.monitoring) | {"limits": given.limits, "roles": given.roles}
        cameras: dict[tuple[str, str], dict[str, Any]] = {
            (c.structure, c.sensor): _fields(c) | {"region": WHOLE} for c in self.cameras
        }
        for camera in given.cameras:
            cameras.setdefault((camera.structure, camera.sensor), {}).update(camera)
        return Configured(
            parse(MonitorSettings, monitoring, "site settings"),
            parse(IngestSettings, _fields(self.ingest) | {"mappings": mappings}, "site settings"),
            tuple(CameraSettings(**camera) for camera in cameras.values()),
            given.structures,
            given.analysis,
        )


def _fields(settings: MonitorSettings | IngestSettings | CameraSettings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in type(settings).model_fields}


def _editable(mapping: Mapping) -> dict[str, Any] | None:
    """Return a mapping as a person would write it, or None if only the file may hold it."""
    given = mapping.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    preset = PRESETS.get(mapping.preset or "", {})
    for written in ({key: value for key, value in given.items() if key not in preset}, given):
        with suppress(ValueError):
            if Mapping.model_validate(site.check_mapping(written)) == mapping:
                return written
    return None


class Site:
    """The site settings of a gateway. `applied` is told of each change once it is stored.

    They are reported to the cloud only if `shared`. Structures' titles and places always are.
    """

    def __init__(self, database: Database, file: Configured, shared: bool, clock: Clock) -> None:
        self.applied: Callable[[Configured], None] = lambda configured: None
        self._database = database
        self._file = file
        self._shared = shared
        self._clock = clock
        self._changing = threading.Lock()
        with database.write() as db:
            stated, before = file.sections(), state.get(db, _LAST_FILE, {})
            edited = {name: value for name, value in stated.items() if value != before.get(name)}
            try:
                self.configured = self._store(db, edited, FILE, "")
            except BadInput as error:
                raise BadInput(
                    f"the stored {error}. They no longer fit the config file: undo its change, "
                    "or change that section in the file too, which then wins"
                ) from None
            state.put(db, _LAST_FILE, stated)

    def current(self) -> Version:
        with self._database.read() as db:
            return _version(db, state.get(db, _CURRENT))

    def version(self, number: int) -> Version:
        with self._database.read() as db:
            return _version(db, number)

    def versions(self, most: int = 100) -> list[Version]:
        """Return the latest versions, newest first."""
        with self._database.read() as db:
            return _latest(db, most)

    def change(self, by: str, change: SiteChange) -> Version:
        """Check new sections, store them as a version, and apply them to the running gateway."""
        given = change.settings
        sections = {name: given.to_json()[name] for name in given.model_fields_set}
        with self._changing:
            with self._database.write() as db:
                if change.base not in (None, current := state.get(db, _CURRENT)):
                    raise Conflict(
                        f"the site settings are at version {current}, not {change.base}: "
                        "read them again, and make the change there"
                    )
                configured = self._store(db, sections, by, change.note)
            self.configured = configured
            self.applied(configured)
            return self.current()

    def roll_back(self, by: str, asked: SiteRollback) -> Version:
        """Make an earlier version's settings the next version."""
        old = parse(SiteSettings, self.version(asked.version)["settings"], "that version")
        note = asked.note or f"back to version {asked.version}"
        return self.change(by, SiteChange(settings=old, note=note))

    def _store(self, db: Connection, sections: dict[str, Any], by: str, note: str) -> Configured:
        number = state.get(db, _CURRENT, 0)
        before = _version(db, number)["settings"] if number else {}
        settings = before | sections
        configured = self._file.under(settings)
        is_too_large = site.size_bytes(settings) > site.MOST_BYTES
        if is_too_large and by != FILE:
            raise TooLarge(f"site settings may take {site.MOST_BYTES:,} bytes as JSON")
        if changed := sorted(name for name in settings if settings[name] != before.get(name)):
            number += 1
            made = {"version": number, "at": self._clock(), "by": by, "note": note}
            state.put(db, f"{_CURRENT}/{number}", made | {"changed": changed, "settings": settings})
            state.put(db, _CURRENT, number)
            if before:
                audit.record(db, by, "change site settings", f"version {number}", changed=changed)
        if "structures" in changed:
            for name in {*before.get("structures", ()), *settings["structures"]}:
                reports.send(db, name, PlaceReport(**settings["structures"].get(name, {})))
        if self._shared and not is_too_large:
            versions = [VersionSummary(**each) for each in _latest(db, _REPORTED_VERSIONS)]
            reports.send(db, SITE, SiteReport(version=number, settings=settings, versions=versions))
        elif reports.body_of(db, SiteReport.KIND, "", SITE):
            reports.post(db, SiteReport.KIND, SITE, {})  # so that the cloud's copy goes
        return configured


def _version(db: Connection, number: int) -> Version:
    if (found := state.get(db, f"{_CURRENT}/{number}")) is None:
        raise NotFound(f"the site settings have no version {number}")
    return found


def _latest(db: Connection, most: int) -> list[Version]:
    return [_version(db, number) for number in range(state.get(db, _CURRENT), 0, -1)[:most]]
