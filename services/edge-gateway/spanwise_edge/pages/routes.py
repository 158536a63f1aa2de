"""The pages of a gateway's structures."""

from typing import Any

from fastapi import APIRouter, Request, Response

from spanwise.errors import NotFound
from spanwise.federation.uplink.link import Link
from spanwise.node.pages import formatting
from spanwise.node.pages.logins import Visitor
from spanwise.node.pages.page_set import PAGE_ROWS, PageSet
from spanwise.notifications import routes as notification_routes
from spanwise_edge.cameras.service import Cameras
from spanwise_edge.ingest import Ingest
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.pages import frames, incidents, plots

_MENU = {
    "/": "Structures",
    "/incidents": "Incidents",
    "/frames": "Frames to label",
    "/notifications": "Notifications",
}


def router(
    monitor: MonitoringService, cameras: Cameras, ingest: Ingest, link: Link | None
) -> APIRouter:
    archive, book = monitor.archive, monitor.incidents
    site = PageSet(book.gateway, archive.database, "spanwise_edge.pages", _MENU)
    routes = site.routes
    incidents.add_pages(site, book, archive)
    notification_routes.add_pages(site, book.notifications)
    frames.add_pages(site, cameras, archive)

    def latest(name: str, channel: str | None) -> dict[str, Any]:
        status, sensors = monitor.status(name), archive.sensors(name)
        channels = plots.channels(sensors)
        channel = channel or next(iter(channels), None)
        if channel and channel not in channels:
            raise NotFound(f"{name} has no vibration channel {channel[:200]!r}")
        return {
            "status": status,
            "sensors": sensors,
            "channels": list(channels),
            "live": plots.live(monitor, channels[channel], channel) if channel else None,
        }

    @routes.get("/")
    def structures(request: Request, who: Visitor) -> Response:
        return site.page(
            request,
            "structures.html",
            structures=sorted(map(monitor.status, monitor.structures()), key=_worst_first),
            incidents=book.listed(PAGE_ROWS, current=True),
            link=link.describe() if link else None,
            problem=None if ingest.ready else ingest.problem or "it is not connected yet",
        )

    @routes.get("/structures/{name}")
    def structure(
        request: Request,
        who: Visitor,
        name: str,
        channel: str | None = None,
        period: plots.Period = "quarter",
    ) -> Response:
        return site.page(
            request,
            "structure.html",
            **latest(name, channel),
            period=period,
            sensor_health=monitor.summary(name)["sensors"],
            frequencies=plots.frequency_plots(monitor, name, period),
            incidents=book.listed(PAGE_ROWS, structure=name),
        )

    @routes.get("/structures/{name}/live")
    def live(request: Request, who: Visitor, name: str, channel: str | None = None) -> Response:
        return site.page(request, "live.html", **latest(name, channel))

    return routes


def _worst_first(status: dict[str, Any]) -> int:
    return formatting.TONES.index(
        formatting.tone(status["state"], status["rank"], status["levels"])
    )
