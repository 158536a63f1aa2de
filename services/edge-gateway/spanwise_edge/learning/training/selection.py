"""Chooses which model a site serves, by comparing candidates on its held-out data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pydantic import BaseModel

from spanwise.federation import payload
from spanwise.federation.layout import Tensors
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.classifier import FEWEST_HELD_OUT
from spanwise.federation.update import Base
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Database
from spanwise_edge.learning import served
from spanwise_edge.learning.models.classification import Classification
from spanwise_edge.learning.models.examples import Examples
from spanwise_edge.learning.models.kind import Score, of_network
from spanwise_edge.learning.training import notes
from spanwise_edge.learning.training.site_model import SiteModel

_STANDARD_ERRORS = 1.0
_FEWEST_CASES = 2
_COLLAPSE = 0.4

_MOST_ROUNDS_AT_ONCE = 30

_MOST_ALARMS = 1 / 3
"""The share of a structure's recent data that a model may call faulty and still be served."""
_FEWEST_RECENT = 5
_RECHECK_S = 600.0


def no_worse(new: Score, old: Score | None, tolerance: float) -> bool:
    """Return whether `new` is no worse than `old`. A small fall is put down to chance only if the
    loss fell too, so falls cannot add up."""
    if not math.isfinite(new.value):
        return False
    if old is None:
        return new.value > new.chance
    return new.value >= old.value or (new.loss <= old.loss and new.value >= old.value - tolerance)


def could_be_beaten(site_model: SiteModel, score: Score | None) -> bool:
    if (
        score is None
        or not len(site_model.data.train)
        or site_model.data.held_out.cases[-1] + 1 < _FEWEST_CASES
    ):
        return False
    return score.complete and score.value < 1


def is_better(site_model: SiteModel, new: Tensors, old: Tensors) -> bool:
    """Return whether the score rises, and the loss falls by more than its standard error."""
    held, kind = site_model.data.held_out, site_model.kind
    ours, theirs = site_model.outputs(new, held), site_model.outputs(old, held)
    if not kind.score(ours, held).value > kind.score(theirs, held).value:
        return False
    saved = kind.losses(theirs, held.targets) - kind.losses(ours, held.targets)
    by_case = np.bincount(held.cases, (saved * kind.row_weights(held)).numpy())
    error = by_case.std() / math.sqrt(max(len(by_case) - 1, 1))
    return not by_case.mean() <= _STANDARD_ERRORS * error  # true if the old loss is NaN


def should_stay(site_model: SiteModel, present: Tensors, new: Tensors, score: Score | None) -> bool:
    """Return whether the served model is so much better here that `new` must wait.

    Where a class is missing, only a collapse counts. A model that learns to see that class will
    sometimes see it wrongly, and here that is all that shows.
    """
    if score is None:
        return False
    old = site_model.score(present)
    assert old is not None
    margin = 0.0 if score.complete else _COLLAPSE
    return old.value > score.value + margin and is_better(site_model, present, new)


def reportable(score: Score | None) -> float | None:
    return max(score.value, -1e6) if score and math.isfinite(score.value) else None


def claimable(site_model: SiteModel, score: Score | None) -> float | None:
    """Return the score, unless the held-out data has too little that is normal, or faulty."""
    kind = site_model.kind
    if score and isinstance(kind, Classification):
        counts = np.sum(score.figures["confusion"], axis=1)
        first = counts.max() if kind.normal is None else counts[kind.labels.index(kind.normal)]
        if min(first, counts.sum() - first) < FEWEST_HELD_OUT:
            return None
    return reportable(score)


def raises_false_alarms(
    site_model: SiteModel, new: Tensors, present: Tensors, recent: Examples
) -> bool:
    """Return whether a model would raise alarms on much of this recent data, where the one in
    service does not. Each is given as it is served, with its threshold."""
    kind, recall = site_model.kind, site_model.task.alarms.recall

    def alarms(tensors: Tensors) -> bool:
        assert isinstance(kind, Classification)
        probabilities, _ = kind.by_case(site_model.outputs(tensors, recent), recent)
        return bool(kind.alarms(probabilities, tensors, recall).mean() > _MOST_ALARMS)

    if len(np.unique(recent.cases)) < _FEWEST_RECENT:
        return False
    return alarms(new) and not (present and alarms(present))


@dataclass(frozen=True)
class ServingChoice:
    source: str
    tensors: Tensors
    score: Score | None
    alone: Score | None = None
    """The score of the model that the site trained alone, if it was tried."""


def from_fleet(site_model: SiteModel, version: Tensors, rounds: int) -> ServingChoice:
    """Return the fleet's version as a choice, first fitting any personal head to it."""
    if not site_model.has_personal_head or not len(site_model.data.train):
        return ServingChoice("global", version, site_model.score(version))
    site_model.load(version)
    with site_model.network.training_only(head=True):
        fitted = version | site_model.descend(_personal_rounds(site_model, rounds))
    return ServingChoice("personal", fitted, site_model.score(fitted))


def best(
    site_model: SiteModel, fleet: ServingChoice, rounds: int, alone: Callable[[], Tensors]
) -> ServingChoice:
    """Return the fleet's model, unless the held-out data shows that another is better here.

    Data that lacks a class cannot show that: a model blind to the class would lose nothing on it.
    """
    personal = site_model.task.personal
    if personal == "none" or not could_be_beaten(site_model, fleet.score):
        return fleet
    candidates = {"local": alone()}
    if personal == "fine-tune" and not site_model.task.model.is_solved:
        candidates = {"personal": fine_tuned(site_model, fleet.tensors, rounds)} | candidates
    chosen = fleet
    for source, tensors in candidates.items():
        if is_better(site_model, tensors, chosen.tensors):
            chosen = ServingChoice(source, tensors, site_model.score(tensors))
    return replace(chosen, alone=site_model.score(candidates["local"]))


def fine_tuned(site_model: SiteModel, version: Tensors, rounds: int) -> Tensors:
    site_model.load(version)
    return site_model.descend(_personal_rounds(site_model, rounds))


def train_alone(site_model: SiteModel, start: Tensors, rounds: range) -> Tensors:
    """Return what this site's data gives by itself, with the task's recipe."""
    site_model.load(start)
    site_model.observe_statistics()
    return site_model.descend(rounds)


def _personal_rounds(site_model: SiteModel, after: int) -> range:
    return range(after, after + site_model.task.method.personal_rounds)


class _Considered(BaseModel):
    stable: Base | None = None
    revision: int | None = None
    orders: int = 0
    ordered: Base | None = None
    """The version that an operator chose. While it is stable, no other model replaces it."""
    held_at: float | None = None
    """When `stable` was last kept out of service for its false alarms."""


class _Alone(BaseModel):
    rounds: int = 0


class Serving:
    def __init__(self, database: Database, start: Tensors, now: float) -> None:
        self._now = now
        self._database = database
        self._start = start

    def is_due(self, state: TaskState, revision: int | None) -> bool:
        done, progress = self._considered(state), state.progress
        news = (progress.stable, progress.orders, revision)
        rechecks = done.held_at is not None and abs(self._now - done.held_at) > _RECHECK_S
        is_news = news != (done.stable, done.orders, done.revision)
        return progress.stable is not None and (is_news or rechecks)

    def consider(
        self,
        state: TaskState,
        site_model: SiteModel,
        version: Tensors,
        revision: int | None,
        recent: Callable[[], list[Examples]],
    ) -> None:
        """Choose and store what to serve. `version` is `stable`, with any personal head."""
        progress, before = state.progress, self._considered(state)
        assert progress.stable is not None
        ordered = progress.stable if progress.orders != before.orders else before.ordered
        number = progress.stable.number
        chosen = from_fleet(site_model, version, progress.rounds)
        done = _Considered(
            stable=progress.stable, revision=revision, orders=progress.orders, ordered=ordered
        )
        with self._database.read() as db:
            about = served.about(db, state.name)
            present = served.tensors(db, state.name) if about else {}
        if is_free := ordered != progress.stable:
            alone = partial(self._train_alone, state, site_model)
            chosen = best(site_model, chosen, progress.rounds, alone)
            if about and should_stay(site_model, present, chosen.tensors, chosen.score):
                number = about.version
                chosen = ServingChoice(
                    about.source, present, site_model.score(present), chosen.alone
                )
        tensors = _with_private(site_model, chosen.tensors)
        # New labels change the threshold, and any personal model, under the same version's number.
        if is_free and any(
            raises_false_alarms(site_model, tensors, present, each) for each in recent()
        ):
            self._hold(state, done, number, about is not None and about.version == number)
            return
        about = served.Served(
            version=number,
            source=chosen.source,
            score=claimable(site_model, chosen.score),
            local_score=claimable(site_model, chosen.alone),
        )
        with self._database.write() as db:
            served.replace(db, state.name, about, tensors)
            notes.change(db, state.name, false_alarms=None)
            stored.put(db, f"considered/{state.name}", done.model_dump())

    def _hold(self, state: TaskState, done: _Considered, number: int, is_served: bool) -> None:
        what = "adapted to the newest labels, since it then" if is_served else "served, since it"
        reason = (
            f"version {number} is not {what} calls much of the recent data here faulty: "
            "inspect the structure and label that data, or promote the version by hand"
        )
        done.held_at = self._now
        with self._database.write() as db:
            notes.change(db, state.name, false_alarms=reason)
            stored.put(db, f"considered/{state.name}", done.model_dump())

    def _considered(self, state: TaskState) -> _Considered:
        with self._database.read() as db:
            return _Considered(**stored.get(db, f"considered/{state.name}", {}))

    def _train_alone(self, state: TaskState, site_model: SiteModel) -> Tensors:
        """Carries on from last time, keeping pace with the fleet's rounds."""
        with self._database.read() as db:
            kept = blobs.read(db, f"alone/{state.name}")
        done = payload.read_header(_Alone, kept).rounds if kept else 0
        until = min(max(state.progress.rounds, done + 1), done + _MOST_ROUNDS_AT_ONCE)
        start = payload.read_tensors(kept) if kept else self._start
        reached = train_alone(site_model, start, range(done, until))
        with self._database.write() as db:
            blobs.put(db, f"alone/{state.name}", payload.pack(_Alone(rounds=until), reached))
        return reached


def _with_private(site_model: SiteModel, tensors: Tensors) -> Tensors:
    held = site_model.data.held_out
    calibrated = (
        site_model.kind.calibrate(site_model.outputs(tensors, held), held) if len(held) else {}
    )
    return of_network(tensors) | dict(site_model.kind.private) | calibrated
