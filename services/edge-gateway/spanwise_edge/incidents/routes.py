"""A gateway's REST routes for incidents."""

from typing import Annotated

from fastapi import APIRouter, Query

from spanwise.monitoring import Kind, Status
from spanwise.settings import Settings
from spanwise.web.auth import Admin, Reader
from spanwise_edge.incidents.book import Incidents
from spanwise_edge.incidents.incident import Incident, Note, Verdict


class Remark(Settings):
    note: Note = ""


def router(incidents: Incidents) -> APIRouter:
    routes = APIRouter(prefix="/v1/incidents", tags=["incidents"])

    @routes.get("")
    def list_incidents(
        who: Reader,
        structure: str | None = None,
        kind: Kind | None = None,
        status: Status | None = None,
        current: bool | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    ) -> dict[str, list[Incident]]:
        """Newest first. `current` ones are not closed, or their cause is still there."""
        where = {"structure": structure, "kind": kind, "status": status, "current": current}
        return {"incidents": incidents.listed(limit, offset, **where)}

    @routes.get("/{incident}")
    def get_incident(who: Reader, incident: str) -> Incident:
        return incidents.get(incident)

    @routes.post("/{incident}/acknowledge")
    def acknowledge(who: Admin, incident: str, remark: Remark | None = None) -> Incident:
        return incidents.acknowledge(incident, who.name, remark.note if remark else "")

    @routes.post("/{incident}/close")
    def close(who: Admin, incident: str, verdict: Verdict) -> Incident:
        """`label_id` in the answer is the training label that the verdict became, if any."""
        return incidents.close(incident, who.name, verdict)

    @routes.post("/{incident}/withdraw")
    def withdraw(who: Admin, incident: str, remark: Remark | None = None) -> Incident:
        """Take back the verdict, and its label."""
        return incidents.withdraw(incident, who.name, remark.note if remark else "")

    return routes
