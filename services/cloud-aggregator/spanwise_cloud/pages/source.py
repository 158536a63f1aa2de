"""The fleet's structures as the shared pages see them, read from what gateways have reported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from spanwise.errors import Conflict, NotFound
from spanwise.federation import office, reports
from spanwise.federation.event_report import EventReport
from spanwise.federation.orders.messages import REJECTIONS, Rejections
from spanwise.federation.orders.site import (
    SITE,
    LimitPreview,
    PlaceReport,
    SiteChange,
    SiteReport,
    SiteRollback,
)
from spanwise.federation.report_types import StructureReport, SummaryReport
from spanwise.monitoring.settings import Limit
from spanwise.node.access import accounts
from spanwise.node.access.accounts import Account
from spanwise.node.store.database import Connection
from spanwise.node.store.schema import reports as stored
from spanwise.structure_pages.channel_chart import Band, History
from spanwise.structure_pages.source import RETIRED, Channel, Source, Trial
from spanwise_cloud import orders, reported, site_settings
from spanwise_cloud.orders import Orders
from spanwise_cloud.pages import history
from spanwise_cloud.reported import ReportedIncident, ReportedStructure
from spanwise_cloud.trends import series

_ORDERS = 10


def places(db: Connection) -> Callable[[Any], PlaceReport]:
    """Return a function that gives the place of a reported structure, or of an incident's."""
    known, unknown = site_settings.places(db), PlaceReport()
    return lambda each: known.get((each.gateway, each.structure), unknown)


def rejected(db: Connection, who: Account, gateway: str, structure: str) -> dict[str, Any]:
    """Return a gateway's last answer on a structure's rejected data, and when it came."""
    own = {"gateway": gateway, "subject": structure, "action": REJECTIONS, "status": "done"}
    for order in orders.listed(db, who, 1, 0, **own):
        if found := Rejections.read(order["result"]):
            return {"refusals": found.refusals, "refusals_at": order["settled"]}
    return {"refusals": [], "refusals_at": None}


@dataclass(frozen=True)
class Fleet:
    """The cloud's copies, and its way to give orders."""

    queue: Orders

    def every(self, who: Account) -> list[Source]:
        with self.queue.database.read() as db:
            found = reported.structures(db, self.queue.clock(), accounts.visible_to(db, who))
            place_of = places(db)
        return [CopiedSource(self.queue, who, each, place_of(each)) for each in found]

    def find(self, who: Account, name: str, gateway: str | None = None) -> list[Source]:
        """Return the structures of a name, or if there are none, those that were retired."""
        with self.queue.database.read() as db:
            visible = accounts.visible_to(db, who)

            def sees(origin: str) -> bool:
                return visible(origin) and gateway in (None, origin)

            found = reported.structures(db, self.queue.clock(), sees, name) or [
                ReportedStructure.model_validate(
                    {"structure": name, "gateway": each.origin, "received": each.received}
                    | {"state": "retired", "reasons": [{"text": RETIRED}]}
                )
                for each in reports.latest(db, StructureReport.KIND, name)
                if sees(each.origin)
            ]
            known = site_settings.places(db, name)
        if not found:
            raise NotFound(f"no gateway has reported a structure {name!r}")
        return [
            CopiedSource(self.queue, who, each, known.get((each.gateway, name), PlaceReport()))
            for each in found
        ]


class CopiedSource(Source):
    gateway: str

    def __init__(
        self, queue: Orders, who: Account, status: ReportedStructure, place: PlaceReport
    ) -> None:
        self._queue, self._who, self._read = queue, who, queue.database.read
        self.name, self.gateway = status.structure, status.gateway
        self.status, self.place = status, place

    def channels(self) -> list[Channel]:
        """Return the reported channels, then those that have only a history."""
        with self._read() as db:
            rows = series.channels(db, self.gateway, self.name, self._queue.clock())
            stored = series.names(db, self.gateway, self.name)
        found = {row["name"]: Channel(unit=row.pop("unit") or "", **row) for row in rows}
        for name in stored:
            found.setdefault(name, Channel(name, "history only"))
        return list(found.values())

    def modes(self) -> dict[str, float]:
        with self._read() as db:
            summary = SummaryReport.read(
                reports.body_of(db, SummaryReport.KIND, self.gateway, self.name)
            )
        return summary.modes_hz if summary else {}

    def history(self, channel: str, start: float, end: float, most: int) -> History:
        with self._read() as db:
            return series.read(db, self.gateway, self.name, channel, start, end, most)

    def outlook(self, channel: str, history: History) -> tuple[Band | None, list[str]]:
        if not any(each.name == channel and each.role == "gauge" for each in self.status.channels):
            return None, []
        with self._read() as db:
            found = series.band(db, self.gateway, self.name, channel, history.t)
        return Band(found.t, found.min, found.max), []

    def incidents(self, limit: int | None = None, offset: int = 0) -> Sequence[ReportedIncident]:
        return self._incidents[offset:][:limit]

    def events(self, limit: int | None = 100) -> Sequence[EventReport]:
        return self._events[:limit]

    @cached_property
    def _incidents(self) -> list[ReportedIncident]:
        own = {"gateway": self.gateway, "structure": self.name}
        with self._read() as db:
            return reported.incidents(db, reported.everything, None, **own)

    @cached_property
    def _events(self) -> list[EventReport]:
        query = sa.select(stored.c.body).filter_by(kind=EventReport.KIND, origin=self.gateway)
        with self._read() as db:
            parsed = list(map(EventReport.read, db.scalars(query)))
        found = [event for event in parsed if event and event.structure == self.name]
        return sorted(found, key=lambda event: -event.start)

    def site(self) -> SiteReport:
        with self._read() as db:
            return site_settings.reported(db, self.gateway)

    def change_site(self, change: SiteChange | SiteRollback) -> None:
        action = "change settings" if isinstance(change, SiteChange) else "roll back settings"
        self._queue.place(self._who, self.gateway, action, SITE, change)

    def ask_for_trial(self, limit: Limit) -> None:
        asked = LimitPreview(limits=(limit,))
        self._queue.place(self._who, self.gateway, "preview limits", SITE, asked)

    def trial(self, limit: Limit) -> Trial | None:
        asked = LimitPreview(limits=(limit,)).model_dump(mode="json", exclude_unset=True)
        for order in self._orders(SITE):
            if order["body"] == asked:
                if order["status"] in ("refused", "expired"):
                    raise Conflict(order["detail"])
                return Trial.read(order["result"])
        return None

    def details(self, part: str, channel: str | None) -> dict[str, Any]:
        if part == "settings":
            return {"orders": self._orders(SITE)}
        now = self._queue.clock()
        with self._read() as db:
            if part == "page":
                return {"grades": history.grades(db, self.gateway.__eq__, "year", now, self.name)}
            summary = reported.measured(db, now, self.name).get((self.gateway, self.name))
            off = {name: office.why_off(db, self.gateway, name) for name in office.SWITCHES}
            refused = rejected(db, self._who, self.gateway, self.name)
        return {"summary": summary, "off": off, "orders": self._orders(self.name)} | refused

    def _orders(self, subject: str) -> list[orders.Json]:
        with self._read() as db:
            return orders.listed(db, self._who, _ORDERS, gateway=self.gateway, subject=subject)
