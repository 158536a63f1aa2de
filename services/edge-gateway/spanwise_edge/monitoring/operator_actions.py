"""Operators' actions on a structure. Each is stored with the name of who did it."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from spanwise.errors import BadInput
from spanwise.settings import Settings, Text
from spanwise.signals.values import Time
from spanwise_edge.incidents.incident import Note
from spanwise_edge.monitoring import store
from spanwise_edge.monitoring.service import MonitoringService


class Reasoned(Settings):
    reason: Annotated[Note, Field(min_length=1)]


class Rebaseline(Reasoned):
    """A request for a new baseline. By default learning starts now, and lasts `learn_s`."""

    start: Time | None = Field(None, alias="from")
    end: Time | None = Field(None, alias="to")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.end is not None and (self.start is None or self.start >= self.end):
            raise ValueError("`to` needs a `from` that comes before it")
        return self


class Condition(Settings):
    """An inspector's class, in the owner's own scheme. It has no part in the grade."""

    condition_class: Text
    inspected: Text | None = None
    note: Note = ""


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


def listed(monitor: MonitoringService, structure: str, kind: str) -> list[dict[str, Any]]:
    monitor.require(structure)
    with monitor.archive.database.read() as db:
        return store.actions_of(db, structure, kind)
