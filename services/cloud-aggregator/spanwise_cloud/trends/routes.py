"""The cloud's REST routes for a structure's channels and their history."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse

from spanwise.federation import office
from spanwise.node.store.database import Clock, Database
from spanwise.node.web.auth import Viewer
from spanwise.settings import Name
from spanwise.signals.bins import MOST
from spanwise.signals.values import time_span
from spanwise_cloud.orders import gateway_of_structure
from spanwise_cloud.trends import series


def router(database: Database, clock: Clock) -> APIRouter:
    routes = APIRouter(prefix="/v1/structures/{structure}", tags=["fleet"])

    @routes.get("/channels")
    def list_channels(who: Viewer, structure: Name, gateway: str | None = None) -> dict[str, Any]:
        """List each channel's role and latest value, and whether it is judged or why not."""
        with database.read() as db:
            gateway = gateway_of_structure(db, who, clock(), structure, gateway)
            found = series.channels(db, gateway, structure, clock())
            why = office.why_off(db, gateway, "trends")
        return {"channels": found} | ({"notice": why} if why else {})

    @routes.get("/series")
    def get_series(
        who: Viewer,
        structure: Name,
        channel: str,
        start: Annotated[str | None, Query(alias="from")] = None,
        end: Annotated[str | None, Query(alias="to")] = None,
        most: Annotated[int, Query(ge=1, le=MOST)] = 1000,
        gateway: str | None = None,
    ) -> JSONResponse:
        """Return a channel's hourly history as at most `most` steps, in the unit that was sent."""
        with database.read() as db:
            gateway = gateway_of_structure(db, who, clock(), structure, gateway)
            found = series.read(db, gateway, structure, channel, *time_span(start, end), most)
            why = office.why_off(db, gateway, "trends")
        return JSONResponse(found.to_json() | ({"notice": why} if why else {}))

    return routes
