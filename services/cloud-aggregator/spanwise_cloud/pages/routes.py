"""The pages of the fleet, its trends and its nodes."""

from collections import Counter, defaultdict
from typing import Literal

from fastapi import Request, Response

from spanwise.federation import task_store
from spanwise.federation.aggregator import quarantine
from spanwise.federation.orders.site import PlaceReport
from spanwise.node.access import accounts
from spanwise.node.pages.language import _
from spanwise.node.pages.logins import Visitor
from spanwise.node.pages.page_set import PAGE_ROWS, Offset, PageSet
from spanwise.notifications import routes as notification_routes
from spanwise.notifications.service import Notifications
from spanwise.structure_pages import routes as structure_routes
from spanwise.structure_pages import settings, sketch
from spanwise_cloud import reported, silence
from spanwise_cloud.cloud import Cloud
from spanwise_cloud.orders import Orders
from spanwise_cloud.pages import history, incidents, versions
from spanwise_cloud.pages.source import Fleet, places
from spanwise_cloud.reported import ReportedStructure

_TEMPLATES = ("spanwise_cloud.pages", "spanwise.structure_pages", "spanwise.owner_reports")
_NEWEST, _CARDS = 3, 12
Shown = Literal["all", "attention", "unknown", "good"]


def _menu() -> dict[str, str]:
    return {
        "/": _("Fleet"),
        "/trends": _("Trends"),
        "/incidents": _("Incidents"),
        "/reports": _("Reports"),
        "/tasks": _("Versions"),
        "/nodes": _("Nodes"),
        "/notifications": _("Notifications"),
    }


def pages(cloud: Cloud, notifications: Notifications, queue: Orders) -> PageSet:
    database, copies = cloud.database, Fleet(queue)
    site = PageSet(cloud.name, database, _TEMPLATES, _menu)
    routes = site.routes
    versions.add_pages(site, cloud)
    notification_routes.add_pages(site, notifications)
    silence.add_pages(site, database, cloud.clock)
    incidents.add_pages(site, copies)
    structure_routes.add_pages(site, copies.find)
    settings.add_pages(site, copies.find)

    @routes.get("/")
    def fleet(
        request: Request, who: Visitor, q: str = "", show: Shown = "all", offset: Offset = 0
    ) -> Response:
        with database.read() as db:
            sees, place_of = accounts.visible_to(db, who), places(db)
            structures = reported.structures(db, cloud.clock(), sees)
            current = reported.incidents(db, sees, current=True)
            nodes = {n.name: n for n in reported.nodes(db, cloud.clock(), sees) if not n.revoked}
        found = [s for s in structures if show in ("all", _group(s)) and _fits(q, s, place_of(s))]
        points = {
            index: (place.latitude, place.longitude)
            for index, place in enumerate(map(place_of, found))
            if place.latitude is not None and place.longitude is not None
        }
        waiting = [each for each in current if each.status != "closed"]
        return site.page(
            request,
            "fleet.html",
            structures=found,
            plan=dict(zip(points, sketch.plan(list(points.values())), strict=True)),
            tones=Counter(each.tone for each in structures),
            waiting=sorted(waiting, key=lambda i: (i.status != "open", i.kind != "structure")),
            nodes=nodes,
            place_of=place_of,
            asked={"q": q or None, "show": show},
            offset=offset,
            newest=_NEWEST,
            cards=_CARDS,
        )

    @routes.get("/trends")
    def long_term(request: Request, who: Visitor, period: history.Period = "year") -> Response:
        now = cloud.clock()
        with database.read() as db:
            sees = accounts.visible_to(db, who)
            return site.page(
                request,
                "trends.html",
                period=period,
                grades=history.grades(db, sees, period, now),
                incidents=history.incidents(db, sees, period, now),
                accuracy=history.accuracy(db, period, now),
            )

    @routes.get("/nodes")
    def nodes(request: Request, who: Visitor, offset: Offset = 0) -> Response:
        watched = defaultdict(list)
        with database.read() as db:
            sees, place_of = accounts.visible_to(db, who), places(db)
            tasks = task_store.every(db)
            flagged = [each for each in quarantine.all_suspects(db) if sees(each["site"])]
            held = quarantine.orders(db, cloud.name)
            for each in reported.structures(db, cloud.clock(), sees):
                watched[each.gateway].append(each)
            found = list(reported.nodes(db, cloud.clock(), sees))
        found.sort(key=lambda node: (node.revoked, node.in_contact, node.name))
        return site.page(
            request,
            "nodes.html",
            nodes=found[offset : offset + PAGE_ROWS + 1],
            offset=offset,
            watched=watched,
            place_of=place_of,
            budgets={state.name: state.task.privacy.epsilon for state in tasks},
            newer=[state.name for state in tasks if state.definition.is_newer_than_0_1],
            suspects=flagged,
            quarantined=held,
        )

    return site


def _group(structure: ReportedStructure) -> str:
    return structure.tone if structure.tone in ("good", "unknown") else "attention"


def _fits(search: str, structure: ReportedStructure, place: PlaceReport) -> bool:
    """Return whether each word of a search is in a structure's name, title, place or gateway."""
    names = (structure.structure, structure.gateway, place.title, place.place)
    text = " ".join(filter(None, names)).casefold()
    return all(word in text for word in search.casefold().split())
