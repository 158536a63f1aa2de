"""A site's vote on a candidate, and the evidence that goes with it."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from spanwise.federation import payload
from spanwise.federation.layout import Tensors
from spanwise.federation.report_types import ClassResult, Vote
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import Base
from spanwise.node.store import blobs
from spanwise.node.store.database import Database
from spanwise_edge.learning.models.classification import Classification
from spanwise_edge.learning.models.examples import Examples
from spanwise_edge.learning.models.kind import Score
from spanwise_edge.learning.training import selection
from spanwise_edge.learning.training.site_model import SiteModel

_TRAINED_CASES_A_CLASS = 20
_MOST_CLASSES = 200
"""So many fit in a report."""


class _Best(BaseModel):
    """The stable version that has done best here since an operator last chose one."""

    version: Base
    orders: int


def vote_on(
    database: Database, state: TaskState, site_model: SiteModel, tensors: Callable[[Base], Tensors]
) -> Vote:
    """Judge the candidate against the stable version, and against the best that ever was."""
    candidate, stable, data = state.progress.candidate, state.progress.stable, site_model.data
    assert candidate is not None
    # Training data flatters a model, but still shows one that is broken.
    examples = data.held_out if len(data.held_out) else data.train
    new, old = tensors(candidate), tensors(stable) if stable else None
    if (score := site_model.score(new, examples)) is None:
        return Vote(version=candidate, no_worse=None)
    tolerance, before = state.task.gate.tolerance, site_model.score(old, examples) if old else None
    verdict = selection.no_worse(score, before, tolerance)
    # A few held-out examples cannot show a slow decline, so some that were trained on join them.
    sample = Examples.chain([p for p in (data.held_out, _newest_cases(site_model)) if len(p)])
    lower_loss = False
    if old:
        ours, best = (
            _scored(site_model, new, sample),
            _best(database, state, site_model, sample, old),
        )
        verdict &= ours.value >= best.value - tolerance or ours.loss <= best.loss
        lower_loss = ours.loss < best.loss
    return Vote(
        version=candidate,
        no_worse=verdict,
        lower_loss=lower_loss,
        score=selection.reportable(score) if len(data.held_out) else None,
        classes=_class_results(site_model, new, old, sample) if math.isfinite(score.value) else {},
    )


def _scored(site_model: SiteModel, tensors: Tensors, examples: Examples) -> Score:
    return site_model.kind.score(site_model.outputs(tensors, examples), examples)


def _best(
    database: Database,
    state: TaskState,
    site_model: SiteModel,
    examples: Examples,
    stable: Tensors,
) -> Score:
    """Return the best version's score on today's data. If `stable` has matched it, keep that."""
    assert state.progress.stable is not None
    score = _scored(site_model, stable, examples)
    present, name = _Best(version=state.progress.stable, orders=state.progress.orders), state.name
    with database.read() as db:
        kept = blobs.read(db, f"best/{name}")
    about = payload.read_header(_Best, kept) if kept else None
    if about and about != present and about.orders == present.orders:
        best = _scored(site_model, payload.read_tensors(kept), examples)
        if best.value > score.value:
            return best
    if about != present:
        with database.write() as db:
            blobs.put(db, f"best/{name}", payload.pack(present, stable))
    return score


def _class_results(
    site_model: SiteModel, new: Tensors, old: Tensors | None, examples: Examples
) -> dict[str, ClassResult] | None:
    kind, data = site_model.kind, site_model.data
    if not isinstance(kind, Classification):
        return None
    said, truth = site_model.answers(new, examples)
    said_before = site_model.answers(old, examples)[0] if old else np.full(len(said), -1)
    is_held_out = np.arange(len(truth)) < len(np.unique(data.held_out.cases))
    is_detected = said == truth
    if kind.normal is not None:
        normal = kind.labels.index(kind.normal)
        is_detected = (said == normal) == (truth == normal)
    counted = {
        "held_out": is_held_out,
        "detected": is_held_out & is_detected,
        "cases": np.ones(len(truth), bool),
        "right": said == truth,
        "right_before": said_before == truth,
    }
    return {
        kind.labels[label]: ClassResult(
            **{name: int(flags[truth == label].sum()) for name, flags in counted.items()}
        )
        for label in np.unique(truth)[:_MOST_CLASSES]
    }


def _newest_cases(site_model: SiteModel) -> Examples:
    """Return the newest training cases of each class. Other kinds of model have one class."""
    if not len(train := site_model.data.train):
        return train
    is_classifier = isinstance(site_model.kind, Classification)
    targets = train.targets.numpy() if is_classifier else np.zeros(len(train))
    newest = [np.unique(train.cases[targets == t])[-_TRAINED_CASES_A_CLASS:] for t in set(targets)]
    return train.take(np.flatnonzero(np.isin(train.cases, np.concatenate(newest))))
