"""The aggregator that the cloud and every region run. They differ in where a merge goes.

So that replicas cannot deadlock, locks are taken on tasks, then on accounts, each by name, and last
on the revision.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from spanwise.access.accounts import Account
from spanwise.aggregator import deliveries, first_model, merging, quarantine, rounds, slots, uploads
from spanwise.aggregator.deliveries import Delivery
from spanwise.aggregator.merging import Merged
from spanwise.aggregator.visit import Visit
from spanwise.errors import (
    BadInput,
    Conflict,
    Restart,
    SpanwiseError,
    Unavailable,
)
from spanwise.federation import reports, revision, tasks, versions
from spanwise.federation.model_file import ModelFile
from spanwise.federation.parcel import Bytes
from spanwise.federation.sync import Answer, Call
from spanwise.federation.tasks import TaskState
from spanwise.federation.update import Receipt
from spanwise.federation.vote import VOTE
from spanwise.secure import opened
from spanwise.store.database import Clock, Connection, Database
from spanwise.tasks.merge import Merge

log = logging.getLogger(__name__)
T = TypeVar("T")


class Aggregator(ABC):
    def __init__(self, name: str, database: Database, clock: Clock) -> None:
        self.name = name
        self.database = database
        self.clock = clock
        self.wake: Callable[[], None] = lambda: None
        """Called when `tick` may have work. A service points it at its merge loop."""
        self._failures: dict[str, str] = {}

    def sync(self, child: Account, call: Call) -> Answer:
        """Store the child's reports, and offer it what it lacks."""
        return _only(self.sync_all([(child, call)]))

    def sync_all(self, calls: Sequence[tuple[Account, Call]]) -> list[Answer | SpanwiseError]:
        """In one commit. A refusal affects no other."""
        answers: list[Answer | SpanwiseError] = []
        visits, now = [], self.clock()
        with self.database.read() as db:
            states = tasks.every(db)
            for child, call in calls:
                try:
                    visits.append(Visit(db, states, child, call, now))
                    answers.append(visits[-1].answer)
                except SpanwiseError as refusal:
                    answers.append(refusal)
        if to_note := [visit for visit in visits if visit.has_news]:
            with self.database.write() as db:
                for visit in sorted(to_note, key=lambda visit: visit.child.name):
                    visit.note(db)
                if any(visit.toggled for visit in to_note):
                    revision.advance(db)
        if any(visit.may_move_a_round for visit in visits):
            self.wake()
        return answers

    def accept(
        self, child: Account, task: str, payload: Bytes, update_id: str = "", offset: int = 0
    ) -> Receipt:
        """Store an update durably. With `update_id`, `payload` is that upload from `offset` on."""
        return _only(self.accept_all([Delivery(child, task, payload, update_id, offset)]))

    def accept_all(self, crowd: Sequence[Delivery]) -> list[Receipt | SpanwiseError]:
        answers = deliveries.store(self.database, crowd, self.clock)
        self.wake()
        return answers

    def seed(self, task: str, model_file: Bytes, by: str) -> None:
        """Give a task its first model. The first one wins."""
        first = ModelFile.from_bytes(model_file)
        with self.database.write() as db:
            state = tasks.lock(db, task)
            first_model.check(state, first)
            self._begin(db, state, first, by)
            uploads.discard_all(db, task)
        self.wake()

    def accept_seed(self, delivery: Delivery) -> None:
        """A first model, which may come in pieces as an update does."""
        child, task = delivery.child.name, delivery.task
        try:
            self.seed(task, deliveries.whole(self.database, delivery)[1], child)
        except (BadInput, Conflict) as refusal:
            if not isinstance(refusal, Restart):
                with self.database.write() as db:
                    uploads.discard(db, task, child)
            raise

    def tick(self) -> float:
        """Do whatever is due. Returns when the next deadline falls."""
        quarantine.enforce(self.database, self.name)
        with self.database.read() as db:
            now = self.clock()
            due = {state.name: self._next_due(db, state, now) for state in tasks.every(db)}
        failures = {}
        for name in [name for name, when in due.items() if when <= now]:
            try:
                with self.database.write() as db:
                    state = tasks.lock(db, name)
                    self._advance(db, state, self.clock())
                    tasks.save(db, state)
                    due[name] = self._next_due(db, state, self.clock())
            except Unavailable:
                raise
            except Exception as error:  # one broken task must not stop the others
                failures[name] = str(error)[:300] or type(error).__name__
                if failures[name] != self._failures.get(name):
                    is_fault = not isinstance(error, SpanwiseError)
                    log.error("task %s cannot merge: %s", name, error, exc_info=is_fault)
                del due[name]
        self._failures = failures
        return min(due.values(), default=math.inf)

    def forget(self, db: Connection, child: str) -> None:
        """For a revocation: nothing that the child sent counts in a later merge."""
        for state in tasks.every(db):
            slots.clear(db, tasks.lock(db, state.name), child)
            uploads.discard(db, state.name, child)
        rounds.forget(db, child)
        reports.forget(db, VOTE, child)
        revision.advance(db)

    def waiting_for(self, db: Connection, state: TaskState) -> str:
        if state.progress.finished:
            return f"nothing: {state.progress.finished}"
        if state.progress.head is None:
            return "a first model, from a gateway or from `spanwise task seed`"
        if failure := self._failures.get(state.name):
            return f"an operator, since its merge fails: {failure}"
        now = self.clock()
        return opened.waiting_for(db, state, now) or rounds.current(db, state, now).describe(now)

    @abstractmethod
    def _begin(self, db: Connection, state: TaskState, first: ModelFile, by: str) -> None:
        """Take a first model that has passed its checks."""

    @abstractmethod
    def _deliver(
        self, db: Connection, state: TaskState, model: np.ndarray, merged: Merged, settings: Merge
    ) -> None:
        """Take a merge's result, in the transaction that spent its updates."""

    def _next_due(self, db: Connection, state: TaskState, now: float) -> float:
        if state.progress.finished or state.progress.head is None:
            return math.inf
        if opened.is_ready(db, state):
            return now
        current = rounds.current(db, state, now)
        return now if current.is_due(now) else current.deadline

    def _advance(self, db: Connection, state: TaskState, now: float) -> None:
        if state.progress.finished or state.progress.head is None:
            return
        if opened.is_ready(db, state):
            model = versions.vector(db, state.name, state.head.hash)
            self._deliver(db, state, model, opened.merge(db, state, model), state.task.merge)
            return
        current = rounds.current(db, state, now)
        if current.is_due(now):  # asked again under the lock: a replica may have merged meanwhile
            model = versions.vector(db, state.name, state.head.hash)
            merged = merging.merge(db, state, model, current.settings, now)
            self._deliver(db, state, model, merged, current.settings)


def _only(answers: Sequence[T | SpanwiseError]) -> T:
    (answer,) = answers
    if isinstance(answer, SpanwiseError):
        raise answer
    return answer
