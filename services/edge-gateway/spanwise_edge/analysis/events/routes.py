"""A gateway's REST routes for events and their waveforms."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from spanwise.node.web.auth import Reader
from spanwise_edge.analysis.events.service import Events
from spanwise_edge.analysis.events.store import MARGIN_S
from spanwise_edge.archive import Archive, export


def router(archive: Archive, events: Events) -> APIRouter:
    routes = APIRouter(prefix="/events", tags=["events"])

    @routes.get("")
    def list_events(
        who: Reader,
        structure: str | None = None,
        extreme: bool | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> dict[str, Any]:
        """List events, the newest first."""
        return {"events": [each.to_json() for each in events.listed(structure, extreme, limit)]}

    @routes.get("/{event}")
    def get_event(who: Reader, event: str) -> dict[str, Any]:
        return events.get(event).to_json()

    @routes.get("/{event}/waveform")
    def get_waveform(who: Reader, event: str) -> StreamingResponse:
        """Return the vibration from before an event to after it, as CSV in SI units."""
        found = events.get(event)
        span = found.start - MARGIN_S, found.end + MARGIN_S
        lines = export.as_csv(archive, found.structure, "vibration", None, *span)
        return StreamingResponse(lines, media_type="text/csv")

    return routes
