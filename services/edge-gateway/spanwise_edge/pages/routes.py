"""A gateway's pages: its list of structures, and the live signal of each."""

from collections.abc import Callable
from typing import Any

from fastapi import Request, Response

from spanwise.federation.uplink.link import Link
from spanwise.node.pages import formatting
from spanwise.node.pages.language import _
from spanwise.node.pages.logins import Visitor
from spanwise.node.pages.page_set import PAGE_ROWS, PageSet
from spanwise.notifications import routes as notification_routes
from spanwise.structure_pages import routes as structure_routes
from spanwise.structure_pages import settings
from spanwise_edge.cameras.service import Cameras
from spanwise_edge.pages import frames, incidents, plots
from spanwise_edge.pages.source import Gateway

_TEMPLATES = ("spanwise_edge.pages", "spanwise.structure_pages", "spanwise.owner_reports")


def _menu() -> dict[str, str]:
    return {
        "/": _("Structures"),
        "/incidents": _("Incidents"),
        "/reports": _("Reports"),
        "/frames": _("Frames to label"),
        "/notifications": _("Notifications"),
    }


def pages(
    gateway: Gateway, cameras: Cameras, link: Link | None, status: Callable[[], dict[str, Any]]
) -> PageSet:
    monitor = gateway.monitor
    site = PageSet(monitor.incidents.gateway, monitor.archive.database, _TEMPLATES, _menu)
    structure_routes.add_pages(site, gateway.find)
    settings.add_pages(site, gateway.find)
    incidents.add_pages(site, gateway)
    notification_routes.add_pages(site, monitor.incidents.notifications)
    frames.add_pages(site, gateway, cameras)

    @site.routes.get("/")
    def structures(request: Request, who: Visitor) -> Response:
        return site.page(
            request,
            "structures.html",
            structures=sorted(map(monitor.status, monitor.structures()), key=_worst_first),
            incidents=monitor.incidents.listed(PAGE_ROWS + 1, current=True),
            link=link.describe() if link else None,
            problem=gateway.problem,
            tasks=status()["tasks"],
            refusals=gateway.ingest.refusals.listed(),
            place=gateway.place,
            place_of=gateway.place_of,
        )

    @site.routes.get("/signal/{name}")
    def signal(request: Request, who: Visitor, name: str, channel: str | None = None) -> Response:
        with formatting.in_zone(gateway.place(name).time_zone):
            return site.page(request, "signal.html", live=plots.live(monitor, name, channel))

    return site


def _worst_first(status: dict[str, Any]) -> int:
    return formatting.TONES.index(
        formatting.tone(status["state"], status["rank"], status["levels"])
    )
