"""The REST routes, the page and the Prometheus figures of a node's notifications."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spanwise.errors import Forbidden
from spanwise.node.pages.logins import Administrator, Fields, Visitor
from spanwise.node.pages.page_set import PageSet, go_to
from spanwise.node.web.auth import Admin, Reader
from spanwise.notifications.service import Notifications
from spanwise.settings import Settings, Text


class Chosen(Settings):
    target: Text | None = None


def router(notifications: Notifications) -> APIRouter:
    routes = APIRouter(prefix="/v1/notifications", tags=["incidents"])

    @routes.get("")
    def get_notifications(who: Reader) -> dict[str, Any]:
        """List each target's queue, and the events that a receiver refused."""
        return {"targets": notifications.targets(), "failed": notifications.failed()}

    @routes.post("/resend")
    def resend(who: Admin, chosen: Chosen | None = None) -> dict[str, int]:
        """Queue the refused events again."""
        return {"queued": notifications.resend(chosen.target if chosen else None)}

    @routes.post("/test")
    def send_test(who: Admin, chosen: Chosen | None = None) -> dict[str, Any]:
        """Send a test now. `error` is null for each target that took it."""
        return {"targets": notifications.test(chosen.target if chosen else None)}

    return routes


def add_pages(site: PageSet, notifications: Notifications) -> None:
    @site.routes.get("/notifications")
    def page(request: Request, who: Visitor) -> Response:
        if who.owner is not None:
            raise Forbidden("the queue holds every owner's incidents, so it is not shown to one")
        targets, failed = notifications.targets(), notifications.failed()
        return site.page(request, "notifications.html", targets=targets, failed=failed)

    @site.routes.post("/notifications/resend")
    def resend(who: Administrator, fields: Fields) -> Response:
        notifications.resend()
        return go_to("/notifications")


class FailureCollector(Collector):
    def __init__(self, notifications: Notifications) -> None:
        self._notifications = notifications

    def collect(self) -> Iterator[Metric]:
        name, meaning = "spanwise_incident_events_failed", "Events that a receiver refused."
        failed = GaugeMetricFamily(name, meaning, labels=["target"])
        for each in self._notifications.targets():
            failed.add_metric([each["target"]], each["failed"])
        yield failed
