"""A gateway's structures as the shared pages see them, read from its archive and its monitor."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from spanwise.errors import NotFound
from spanwise.federation.event_report import EventReport
from spanwise.federation.orders.site import (
    LimitPreview,
    PlaceReport,
    SiteChange,
    SiteReport,
    SiteRollback,
)
from spanwise.federation.report_types import StructureReport
from spanwise.monitoring.channels import MODES, member_group
from spanwise.monitoring.settings import Limit
from spanwise.node.access.accounts import Account
from spanwise.structure_pages.channel_chart import Band, History
from spanwise.structure_pages.source import RETIRED, Channel, Source, Trial, Values
from spanwise_edge.analysis import modes
from spanwise_edge.analysis.events.store import ChannelPeaks
from spanwise_edge.analysis.service import Analyses
from spanwise_edge.archive import series
from spanwise_edge.incidents.incident import Incident
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.monitoring.bands import Bands
from spanwise_edge.monitoring.routes import tracked
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.office.preview import preview
from spanwise_edge.office.site_settings import Site
from spanwise_edge.pages import plots

_VERSIONS = 20


@dataclass(frozen=True)
class Gateway:
    """The running parts of a gateway that its pages read."""

    monitor: MonitoringService
    ingest: Ingest
    site: Site
    analyses: Analyses

    def find(self, who: Account, name: str, gateway: str | None = None) -> list[Source]:
        if name in self.monitor.structures() or self.monitor.archive.sensors(name, removed=True):
            return [LocalSource(self, who, name)]
        raise NotFound(f"no data of a structure {name[:200]!r} is stored")

    def every(self, who: Account) -> list[Source]:
        return [LocalSource(self, who, name) for name in self.monitor.structures()]

    def place(self, structure: str) -> PlaceReport:
        given = self.site.configured.structures.get(structure)
        return PlaceReport(**dict(given or {}))

    def place_of(self, incident: Incident) -> PlaceReport:
        return self.place(incident.structure)

    @property
    def problem(self) -> str | None:
        """Why no sensor's data can arrive, if none can."""
        return None if self.ingest.ready else self.ingest.problem or "it is not connected yet"


class LocalEvent(EventReport):
    """An event with each channel's peaks, which stay at the gateway."""

    channels: list[ChannelPeaks] = []


class LocalSource(Source):
    def __init__(self, parts: Gateway, who: Account, name: str) -> None:
        self._parts, self._who = parts, who
        self._monitor, self._archive = parts.monitor, parts.monitor.archive
        self.name, self.gateway, self.place = name, None, parts.place(name)
        self._is_live = name in self._monitor.structures()
        retired = {"structure": name, "state": "retired", "reasons": [{"text": RETIRED}]}
        status = self._monitor.status(name) if self._is_live else retired
        self.status = StructureReport.model_validate(status)

    def channels(self) -> list[Channel]:
        """Return the monitored channels, then those that have only a history."""
        live = self._monitor.channels(self.name) if self._is_live else []
        found = {each.name: Channel(**each.to_json()) for each in live}
        for name in series.channels(self._archive, self.name):
            found.setdefault(name, Channel(name, "history only"))
        return list(found.values())

    def modes(self) -> dict[str, float]:
        return self._monitor.summary(self.name)["modes_hz"] if self._is_live else {}

    def history(self, channel: str, start: float, end: float, most: int) -> History:
        try:
            return series.read(self._archive, self.name, channel, start, end, most)
        except NotFound:
            for group in self._modal_groups():
                for mode in tracked(self._monitor, self.name, group, start, end, most):
                    if mode["name"] == channel:
                        return Values(mode["unit"], np.array(mode["t"]), np.array(mode["value"]))
            raise

    def _modal_groups(self) -> list[str]:
        if not self._is_live:
            return []
        members = (each for each in self._monitor.channels(self.name) if each.role == "member")
        return [MODES, *(member_group(each.name) for each in members)]

    def outlook(self, channel: str, history: History) -> tuple[Band | None, list[str]]:
        return Bands(self._monitor).at(self.name, channel, history.t, history.unit)

    def incidents(self, limit: int | None = None, offset: int = 0) -> Sequence[Incident]:
        return self._monitor.incidents.listed(limit, offset, structure=self.name)

    def events(self, limit: int | None = 100) -> Sequence[EventReport]:
        found = self._parts.analyses.events.listed(self.name, None, limit or sys.maxsize)
        return [LocalEvent.model_validate(each.to_json()) for each in found]

    def site(self) -> SiteReport:
        versions = self._parts.site.versions(_VERSIONS)
        return SiteReport.model_validate(versions[0] | {"versions": versions})

    def change_site(self, change: SiteChange | SiteRollback) -> None:
        if isinstance(change, SiteChange):
            self._parts.site.change(self._who.name, change)
        else:
            self._parts.site.roll_back(self._who.name, change)

    def trial(self, limit: Limit) -> Trial:
        clear_s = self._monitor.settings.clear_s
        return Trial(**preview(self._archive, LimitPreview(limits=(limit,)), clear_s))

    def details(self, part: str, channel: str | None) -> dict[str, Any]:
        if part == "now":
            return self._sensors()
        return self._vibration(channel) if part == "page" else {}

    def _sensors(self) -> dict[str, Any]:
        sensors = self._archive.sensors(self.name)
        cameras = {
            each.sensor: frame
            for each in sensors
            if each.kind == "image"
            for sensor, *frame in self._archive.frame_index(self.name, each.last, each.last + 1)
            if sensor == each.sensor
        }
        return {
            "problem": self._parts.problem,
            "refusals": self._parts.ingest.refusals.listed(self.name),
            "sensors": sensors,
            "sensor_health": self._monitor.summary(self.name)["sensors"] if self._is_live else {},
            "cameras": cameras,
        }

    def _vibration(self, channel: str | None) -> dict[str, Any]:
        if not self._is_live:
            return {"live": None, "frequencies": [], "modes": None}
        identified = None
        with suppress(NotFound):
            identified = modes.latest(self._archive, self.name)
        return {
            "live": plots.live(self._monitor, self.name, channel),
            "frequencies": plots.frequency_plots(self._monitor, self.name),
            "modes": identified,
        }
