"""Gathers what a report says of one structure over one period."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from spanwise.durations import DAY_S, HOUR_S
from spanwise.errors import BadInput, Conflict, NotFound
from spanwise.federation.orders.site import PlaceReport, SiteReport, SiteSettings
from spanwise.federation.report_types import Body, Time
from spanwise.monitoring.channels import JUDGED_ROLES
from spanwise.monitoring.settings import Limit
from spanwise.node.pages.charts import Chart
from spanwise.node.pages.language import _
from spanwise.owner_reports import figures
from spanwise.settings import parse
from spanwise.structure_pages.channel_chart import (
    Band,
    History,
    channel_chart,
    limits_on,
)
from spanwise.structure_pages.drawing import began, episodes, event_marks, incident_marks
from spanwise.structure_pages.source import Channel, Values

T = TypeVar("T")
_ROLE_ORDER = ("gauge", "member", "vibration", "mode", "temperature", "load")


class Subject(Protocol):
    """A structure, as far as a report reads it. A page's `Source` is one."""

    name: str
    gateway: str | None
    place: PlaceReport
    status: Any

    def channels(self) -> list[Channel]: ...
    def modes(self) -> dict[str, float]: ...
    def history(self, channel: str, start: float, end: float, most: int) -> History: ...
    def outlook(self, channel: str, history: History) -> tuple[Band | None, list[str]]: ...
    def incidents(self) -> Sequence[Any]: ...
    def events(self, limit: int | None) -> Sequence[Any]: ...
    def site(self) -> SiteReport: ...


class Learned(Body):
    """When a structure's baselines ended, as its status says. `to` is the end of the last."""

    to: Time | None = None
    later: list[str] = []
    """The gauges, or the modes, whose baseline ended well after `others_to`."""
    others_to: Time | None = None
    imported_to: Time | None = None


@dataclass(eq=False)
class ChannelRow:
    """One channel over the period. `history` is None if it has no value there."""

    channel: Channel
    history: History | None = None
    gaps: list[tuple[float, float]] = field(default_factory=list)
    availability: float | None = None
    """The share of the period outside its gaps, or None if its history cannot be read here."""
    rare_s: float | None = None
    """Its usual spacing, if that is so long that it leaves gaps. `gaps` has only longer ones."""
    trend: figures.Trend | None = None
    limits: list[tuple[Limit, float | None]] = field(default_factory=list)
    """Each of its limits, with the margin that was left."""


class Section:
    """All that a report says of one structure between two times."""

    def __init__(self, subject: Subject, start: float, end: float) -> None:
        self.subject, self.start, self.end = subject, start, end
        self.title = subject.place.title or subject.name
        self.withheld: dict[str, list[str]] = {}
        """What cannot be read here, under each reason."""
        self.incidents = sorted(filter(self._concerns, subject.incidents()), key=lambda i: i.opened)
        self.settings = self._read(_("limits"), self._site_settings)
        self.events = [e for e in subject.events(None) if e.start <= end and e.end >= start]
        named = {each.name: each for each in subject.channels()}
        tracked = {
            name: Channel(name, "mode", "Hz", hz, judged=True)
            for name, hz in subject.modes().items()
            if name not in named or named[name].role != "mode"
        }
        self._latest_only = set(tracked) if subject.gateway else set()
        ranked = sorted((named | tracked).values(), key=_rank)
        self.cameras = [each for each in ranked if each.role == "camera"]
        rows = [self._row(each) for each in ranked if each.role != "camera"]
        thermometers = (row.history for row in rows if row.channel.role == "temperature")
        temperature = next(filter(None, thermometers), None)
        for row in rows:
            if row.history and row.channel.role != "vibration":
                is_explained = row.channel.role in JUDGED_ROLES
                row.trend = figures.trend(row.history, temperature if is_explained else None)
        analysis = self.settings and self.settings.analysis.get(subject.name)
        details = analysis.fatigue if analysis else {}
        self.rows = rows
        self.fatigue = [row for row in rows if row.channel.name in details]
        self.modes = [row for row in rows if row.channel.role == "mode"]
        self.channels = [
            row for row in rows if row.channel.role != "mode" and row.channel.name not in details
        ]

    @property
    def availability(self) -> float | None:
        """The availability of the least available channel, of those that must be judged."""
        measured = [row for row in self.channels if row.channel.role in JUDGED_ROLES] or self.modes
        shares = [row.availability for row in measured if row.availability is not None]
        return min(shares) if shares and len(shares) == len(measured) else None

    @property
    def is_shared(self) -> bool:
        """Whether its histories, and so its events, can be read here."""
        return all(row.availability is not None for row in self.channels)

    @property
    def unjudged(self) -> list[Channel]:
        """The channels that should be judged and are not, and those that nothing checks."""
        return [each for each in self.cameras if not each.judged] + [
            row.channel
            for row in self.rows
            if (row.channel.role in JUDGED_ROLES and not row.channel.judged)
            or (row.channel.role == "other" and not row.limits and row in self.channels)
        ]

    @property
    def baseline(self) -> Learned:
        return Learned.read(self.subject.status.baseline) or Learned()

    def charts(self) -> Iterator[Chart]:
        extreme = list(event_marks(each for each in self.events if each.extreme))
        for row in self.rows:
            if row.history and row not in self.fatigue:
                name, limits = row.channel.name, [limit for limit, _ in row.limits]
                band = self.subject.outlook(name, row.history)[0]
                unlinked = (replace(each, href="") for each in incident_marks(self.incidents, name))
                span, marks = (self.start, self.end), [*extreme, *unlinked]
                if chart := channel_chart(name, row.history, *span, limits, band, marks):
                    yield chart

    def _concerns(self, incident: Any) -> bool:
        """An incident counts if it began in time, and its cause or its verdict was not yet over."""
        is_current = incident.active or incident.status != "closed"
        ended = max(episodes(incident)[-1][1], incident.opened)
        return began(incident) <= self.end and (is_current or ended >= self.start)

    def _site_settings(self) -> SiteSettings:
        shared = self.subject.site().settings
        sections = {key: shared[key] for key in ("limits", "analysis") if key in shared}
        return parse(SiteSettings, sections, "site settings")

    def _read(self, what: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except (Conflict, BadInput) as error:
            self.withheld.setdefault(str(error), []).append(what)
            return None

    def _row(self, channel: Channel) -> ChannelRow:
        span, row = (self.start, self.end), ChannelRow(channel)
        read = partial(self.subject.history, channel.name, *span, figures.steps(*span))
        try:
            history = self._read(channel.name, read)
        except NotFound:
            if channel.name in self._latest_only:
                return row
            history = Values(channel.unit, np.empty(0), np.empty(0))
        if history is not None:
            row.history = history if len(history.t) else None
            self._add_gaps(row, history)
        unit = history.unit if history else channel.unit
        limits = self.settings.limits if self.settings else ()
        row.limits = [
            (limit, figures.margin(row.history, limit) if row.history else None)
            for limit in limits_on(limits, self.subject.name, channel.name, unit)
        ]
        return row

    def _add_gaps(self, row: ChannelRow, history: History) -> None:
        """A reading stands for a day at most. Vibration stands for an hour, unless it is flat."""
        t, longest_s, length_s = history.t, DAY_S, self.end - self.start
        if row.channel.role in ("vibration", "member"):
            longest_s = HOUR_S
            if length_s >= HOUR_S:  # a shorter period's steps may be single samples
                t = t[history.max > history.min]
        t = t[np.unique(t // (length_s / figures.steps(0, length_s)), return_index=True)[1]]
        row.gaps = figures.gaps(t, self.start, self.end, longest_s)
        row.availability = 1 - sum(b - a for a, b in row.gaps) / length_s
        if row.gaps and figures.is_rare(t, longest_s):
            row.rare_s = figures.spacing_s(t)
            row.gaps = [(a, b) for a, b in row.gaps if b - a > 2 * row.rare_s]


def _rank(channel: Channel) -> tuple[int, str]:
    return (*_ROLE_ORDER, channel.role).index(channel.role), channel.name
