"""Operators' actions on a structure. Each is stored with the name of who did it."""

import math
from typing import Any

from spanwise.errors import BadInput
from spanwise.federation.orders.bodies import Condition, Reasoned, Rebaseline
from spanwise_edge.monitoring import store
from spanwise_edge.monitoring.service import MonitoringService


def rebaseline(
    monitor: MonitoringService, structure: str, by: str, asked: Rebaseline
) -> dict[str, Any]:
    sensors = monitor.archive.sensors(structure)
    last = max((sensor.last for sensor in sensors), default=-math.inf)
    if sensors and asked.start is not None and asked.start >= last:
        raise BadInput("nothing is stored after `from`: leave it out to learn from now on")
    with monitor.runner(structure) as runner:
        runner.rebaseline(asked.start, asked.end, monitor.incidents.raised(structure))
        action = {"version": runner.monitor.memory.version, "by": by, "at": monitor.archive.clock()}
        action |= asked.model_dump(by_alias=True)
        monitor.save(runner, store.OperatorAction("baseline", action))
    monitor.arrivals.stop_waiting(structure)
    return action


def set_condition(
    monitor: MonitoringService, structure: str, by: str, given: Condition
) -> dict[str, Any]:
    monitor.require(structure)
    action = given.model_dump() | {"by": by, "at": monitor.archive.clock()}
    with monitor.archive.database.write() as db:
        store.add_action(db, structure, store.OperatorAction("condition", action))
    return action


def retire(monitor: MonitoringService, structure: str, by: str, given: Reasoned) -> dict[str, Any]:
    action = {"reason": given.reason, "by": by, "at": monitor.archive.clock()}
    monitor.retire(structure, action)
    return action


def listed(monitor: MonitoringService, structure: str, kind: str) -> list[dict[str, Any]]:
    monitor.require(structure)
    with monitor.archive.database.read() as db:
        return store.actions_of(db, structure, kind)
