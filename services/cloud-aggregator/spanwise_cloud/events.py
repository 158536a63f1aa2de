"""The fleet's events. Those that coincide form one list, in the order in which to inspect."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query

from spanwise.federation import reports
from spanwise.federation.event_report import EventReport
from spanwise.node.access import accounts
from spanwise.node.store.database import Connection, Database
from spanwise.node.web.auth import Viewer

COINCIDE_S = 60
"""Strong shaking crosses 200 km in this time."""

Reported = tuple[str, EventReport]


def coinciding(
    db: Connection, sees: Callable[[str], bool], limit: int = 100, structure: str | None = None
) -> list[dict[str, Any]]:
    """Return the events that were extreme somewhere or shook several structures, newest first."""
    reported = [
        (report.origin, event)
        for report in reports.latest(db, EventReport.KIND)
        if sees(report.origin) and (event := EventReport.read(report.body))
    ]
    groups: list[list[Reported]] = []
    for each in sorted(reported, key=lambda each: each[1].start):
        if not groups or each[1].start > max(event.end for _, event in groups[-1]) + COINCIDE_S:
            groups.append([])
        groups[-1].append(each)
    return [
        shown
        for shown in map(_shown, reversed(groups))
        if (len(shown["structures"]) > 1 or shown["structures"][0]["extreme"])
        and structure in (None, *(each["structure"] for each in shown["structures"]))
    ][:limit]


def _urgency(reported: Reported) -> tuple[float, ...]:
    """A fallen frequency is evidence of damage, so it counts before the strength of the shaking."""
    event = reported[1]
    measures = event.frequency_fall, event.extreme, event.velocity_mm_s, event.acceleration_ms2
    return tuple(float(each or 0) for each in measures)


def _shown(group: list[Reported]) -> dict[str, Any]:
    worst: dict[tuple[str, str], dict[str, Any]] = {}
    for gateway, event in sorted(group, key=_urgency, reverse=True):
        worst.setdefault((gateway, event.structure), event.model_dump() | {"gateway": gateway})
    end = max(event.end for _, event in group)
    return {"start": group[0][1].start, "end": end, "structures": list(worst.values())}


def router(database: Database) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["fleet"])

    @routes.get("/events")
    def list_events(
        who: Viewer, structure: str | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
    ) -> dict[str, Any]:
        """List events, each with its structures in the order in which to inspect them."""
        with database.read() as db:
            return {"events": coinciding(db, accounts.visible_to(db, who), limit, structure)}

    return routes
