"""The pages of the fleet, its structures, trends, incidents and nodes."""

from collections import Counter
from typing import Literal

from fastapi import APIRouter, Request, Response

from spanwise.errors import NotFound
from spanwise.federation import task_store
from spanwise.federation.aggregator import quarantine
from spanwise.node.access import accounts
from spanwise.node.pages.logins import Visitor
from spanwise.node.pages.page_set import PAGE_ROWS, Offset, PageSet
from spanwise.notifications import routes as notification_routes
from spanwise.notifications.service import Notifications
from spanwise.settings import Text
from spanwise_cloud import reported, silence
from spanwise_cloud.cloud import Cloud
from spanwise_cloud.pages import history, versions

_MENU = {
    "/": "Fleet",
    "/trends": "Trends",
    "/incidents": "Incidents",
    "/tasks": "Versions",
    "/nodes": "Nodes",
    "/notifications": "Notifications",
}
_NEWEST = 5


def router(cloud: Cloud, notifications: Notifications) -> APIRouter:
    database = cloud.database
    site = PageSet(cloud.name, database, "spanwise_cloud.pages", _MENU)
    routes = site.routes
    versions.add_pages(site, cloud)
    notification_routes.add_pages(site, notifications)
    silence.add_pages(site, database, cloud.clock)

    @routes.get("/")
    def fleet(request: Request, who: Visitor) -> Response:
        with database.read() as db:
            sees = accounts.visible_to(db, who)
            structures = reported.structures(db, cloud.clock(), sees)
            current = reported.incidents(db, sees, current=True)
        return site.page(
            request,
            "fleet.html",
            structures=structures,
            tones=Counter(each.tone for each in structures),
            waiting=[each for each in current if each.status != "closed"],
            nodes={node.name: node for node in reported.nodes(cloud, sees) if not node.revoked},
            newest=_NEWEST,
        )

    @routes.get("/structures/{name:path}")
    def structure(request: Request, who: Visitor, name: Text) -> Response:
        now, every_node = cloud.clock(), reported.nodes(cloud, reported.everything)
        in_contact = {node.name for node in every_node if not node.silent}
        with database.read() as db:
            sees = accounts.visible_to(db, who)
            views = reported.structures(db, now, sees, name)
            if not views:
                raise NotFound(f"no gateway has reported a structure {name!r}")
            return site.page(
                request,
                "structure.html",
                views=views,
                in_contact=in_contact,
                measured=reported.measured(db, now, name),
                grades=history.grades(db, sees, "year", now, name),
                incidents=reported.incidents(db, sees, structure=name)[:PAGE_ROWS],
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
                incidents=history.incidents(reported.incidents(db, sees), period, now),
                accuracy=history.accuracy(db, period, now),
            )

    @routes.get("/incidents")
    def incidents(
        request: Request,
        who: Visitor,
        show: Literal["current", "all"] = "current",
        offset: Offset = 0,
    ) -> Response:
        with database.read() as db:
            sees = accounts.visible_to(db, who)
            found = reported.incidents(db, sees, current=show == "current" or None)
        rows = found[offset : offset + PAGE_ROWS + 1]
        return site.page(request, "incidents.html", rows=rows, show=show, offset=offset)

    @routes.get("/incidents/{key:path}")
    def incident(request: Request, who: Visitor, key: Text) -> Response:
        with database.read() as db:
            found = reported.incidents(db, accounts.visible_to(db, who), key)
        if not found:
            raise NotFound(f"no gateway has reported an incident {key!r}")
        return site.page(request, "incident.html", incident=found[0])

    @routes.get("/nodes")
    def nodes(request: Request, who: Visitor) -> Response:
        with database.read() as db:
            sees = accounts.visible_to(db, who)
            budgets = {state.name: state.task.privacy.epsilon for state in task_store.every(db)}
            flagged = [each for each in quarantine.all_suspects(db) if sees(each["site"])]
            held = quarantine.orders(db, cloud.name)
        return site.page(
            request,
            "nodes.html",
            nodes=reported.nodes(cloud, sees),
            budgets=budgets,
            suspects=flagged,
            quarantined=held,
        )

    return routes
