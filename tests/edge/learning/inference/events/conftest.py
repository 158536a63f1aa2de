from dataclasses import replace
from types import SimpleNamespace

import pytest

from spanwise.federation.tasks.task import Task
from spanwise.settings import parse
from spanwise.signals.types import Measurement
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.learning import served
from spanwise_edge.learning.inference.events.service import EventService
from spanwise_edge.learning.inference.served_models import ServedModels
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.models.response import events
from spanwise_edge.learning.training.first_model import first_model
from spanwise_lab.experiment.fleet import Fleet
from support.sensors import T0
from support.shaking import MODEL


class Site:
    """A gateway's archive, incidents and event watch, under a clock of its own."""

    def __init__(self):
        self.task = parse(Task, {"name": "sway", "model": MODEL}, "test")
        self.first = first_model(self.task)
        fleet = Fleet(self.task, self.first, ["gateway"], 0)
        database = fleet.gateways[0].database
        self.state, self.time = fleet.state(database), SimpleNamespace(now=T0)
        self.archive = Archive(database, lambda: self.time.now)
        self.incidents = Incidents("gateway", IncidentSettings(), self.archive)
        self.restart()

    def restart(self):
        self.models = ServedModels(self.archive.database)
        self.watch = EventService(self.archive, self.incidents, self.models)

    def send(self, record, block=100, tell=True):
        for first in range(0, record.samples.shape[1], block):
            samples = record.samples[:, first : first + block]
            part = replace(record, start=record.start + first / record.rate_hz, samples=samples)
            self.time.now = max(self.time.now, part.end)
            new = self.archive.add([Measurement("tower", "seismic", part)])
            if tell:
                self.watch.arrived(self.state, new)

    def wait(self, seconds=200):
        self.time.now += seconds
        while self.watch.tick(self.state):
            pass

    def learn(self):
        """Serves the linear path of the events so far."""
        kind = kind_of(self.task.model)
        kind.fit_reference(kind.cases(self.archive, "sway"))
        with self.archive.database.write() as db:
            served.replace(db, "sway", served.Served(version=1), self.first.tensors | kind.private)

    def events(self):
        return sorted(events.stored_events(self.archive, "sway"), key=lambda event: event.start)


@pytest.fixture
def site():
    return Site()
