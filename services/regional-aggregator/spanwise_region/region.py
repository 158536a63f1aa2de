"""A region: merges its gateways, and forwards the result as one update.

While the cloud answers, the region publishes nothing of its own: it holds each merge as a draft
and hands the cloud's next version on, so that the tiers give the flat mean. When the cloud is away
it publishes its drafts and carries on, and its update grows to hold all of those rounds.

Of a solved task it only forwards sums: each site's class sums, and one scatter for them all.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from spanwise.errors import Conflict, SpanwiseError
from spanwise.federation import reports, versions
from spanwise.federation.aggregator import merging, rounds, slots, summing
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.aggregator.merging import Merged
from spanwise.federation.aggregator.summing import Summed
from spanwise.federation.heartbeats import Tallier
from spanwise.federation.layout import Layout
from spanwise.federation.model_file import ModelFile
from spanwise.federation.sync import Answer, Call
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.merge import Merge
from spanwise.federation.update import Base, SumsHeader, Update
from spanwise.federation.uplink import sending
from spanwise.federation.uplink.outbox import Outbox
from spanwise.federation.uplink.parent import Parent
from spanwise.federation.uplink.uplink import Uplink
from spanwise.node.access.accounts import Account
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise.node.store.database import Clock, Connection, Database

_KEEP_VERSIONS = 8
_PATIENCE = 2
"""How many of the cloud's deadlines to wait for its answer."""


class _Work(BaseModel):
    """What the region has merged since it last took a version from the cloud."""

    merges: int = 0
    rounds: int = 0
    """Of training, whether between those merges or at gateways that were away."""
    sites: dict[str, float] = {}
    draft: dict[str, Any] | None = None
    """The record of the merge that is not yet published. Its change is the residual."""
    draft_trained: bool = False


class Region(Aggregator):
    """The aggregator that merges a region's gateways, and sends the result to the cloud."""

    def __init__(self, name: str, database: Database, clock: Clock, parent: Parent) -> None:
        super().__init__(name, database, clock)
        self.uplink = Uplink(database, parent, self._adopted, rounds.least_allowance_bytes)
        self.uplink.tallier = self._tallier = Tallier(clock)
        self.wake_link: Callable[[], None] = lambda: None
        """Called after each tick. A service points it at its link."""

    def sync_all(self, calls: Sequence[tuple[Account, Call]]) -> list[Answer | SpanwiseError]:
        answers = super().sync_all(calls)
        posted = (report for _, call in calls for report in call.reports)
        self._tallier.heard(report.body for report in posted if report.kind == reports.STATUS)
        return answers

    def tick(self) -> float:
        due = super().tick()
        self.wake_link()
        return due

    def waiting_for(self, db: Connection, state: TaskState) -> str:
        if self._held_until(db, state) > self.clock():
            return "the cloud's answer to its last update"
        if sending.first_model_is_waiting(db, state):
            return "its first model to reach the cloud"
        return super().waiting_for(db, state)

    def _begin(
        self,
        db: Connection,
        state: TaskState,
        first: ModelFile,
        layout: Layout,
        weights: np.ndarray,
        by: str,
    ) -> None:
        if sending.first_model_is_waiting(db, state):
            raise Conflict(f"task {state.name!r} already has a first model on its way to the cloud")
        blobs.put(db, sending.seed_blob(state.name), first.to_bytes())

    def _next_due(self, db: Connection, state: TaskState, now: float) -> float:
        if state.progress.idle == rounds.has_trainers(db, state, now) or _must_resend(db, state):
            return now
        if (held_until := self._held_until(db, state)) > now:
            return held_until
        return now if _load(db, state).draft else super()._next_due(db, state, now)

    def _advance(self, db: Connection, state: TaskState, now: float) -> None:
        state.progress.idle = not rounds.has_trainers(db, state, now)
        if _must_resend(db, state):
            self._deliver_sums(db, state, summing.add_up(db, state))
        if self._held_until(db, state) <= now and not _load(db, state).draft:
            super()._advance(db, state, now)
        if self._held_until(db, state) <= now:
            self._publish_draft(db, state)

    def _held_until(self, db: Connection, state: TaskState) -> float:
        if state.task.model.is_solved:
            return -math.inf
        if self.uplink.failure or state.progress.finished or not Outbox(db, state).state.unmerged:
            return -math.inf
        since = stored.get(db, f"unanswered/{state.name}", 0.0)
        return since + _PATIENCE * state.task.merge_of(regions=True).deadline_s

    def _deliver(
        self, db: Connection, state: TaskState, model: np.ndarray, merged: Merged, settings: Merge
    ) -> None:
        anchor, size, work = state.progress.anchor, state.layout.trained, _load(db, state)
        assert anchor is not None
        merging.add_residual(db, state, merged.change)
        blobs.put(db, merging.residual_blob(state.name), merged.change)
        work.merges += merged.trained
        work.rounds = max(work.rounds + merged.trained, merged.rounds)
        work.sites |= {site: max(weight, 1e-9) for site, weight in merged.sites.items()}
        work.draft, work.draft_trained = merged.record() | {"created": self.clock()}, merged.trained
        _save(db, state, work)

        if state.head != anchor:
            merged.change[:size] += (
                model[:size] - versions.vector(db, state.name, anchor.hash)[:size]
            )
        update = Update(
            base=anchor,
            weight=min(sum(work.sites.values()), 1e15),
            rounds=work.rounds,
            steps=merged.steps,
            metrics=merged.metrics,
            sites=work.sites,
            shares={s: min(1.0, v) for s, v in merged.shares.items()} if work.merges <= 1 else {},
            population=min(max(merged.population, 1e-9), 1e15),
        )
        outbox = Outbox(db, state)
        if not outbox.state.unmerged:
            stored.put(db, f"unanswered/{state.name}", self.clock())
        outbox.put(update, merged.change)

    def _deliver_sums(self, db: Connection, state: TaskState, summed: Summed) -> None:
        outbox, counts = Outbox(db, state), summed.sums.counts
        urgent = summed.urgent or outbox.state.lost
        header = SumsHeader(classes=counts.shape[1], parts=summed.parts, urgent=urgent)
        update = Update(base=state.head, weight=min(max(counts.sum(), 1), 1e15), sums=header)
        outbox.put(update, summed.sums.vector())

    def _publish_draft(self, db: Connection, state: TaskState) -> None:
        work = _load(db, state)
        if work.draft is None:
            return
        model = versions.vector(db, state.name, state.head.hash)
        change = blobs.floats(db, merging.residual_blob(state.name)).copy()
        state.progress.rounds += work.draft_trained
        merging.publish_change(db, state, self.name, model, change, work.draft)
        merging.prune(db, state, _keep(state), records=False)
        work.draft = None
        _save(db, state, work)

    def _adopted(self, db: Connection, state: TaskState, before: Base | None) -> None:
        # Whatever the draft and the residual held is in the update that went to the cloud.
        blobs.delete(db, merging.residual_blob(state.name))
        _save(db, state, _Work())
        if before and before.epoch != state.head.epoch:
            slots.clear(db, state)
        merging.prune(db, state, _keep(state), records=False)


def _must_resend(db: Connection, state: TaskState) -> bool:
    if not state.task.model.is_solved or state.progress.finished:
        return False
    return Outbox(db, state).must_resend and slots.count(db, state.name) > 0


def _keep(state: TaskState) -> int:
    return min(state.task.keep_versions, _KEEP_VERSIONS)


def _load(db: Connection, state: TaskState) -> _Work:
    return _Work(**stored.get(db, f"work/{state.name}", {}))


def _save(db: Connection, state: TaskState, work: _Work) -> None:
    stored.put(db, f"work/{state.name}", work.model_dump())
