"""Finds the events in data that is all stored already, as `spanwise monitor` has it."""

import math

from spanwise.durations import DAY_S, HOUR_S
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.store.database import Database
from spanwise_edge.analysis.events.service import Events
from spanwise_edge.analysis.events.store import Event
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents

_MOST_EVENTS = 100_000


def find_events(database: Database, settings: MonitorSettings) -> list[Event]:
    """Return the events that a gateway would have listed, the oldest first. Nobody is told."""
    now = 0.0
    archive = Archive(database, lambda: now)
    events = Events(archive, Incidents("files", IncidentSettings(), archive), lambda: settings)
    sensors, t = events.take_unread(), -math.inf
    while sensors:
        t = max(t, min(sensor.first for sensor in sensors))
        times = [archive.next_time(sensor.structure, sensor.sensor, t) for sensor in sensors]
        t = HOUR_S + min((each for each in times if each is not None), default=math.inf)
        for sensor in sensors:
            events.read(sensor, min(t, sensor.last), HOUR_S + 1)
        events.step()
        events.save()
        sensors = [sensor for sensor in sensors if sensor.last > t]
    for _ in range(2):  # first the sensors fall silent, and then the comparisons stop waiting
        now += 3 * DAY_S
        events.step()
    return events.listed(None, None, _MOST_EVENTS)[::-1]
