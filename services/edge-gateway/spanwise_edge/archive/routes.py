"""A gateway's REST route for the history of a channel."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse

from spanwise.node.web.auth import Reader
from spanwise.settings import Name
from spanwise.signals.bins import MOST
from spanwise.signals.values import time_span
from spanwise_edge.archive import series
from spanwise_edge.archive.archive import Archive


def router(archive: Archive) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["data"])

    @routes.get("/structures/{structure}/series")
    def get_series(
        who: Reader,
        structure: Name,
        channel: str,
        start: Annotated[str | None, Query(alias="from")] = None,
        end: Annotated[str | None, Query(alias="to")] = None,
        most: Annotated[int, Query(ge=1, le=MOST)] = 1000,
    ) -> JSONResponse:
        """Return a channel's history as at most `most` steps, in the unit that was sent."""
        found = series.read(archive, structure, channel, *time_span(start, end), most)
        return JSONResponse(found.to_json())

    return routes
