"""Small structures that ring at known frequencies, and fleets of real learners on them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.signal import lfilter

from spanwise.federation import task_store
from spanwise.federation.tasks.task import Task
from spanwise.settings import overlay
from spanwise.signals.types import Record
from spanwise_edge.learning import served
from spanwise_edge.learning.models.examples import Case
from spanwise_edge.learning.models.kinds import network_of
from spanwise_edge.learning.training import held_out
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import Learner, TrainingContext
from spanwise_edge.learning.training.site_model import SiteModel
from spanwise_lab.experiment.fleet import DEADLINE_S, Fleet
from spanwise_lab.experiment.study import FixedSource
from support.fleet import gateway

HZ = {"healthy": 12.0, "loose": 8.0, "broken": 4.0}


def ringing(modes_hz, seed, seconds=4.0, rate_hz=50.0, channels=1, bend=0.0, start=0.0):
    """Noise through 1%-damped modes with sine shapes. `bend` skews the shapes, as damage does."""
    random, count = np.random.default_rng(seed), round(seconds * rate_hz)
    along = (np.arange(channels) + 0.4) / channels
    samples = 0.05 * random.normal(size=(channels, count))
    for order, hz in enumerate(np.atleast_1d(modes_hz), 1):
        turn = 2 * np.pi * hz / rate_hz
        decay = np.exp(-0.01 * turn)
        mode = lfilter([1], [1, -2 * decay * np.cos(turn), decay**2], random.normal(size=2 * count))
        shape = np.sin(order * np.pi * along) * (1 + bend * along)
        samples += np.outer(shape, mode[count:] / mode.std())
    names = tuple(f"a{number}" for number in range(channels))
    return Record(start, rate_hz, names, ("m/s2",) * channels, samples)


def cases(site, counts, hz=HZ):
    """`counts` is the number of records for each label."""
    return [
        Case((site, label, n), label, f"{label}{n}", site, partial(ringing, hz[label], seed))
        for label, count in counts.items()
        for n in range(count)
        for seed in [[*f"{site}{label}".encode(), n]]
    ]


@dataclass
class Growing:
    """A site's cases, to which a test can add."""

    held: list

    def revision(self):
        return len(self.held)

    def cases(self):
        return self.held


def ringing_task(**settings):
    model = {"kind": "vibration", "labels": list(HZ), "normal": "healthy"}
    defaults = {
        "name": "t",
        "model": model | {"window_s": 4, "max_hz": 20, "bands": 16},
        "merge": {"deadline_s": DEADLINE_S},
        "training": {"min_interval_s": 0},
        "compression": {"codec": "none"},
    }
    return Task.model_validate(overlay(defaults, settings))


def site_of(task, held, name="site"):
    """With its own statistics in its network."""
    context = TrainingContext(first_model(task))
    data = context.preparer.site_data(held, task.training, held_out.choose(task, held))
    site = SiteModel(name, task, context.kind, context.network, data)
    site.observe_statistics()
    return site


def learning_fleet(task, sources, regions=2):
    """`sources` gives each gateway's cases, or a function from the gateway to its source."""
    fleet = Fleet(task, first_model(task), list(sources), regions)
    restart(fleet, sources)
    return fleet


def restart(fleet, sources):
    """New learners, which have only their databases to go on."""
    for node in fleet.gateways:
        held = sources[node.name]
        source = held(node) if callable(held) else FixedSource(held)
        node.work = Learner(node.name, node.database, fleet.clock, source).step


def rounds(fleet, count, **links):
    for _ in range(count):
        fleet.round(**links)
    return fleet.latest()


def serving(fleet, name):
    """What a gateway says of its served model, and the model."""
    with gateway(fleet, name).database.read() as db:
        return served.about(db, "t"), served.model_file(db, task_store.get(db, "t"))


def accuracy(model, hz=HZ):
    """On fresh records of every label."""
    kind, network = network_of(model)
    fresh = cases("fresh", dict.fromkeys(hz, 5), hz)
    answers = [kind.answer(network(kind.inputs(case.read())).detach()) for case in fresh]
    return np.mean(
        [answer.label == case.label for answer, case in zip(answers, fresh, strict=True)]
    )
