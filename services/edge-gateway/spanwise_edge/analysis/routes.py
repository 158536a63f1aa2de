"""A gateway's REST routes for its analyses."""

from typing import Any

from fastapi import APIRouter

from spanwise.errors import NotFound
from spanwise.node.web.auth import Reader
from spanwise.settings import Name
from spanwise_edge.analysis import modes
from spanwise_edge.analysis.events import routes as event_routes
from spanwise_edge.analysis.fatigue import FatigueChannel
from spanwise_edge.analysis.job import Job
from spanwise_edge.analysis.service import Analyses


def router(analyses: Analyses) -> APIRouter:
    routes, archive = APIRouter(prefix="/v1"), analyses.archive
    routes.include_router(event_routes.router(archive, analyses.events))

    def jobs(structure: str) -> dict[str, Job[Any]]:
        if structure not in analyses.results:
            raise NotFound(f"nothing is stored for a structure {structure!r}")
        return analyses.results[structure].jobs

    @routes.get("/structures/{structure}/analysis", tags=["structures"])
    def list_results(who: Reader, structure: Name) -> dict[str, Any]:
        """List the configured results: how far each has come, and why it cannot go on."""
        return {
            "channels": [
                {"name": job.name, "kind": job.kind, "sources": job.sources}
                | {"until": job.saved.until, "problem": job.problem}
                for job in jobs(structure).values()
            ]
        }

    @routes.get("/structures/{structure}/fatigue/{name}", tags=["structures"])
    def get_fatigue(who: Reader, structure: Name, name: Name) -> dict[str, Any]:
        """Return a detail's cycles so far, and Miner's sum."""
        if not isinstance(job := jobs(structure).get(name), FatigueChannel):
            raise NotFound(f"{structure} has no {name!r} under `fatigue`")
        return job.summary(archive.sent_unit(structure, job.sources[0]) or job.saved.unit)

    @routes.get("/structures/{structure}/modes/latest", tags=["structures"])
    def get_latest_modes(who: Reader, structure: Name) -> dict[str, Any]:
        """Return the frequency, damping and shape of each mode in the latest 20 minutes."""
        return modes.latest(archive, structure, analyses.settings(structure).layout)

    return routes
