"""A gateway's REST route for the history of a channel."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse

from spanwise.node.web.auth import Reader
from spanwise.settings import Name
from spanwise_edge.archive import export, series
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
        most: Annotated[int, Query(ge=1, le=series.MOST)] = 1000,
    ) -> JSONResponse:
        """Return a channel's history as at most `most` steps, in the unit that was sent."""
        found = series.read(archive, structure, channel, *export.span(start, end), most)
        lists = {name: getattr(found, name).tolist() for name in ("t", "min", "mean", "max")}
        return JSONResponse({"unit": found.unit} | lists)

    return routes
