"""The fleet's figures for Prometheus. Gateways are behind NAT, so they come from their reports."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, ProcessCollector
from prometheus_client.registry import Collector

from spanwise.errors import NotFound
from spanwise.federation import reports, task_store
from spanwise.federation.aggregator import status
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.task_store import TaskState
from spanwise.monitoring.channels import JUDGED_ROLES
from spanwise.node.access import accounts
from spanwise.node.pages.formatting import TONES
from spanwise.node.store.database import Connection
from spanwise.node.web.auth import Reader
from spanwise.node.web.server import scraped
from spanwise.settings import Name
from spanwise_cloud import reported
from spanwise_cloud.trends import store as trends

_KINDS = ("structure", "sensor", "system")
_MUST_BE_JUDGED = {*JUDGED_ROLES, "camera"}
_HEALTH = {"not judged": -1, "ok": 0, "silent": 1, "faulty": 2}

MEANINGS = {
    "structure_condition": "0 good, 1 not judged, 2 watch, 3 warning, 4 alarm.",
    "structure_state": "1 for the state that it is in.",
    "structure_report_age_seconds": "Time since its gateway reported it.",
    "mode_hertz": "A tracked natural frequency.",
    "temperature_celsius": "The structure's temperature.",
    "sensor_health": "-1 not judged, 0 ok, 1 silent, 2 faulty.",
    "channel_judged": "1 while a channel that must be judged is, and otherwise 0.",
    "channel_value": "The latest value in the unit that was sent; for vibration, its RMS.",
    "incidents": "Incidents with no verdict.",
    "node_up": "1 until it has missed three heartbeats.",
    "node_overdue": "1 when it has been out of contact for longer than its site expects.",
    "node_sent_bytes": "Updates sent to its parent since it started.",
    "node_received_bytes": "Models received from its parent since it started.",
    "node_serving_version": "The version that a gateway assesses with.",
    "node_unsent_updates": "Updates that wait in a gateway's outbox.",
    "node_training_problem": "1 if a gateway cannot train.",
    "privacy_spent_epsilon": "What a gateway has spent of its budget.",
    "privacy_budget_epsilon": "Each gateway's budget.",
    "task_rounds": "Rounds of training so far.",
    "accuracy": "The stable version's mean recall or R², averaged over the gateways that voted.",
    "node_accuracy": "The same, on one gateway's held-out data.",
    "share": "How much a gateway counted in the latest merge.",
    "staleness_versions": "How far behind a child's update was in the latest merge.",
}

Sample = tuple[str, dict[str, str], float | None]


class FleetCollector(Collector):
    """Gives Prometheus the figures of structures, nodes and tasks."""

    def __init__(self, cloud: Aggregator, region: str | None = None) -> None:
        """With `region`, it gives only the figures of the nodes that `reports.in_region` finds."""
        self._cloud = cloud
        self._region = region

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for name, labels, value in self._samples():
            is_counter = name.endswith("_bytes")
            if not (family := families.get(name)):
                kind = "counter" if is_counter else "gauge"
                family = families[name] = Metric(f"spanwise_{name}", MEANINGS[name], kind)
            if value is not None:
                family.add_sample(family.name + "_total" * is_counter, labels, value)
        return iter(families.values())

    def _samples(self) -> Iterator[Sample]:
        region, now = self._region, self._cloud.clock()
        with self._cloud.database.read() as db:
            for node in reported.nodes(db, now, reported.everything, region):
                if not node.revoked:
                    yield from _node(node)
            yield from _structures(db, now, region)
            for state in task_store.every(db):
                for name, labels, value in _task(db, state, self._cloud.name):
                    if region in (None, reports.region_of(labels.get("node", ""))):
                        yield name, labels, value


def router(cloud: Aggregator, *own: Collector) -> APIRouter:
    """Return the routes that serve `/metrics` in parts. `own` has more of the cloud's own part."""
    routes = APIRouter(prefix="/metrics", tags=["fleet"])

    def of(region: str) -> list[Collector]:
        return [status.AggregatorCollector(cloud, region), FleetCollector(cloud, region)]

    @routes.get("/cloud", response_class=Response)
    def of_cloud(request: Request, who: Reader) -> Response:
        """Return the figures of the cloud, its tasks, and the nodes that call it themselves."""
        return scraped(request, [*of(""), ProcessCollector(registry=None), *own])

    @routes.get("/regions/{region}", response_class=Response)
    def of_region(request: Request, region: Name, who: Reader) -> Response:
        """Return the figures of one region's gateways, and of their structures."""
        with cloud.database.read() as db:
            if not any(a.name == region and a.role == "region" for a in accounts.every(db)):
                raise NotFound(f"there is no region {region!r}: `spanwise status` lists them")
        return scraped(request, of(region))

    return routes


def _structures(db: Connection, now: float, region: str | None) -> Iterator[Sample]:
    current = reported.incidents(db, reported.everything, region=region, current=True)
    waiting = Counter((i.gateway, i.structure, i.kind) for i in current if i.status != "closed")
    latest = _latest_values(db, region)
    for each in reported.each_structure(db, now, reported.everything, region=region):
        labels = {"gateway": each.gateway, "structure": each.structure}
        yield "structure_condition", labels, TONES[::-1].index(each.tone)
        yield "structure_state", labels | {"state": each.state}, 1
        yield "structure_report_age_seconds", labels, max(0.0, now - each.received)
        yield from _channels(each, latest)
        for kind in _KINDS:
            waiting.setdefault((each.gateway, each.structure, kind), 0)
    for (gateway, structure, kind), count in waiting.items():
        yield "incidents", {"gateway": gateway, "structure": structure, "kind": kind}, count
    for (gateway, structure), summary in reported.measured(db, now, region=region).items():
        labels = {"gateway": gateway, "structure": structure}
        yield "temperature_celsius", labels, summary.temperature_c
        for mode, hz in summary.modes_hz.items():
            yield "mode_hertz", labels | {"mode": mode}, hz
        for sensor, health in summary.sensors.items():
            code = _HEALTH.get(health, _HEALTH["faulty"])
            yield "sensor_health", labels | {"sensor": sensor}, code


def _latest_values(db: Connection, region: str | None) -> dict[tuple[str, str, str], Any]:
    """Return the last value of each channel that has sent one, by gateway, structure and name."""
    columns = trends.channels.c
    query = sa.select(columns.gateway, columns.structure, columns.name, columns.latest)
    if region is not None:
        query = query.where(reports.in_region(columns.gateway, region))
    rows = db.execute(query).all()
    return {(gateway, structure, name): last for gateway, structure, name, last in rows if last}


def _channels(structure: reported.ReportedStructure, latest: Mapping) -> Iterator[Sample]:
    """Yield each channel's figures. A stale structure has no channel judged, and no value."""
    gateway, name, is_fresh = structure.gateway, structure.structure, not structure.stale
    for channel, each in {c.name: c for c in structure.channels}.items():
        labels = {"gateway": gateway, "structure": name, "channel": channel}
        if each.role in _MUST_BE_JUDGED:
            yield "channel_judged", labels, each.judged and is_fresh
        if is_fresh and (last := latest.get((gateway, name, channel))):
            yield "channel_value", labels | {"unit": last["unit"]}, last["value"]


def _node(node: reported.ReportedNode) -> Iterator[Sample]:
    labels = {"node": node.name, "role": node.role}
    yield "node_up", labels, not node.silent
    yield "node_overdue", labels, node.overdue
    yield "node_sent_bytes", labels, node.bytes_up
    yield "node_received_bytes", labels, node.bytes_down
    for task, work in node.tasks.items():
        labels = {"node": node.name, "task": task}
        yield "node_serving_version", labels, work.serving
        yield "node_unsent_updates", labels, work.unsent
        yield "node_training_problem", labels, work.problem is not None
        yield "privacy_spent_epsilon", labels, work.epsilon_spent


def _task(db: Connection, state: TaskState, publisher: str) -> Iterator[Sample]:
    labels, votes = {"task": state.name}, reported.stable_score(db, state)
    yield "task_rounds", labels, state.progress.rounds
    yield "privacy_budget_epsilon", labels, state.task.privacy.epsilon
    yield "accuracy", labels, votes["score"]
    for node, score in votes["scores"].items():
        yield "node_accuracy", labels | {"node": node}, score
    for latest in status.version_history(db, state.name, publisher, 1):
        for node, share in latest["shares"].items():
            yield "share", labels | {"node": node}, share
        for child in latest["contributors"]:
            yield "staleness_versions", labels | {"node": child["name"]}, child["staleness"]
