"""A gateway's REST routes for incidents."""

from typing import Annotated

from fastapi import APIRouter, Query

from spanwise.federation.orders.bodies import Remark, Verdict
from spanwise.monitoring.findings import IncidentQuery
from spanwise.node.web.auth import Engineer, Reader
from spanwise.notifications import routes as notification_routes
from spanwise_edge.incidents.incident import Incident
from spanwise_edge.incidents.service import Incidents


def router(incidents: Incidents) -> APIRouter:
    routes = APIRouter(prefix="/v1/incidents", tags=["incidents"])

    @routes.get("")
    def list_incidents(
        who: Reader, asked: Annotated[IncidentQuery, Query()]
    ) -> dict[str, list[Incident]]:
        """List incidents, newest first. `current` ones are not closed, or are still active."""
        return {"incidents": incidents.listed(asked.limit, asked.offset, **asked.where)}

    @routes.get("/{incident}")
    def get_incident(who: Reader, incident: str) -> Incident:
        return incidents.get(incident)

    @routes.post("/{incident}/acknowledge")
    def acknowledge(who: Engineer, incident: str, remark: Remark | None = None) -> Incident:
        return incidents.acknowledge(incident, who.name, remark.note if remark else "")

    @routes.post("/{incident}/close")
    def close(who: Engineer, incident: str, verdict: Verdict) -> Incident:
        """Close an incident. `label_id` in the answer is the training label that it gave."""
        return incidents.close(incident, who.name, verdict)

    @routes.post("/{incident}/withdraw")
    def withdraw(who: Engineer, incident: str, remark: Remark | None = None) -> Incident:
        """Take back the verdict, and its label."""
        return incidents.withdraw(incident, who.name, remark.note if remark else "")

    whole = APIRouter()
    whole.include_router(routes)
    whole.include_router(notification_routes.router(incidents.notifications))
    return whole
