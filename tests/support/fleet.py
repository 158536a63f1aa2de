"""An in-process fleet whose model is one small vector, and whose updates the test chooses."""

import numpy as np

from spanwise.federation import task_store, versions
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import Update
from spanwise.federation.uplink.outbox import Outbox
from spanwise.settings import overlay
from spanwise_lab.experiment.fleet import DEADLINE_S, Fleet


def tensor_task(**settings):
    defaults = {"name": "t", "model": {"kind": "tensors"}, "merge": {"deadline_s": DEADLINE_S}}
    return Task.model_validate(overlay(defaults, settings))


def zeros(size=4):
    return ModelFile(ModelDescription(), {"w": np.zeros(size, np.float32)})


def tensor_fleet(sites, regions=0, size=4, **settings):
    return Fleet(tensor_task(**settings), zeros(size), list(sites), regions)


def gateway(fleet, name):
    return next(gateway for gateway in fleet.gateways if gateway.name == name)


def head(database, task="t"):
    """The vector that a node's children would train on."""
    with database.read() as db:
        return versions.vector(db, task, task_store.get(db, task).head.hash)


def queue(fleet, name, delta, weight=1.0, **header):
    """Put an update in a gateway's outbox, on the base that it holds."""
    with gateway(fleet, name).database.write() as db:
        state = task_store.get(db, fleet.task.name)
        vector = np.broadcast_to(np.float32(delta), state.layout.size).copy()
        Outbox(db, state).put(Update(base=state.head, weight=weight, **header), vector)


def play(fleet, updates, **links):
    """One round, in which each named gateway that is invited sends (delta, weight)."""
    for node in fleet.gateways:
        node.work = lambda state, name=node.name: (
            name in updates and state.progress.invited and queue(fleet, name, *updates[name])
        )
    fleet.round(**links)
    return head(fleet.cloud.database, fleet.task.name)
