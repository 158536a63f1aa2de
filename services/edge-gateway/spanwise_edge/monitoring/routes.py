"""A gateway's REST routes for the structures that it watches."""

import math
from typing import Annotated, Any

from fastapi import APIRouter, Query

from spanwise.web.auth import Admin, Reader
from spanwise_edge.archive import export
from spanwise_edge.monitoring.baseline import MODES
from spanwise_edge.monitoring.limits import covered
from spanwise_edge.monitoring.live import Monitor, acts


def tracked(
    monitor: Monitor, structure: str, group: str, start: float, end: float, most: int
) -> list[dict[str, Any]]:
    """Each series with its temperatures, and the envelope that its baseline expects."""
    with monitor.site(structure) as site:
        rows, baseline = (
            site.observations.between(group, start, end),
            site.watch.baselines.get(group),
        )
        novelty = site.watch.novelty(group) if baseline else None
    result = []
    for name in sorted({name for row in rows for name in row.values}):
        own = [row for row in rows if name in row.values]
        own = own[:: -math.ceil(len(own) / most)][::-1]
        series = baseline.series.get(name) if baseline else None
        lag = (series and series.lag) or 0
        result.append(
            {
                "name": name,
                "unit": own[0].unit,
                "t": [row.t for row in own],
                "value": [row.values[name] for row in own],
                "temperature_c": [row.lagged_c[lag] if row.lagged_c else None for row in own],
                "envelope": novelty.curve(name) if novelty and series else None,
            }
        )
    return result


def router(monitor: Monitor) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["structures"])

    @routes.get("/limits")
    def list_limits(who: Reader) -> dict[str, Any]:
        """Each fixed limit, and the channels that it applies to."""
        return {"limits": covered(monitor.settings, monitor.archive.sensors())}

    @routes.get("/structures")
    def list_structures(who: Reader) -> dict[str, Any]:
        return {"structures": list(map(monitor.status, monitor.structures()))}

    @routes.get("/structures/{structure}")
    def get_structure(who: Reader, structure: str) -> dict[str, Any]:
        """Its state, and its advisory grade with the reasons."""
        return monitor.status(structure)

    @routes.get("/structures/{structure}/summary")
    def get_summary(who: Reader, structure: str) -> dict[str, Any]:
        """Its latest frequencies and temperature, and each sensor's health."""
        return monitor.summary(structure)

    @routes.get("/structures/{structure}/tracked")
    def get_tracked(
        who: Reader,
        structure: str,
        group: str = MODES,
        start: Annotated[str | None, Query(alias="from")] = None,
        end: Annotated[str | None, Query(alias="to")] = None,
        most: Annotated[int, Query(ge=1, le=100_000)] = 2000,
    ) -> dict[str, Any]:
        """Frequencies against temperature; or, with `group`, one slow channel."""
        return {"series": tracked(monitor, structure, group, *export.span(start, end), most)}

    @routes.get("/structures/{structure}/baselines")
    def list_baselines(who: Reader, structure: str) -> dict[str, Any]:
        """Who asked for each baseline after the first, when and why."""
        return {"baselines": acts.listed(monitor, structure, "baseline")}

    @routes.post("/structures/{structure}/baselines", status_code=201)
    def add_baseline(who: Admin, structure: str, asked: acts.Rebaseline) -> dict[str, Any]:
        return acts.rebaseline(monitor, structure, who.name, asked)

    @routes.get("/structures/{structure}/conditions")
    def list_conditions(who: Reader, structure: str) -> dict[str, Any]:
        return {"conditions": acts.listed(monitor, structure, "condition")}

    @routes.post("/structures/{structure}/conditions", status_code=201)
    def add_condition(who: Admin, structure: str, given: acts.Condition) -> dict[str, Any]:
        return acts.set_condition(monitor, structure, who.name, given)

    @routes.post("/structures/{structure}/retire")
    def retire(who: Admin, structure: str, given: acts.Reasoned) -> dict[str, Any]:
        """Stop watching and listing it, until one of its sensors is heard again."""
        act = {"reason": given.reason, "by": who.name, "at": monitor.archive.clock()}
        monitor.retire(structure, act)
        return act

    return routes
