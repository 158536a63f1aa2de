"""A gateway's REST routes and Prometheus figures for the structures that it monitors."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Query
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spanwise.federation.orders.bodies import Condition, Reasoned, Rebaseline
from spanwise.monitoring.baseline import Observation
from spanwise.monitoring.channels import MODES, is_modal
from spanwise.monitoring.findings import STATES, IncidentKind
from spanwise.node.web.auth import Engineer, Reader
from spanwise.signals.values import time_span
from spanwise_edge.monitoring import operator_actions
from spanwise_edge.monitoring.service import MonitoringService, limit_coverage


def tracked(
    monitor: MonitoringService, structure: str, group: str, start: float, end: float, most: int
) -> list[dict[str, Any]]:
    """Return each series with its temperatures, and the envelope that its baseline expects.

    A gauge also has the rest of its outlook: the band expected at each time, its rate, and notes.
    """
    with monitor.runner(structure) as runner:
        rows, baseline = (
            runner.observations.between(group, start, end),
            runner.monitor.baselines.get(group),
        )
        novelty = runner.monitor.novelty(group) if baseline and is_modal(group) else None
        outlook = runner.monitor.outlook(group, [row.t for row in _thinned(rows, most)])
    result = []
    for name in sorted({name for row in rows for name in row.values}):
        own = _thinned([row for row in rows if name in row.values], most)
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
            | (asdict(outlook) if outlook else {})
        )
    return result


def _thinned(rows: list[Observation], most: int) -> list[Observation]:
    return rows[:: -max(math.ceil(len(rows) / most), 1)][::-1]


def router(monitor: MonitoringService) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["structures"])

    @routes.get("/limits")
    def list_limits(who: Reader) -> dict[str, Any]:
        """List each fixed limit, and the channels that it applies to."""
        return {"limits": limit_coverage(monitor.settings, monitor.archive.sensors())}

    @routes.get("/structures")
    def list_structures(who: Reader) -> dict[str, Any]:
        return {"structures": list(map(monitor.status, monitor.structures()))}

    @routes.get("/structures/{structure}")
    def get_structure(who: Reader, structure: str) -> dict[str, Any]:
        """Return a structure's state, and its advisory grade with the reasons."""
        return monitor.status(structure)

    @routes.get("/structures/{structure}/summary")
    def get_summary(who: Reader, structure: str) -> dict[str, Any]:
        """Return a structure's latest frequencies and temperature, and each sensor's health."""
        return monitor.summary(structure)

    @routes.get("/structures/{structure}/channels")
    def list_channels(who: Reader, structure: str) -> dict[str, Any]:
        """List each channel's role and latest value, and whether it is judged or why not."""
        return {"channels": [channel.to_json() for channel in monitor.channels(structure)]}

    @routes.get("/structures/{structure}/tracked")
    def get_tracked(
        who: Reader,
        structure: str,
        group: str = MODES,
        start: Annotated[str | None, Query(alias="from")] = None,
        end: Annotated[str | None, Query(alias="to")] = None,
        most: Annotated[int, Query(ge=1, le=100_000)] = 2000,
    ) -> dict[str, Any]:
        """Return frequencies against temperature or, with `group`, one slow channel."""
        return {"series": tracked(monitor, structure, group, *time_span(start, end), most)}

    @routes.get("/structures/{structure}/baselines")
    def list_baselines(who: Reader, structure: str) -> dict[str, Any]:
        """List who asked for each baseline after the first, when and why."""
        return {"baselines": operator_actions.listed(monitor, structure, "baseline")}

    @routes.post("/structures/{structure}/baselines", status_code=201)
    def add_baseline(who: Engineer, structure: str, asked: Rebaseline) -> dict[str, Any]:
        return operator_actions.rebaseline(monitor, structure, who.name, asked)

    @routes.get("/structures/{structure}/conditions")
    def list_conditions(who: Reader, structure: str) -> dict[str, Any]:
        return {"conditions": operator_actions.listed(monitor, structure, "condition")}

    @routes.post("/structures/{structure}/conditions", status_code=201)
    def add_condition(who: Engineer, structure: str, given: Condition) -> dict[str, Any]:
        return operator_actions.set_condition(monitor, structure, who.name, given)

    @routes.post("/structures/{structure}/retire")
    def retire(who: Engineer, structure: str, given: Reasoned) -> dict[str, Any]:
        """Stop monitoring and listing it, until one of its sensors is heard again."""
        return operator_actions.retire(monitor, structure, who.name, given)

    return routes


class MonitorCollector(Collector):
    def __init__(self, monitor: MonitoringService) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        monitor = self._monitor
        states = _gauge("structure_state", "1 for the state that it is in.", "structure", "state")
        grades = _gauge("structure_grade", "0 is the best; absent when unknown.", "structure")
        unclosed = _gauge("incidents_unclosed", "Incidents with no verdict.", "structure", "kind")
        waiting = _gauge("incident_events_waiting", "Events not yet delivered.", "target")
        counts = Counter(
            (incident.structure, incident.kind)
            for incident in monitor.incidents.listed(current=True)
            if incident.status != "closed"
        )
        for structure in monitor.structures():
            status = monitor.status(structure)
            for state in STATES:
                states.add_metric([structure, state], state == status["state"])
            if status["rank"] is not None:
                grades.add_metric([structure], status["rank"])
            counts.update({(structure, kind): 0 for kind in get_args(IncidentKind)})
        for key, count in counts.items():
            unclosed.add_metric(key, count)
        for target, count in monitor.incidents.waiting().items():
            waiting.add_metric([target], count)
        yield from (states, grades, unclosed, waiting)
        yield CounterMetricFamily(
            "spanwise_monitor_errors", "Turns and records that failed.", value=monitor.errors
        )


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"spanwise_{name}", meaning, labels=labels)
