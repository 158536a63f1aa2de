"""Gateways that train a linear classifier on feature vectors which the test chooses."""

import numpy as np
import torch

from spanwise.federation import payload, versions
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import Update
from spanwise.settings import overlay
from spanwise_edge.learning.models.examples import Case, Rows
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import Learner, TrainingContext
from spanwise_edge.learning.training.privacy import ledger
from spanwise_lab.experiment import attacks
from spanwise_lab.experiment.fleet import DEADLINE_S, Fleet
from spanwise_lab.experiment.study import FixedSource

FEATURES = 16


def linear_task(**settings):
    defaults = {
        "name": "t",
        "model": {"kind": "vibration", "labels": ["a", "b"], "bands": FEATURES - 1},
        "training": {"min_interval_s": 0},
        "merge": {"deadline_s": DEADLINE_S},
    }
    return Task.model_validate(overlay(defaults, settings))


def two_clouds(count, seed):
    """The class shows in the first feature."""
    random = np.random.default_rng(seed)
    targets = np.arange(count) % 2
    inputs = random.normal(size=(count, FEATURES))
    inputs[:, 0] += 5 * (targets - 0.5)
    return torch.tensor(inputs, dtype=torch.float32), torch.tensor(targets)


class Sites:
    """`sent` lists every upload as (site, bytes)."""

    def __init__(self, task, sites=1, files=200, regions=0, attackers=0, attack="sign-flip"):
        first, self.rows, self.sent, self.cases = first_model(task), {}, [], {}
        self.fleet = Fleet(task, first, [f"s{n}" for n in range(sites)], regions)
        self.context = TrainingContext(first, data_changes=False, rows=self.rows)
        for number, gateway in enumerate(self.fleet.gateways):
            name, (inputs, targets) = gateway.name, two_clouds(files, number)
            self.rows |= {(name, n): Rows(inputs[[n]], targets[[n]]) for n in range(files)}
            self.cases[name] = [
                Case((name, n), "ab"[n % 2], f"group-{n}", name, None) for n in range(files)
            ]
            self._tap(name)
        self.restart(attackers, attack)

    def restart(self, attackers=0, attack="sign-flip"):
        """Only what is in the gateways' databases is kept."""
        fleet, sharings = self.fleet, attacks.sharings(self.fleet, attackers, attack)
        for node in fleet.gateways:
            source, sharing = FixedSource(self.cases[node.name]), sharings[node.name]
            node.work = Learner(
                node.name, node.database, fleet.clock, source, self.context, sharing
            ).step

    def play(self, rounds):
        for _ in range(rounds):
            self.fleet.round()

    def ledger(self, index=0):
        database = self.fleet.gateways[index].database
        state = self.fleet.state(database)
        with database.read() as db:
            return ledger.load(db, state)

    def updates(self):
        return [(payload.read_header(Update, p), payload.read_tensors(p)) for _, p in self.sent]

    def accuracy(self, which="head"):
        state, (inputs, targets) = self.fleet.state(), two_clouds(1000, 99)
        with self.fleet.cloud.database.read() as db:
            vector = versions.vector(db, state.name, getattr(state.progress, which).hash)
        self.context.network.assign(state.layout.split(vector))
        return float((self.context.network(inputs).argmax(1) == targets).float().mean())

    def _tap(self, name):
        link = self.fleet.links[name]
        upload = link.upload

        def tapped(task, update_id, payload, *rest):
            self.sent.append((name, bytes(payload)))
            return upload(task, update_id, payload, *rest)

        link.upload = tapped
