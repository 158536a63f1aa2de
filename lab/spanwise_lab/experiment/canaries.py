"""Measures how well the best-placed attacker can tell whether one file was trained on.

A canary is a made-up file with a feature of its own, so it leaves the clearest mark that clipping
allows. A coin decides whether each is at the site. The attacker is the aggregator: it knows every
canary, and reads the marks off the model that the site's updates alone have made.
"""

from typing import Any

import numpy as np
import torch
from scipy import stats

from spanwise.federation.tasks.task import Task
from spanwise.settings import parse
from spanwise_edge.learning.models.examples import Case, RowCache, Rows
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import Learner, TrainingContext
from spanwise_edge.learning.training.privacy.accountant import gaussian_epsilon
from spanwise_lab.experiment.fleet import DEADLINE_S, Fleet
from spanwise_lab.experiment.study import FixedSource

_PIECES = 3
"""Each canary is cut into pieces, which would show if they were clipped apart."""
_CONFIDENCE = 0.99
_AUDITED = {
    "name": "canaries",
    "model": {"kind": "vibration", "labels": ["a", "b"], "bands": 511},
    "training": {"epochs": 2, "held_out": 0, "min_interval_s": 0},
    "merge": {"deadline_s": DEADLINE_S},
}


def audit(epsilon: float, runs: int, **privacy: Any) -> dict[str, Any]:
    """Return the ε that the attack reaches, with its interval, if the marks are Gaussian."""
    settings = _AUDITED | {"privacy": {"epsilon": epsilon, "rounds": 3} | privacy}
    task = parse(Task, settings, "audit")
    trials = [_marks(task, np.random.default_rng(run)) for run in range(runs)]
    marks, present = map(np.concatenate, zip(*trials, strict=True))
    inside, outside = marks[present], marks[~present]
    separation = (inside.mean() - outside.mean()) / outside.std()
    margin = stats.norm.ppf(_CONFIDENCE) * np.sqrt(1 / len(inside) + 1 / len(outside))
    low, found, high = (
        gaussian_epsilon(separation + side * margin, task.privacy.delta) for side in (-1, 0, 1)
    )
    return {
        "epsilon": epsilon,
        "measured": found,
        "at_least": low,
        "at_most": high,
        "canaries": len(marks),
        "guessed_right": float(np.mean((marks > np.median(marks)) == present)),
        "holds": low <= epsilon,
    }


def _marks(task: Task, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each canary's mark on the final model, and whether it was there."""
    first = first_model(task)
    count: int = first.tensors["head.weight"].shape[1]
    present, features = random.random(count) < 0.5, torch.eye(count)
    rows: RowCache = {}
    cases = []
    for n in np.flatnonzero(present).tolist():
        for piece in range(_PIECES):
            rows[n, piece] = Rows(features[n : n + 1], torch.tensor([n % 2]))
            cases.append(Case((n, piece), "ab"[n % 2], str(n), "site", lambda: None, file=n))
    fleet = Fleet(task, first, ["site"], regions=0)
    site, context = fleet.gateways[0], TrainingContext(first, data_changes=False, rows=rows)
    source = FixedSource(cases)
    site.work = Learner("site", site.database, fleet.clock, source, context, serves=False).step
    for _ in range(task.privacy.rounds):
        fleet.round()
    weights = fleet.latest().tensors["head.weight"]
    marks = (weights[1] - weights[0]) * np.where(np.arange(count) % 2, 1, -1)
    return marks / marks[~present].std(), present
