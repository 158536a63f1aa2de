"""The aggregator that the cloud and every region run, and the loop that runs it.

So that replicas cannot deadlock, locks are taken on tasks, then on accounts, each by name, and last
on the revision.
"""

import asyncio
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from spanwise.errors import BadInput, Conflict, Restart, SpanwiseError, Unavailable
from spanwise.federation import reports, task_store, versions
from spanwise.federation.aggregator import intake, merging, quarantine, rounds, slots, summing
from spanwise.federation.aggregator.cohorts import unmask
from spanwise.federation.aggregator.intake import Delivery
from spanwise.federation.aggregator.merging import Merged
from spanwise.federation.aggregator.summing import Summed
from spanwise.federation.aggregator.sync_request import SyncBatch, SyncRequest
from spanwise.federation.layout import Layout
from spanwise.federation.model_file import ModelFile
from spanwise.federation.payload import Bytes
from spanwise.federation.reports import VOTE
from spanwise.federation.sync import Answer, Call
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.merge import Merge
from spanwise.federation.update import Receipt
from spanwise.node.access.accounts import Account
from spanwise.node.loops import Loop
from spanwise.node.store.database import Clock, Connection, Database

log = logging.getLogger(__name__)
T = TypeVar("T")
_POLL_S = 1.0
"""Another replica's work, and a child falling silent, are noticed within this time."""
_REST = 8
"""Each arrival wakes the loop, and each look reads every child. After a look that finds nothing
due, it rests this many times as long, so that looking cannot starve the updates."""
_FREE_LOOK_S = 0.001


class Aggregator(ABC):
    """Takes its children's updates and reports, and merges the updates when they are due."""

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
        """Answer several sync calls in one commit. A refusal affects no other call."""
        answers: list[Answer | SpanwiseError] = []
        requests, now = [], self.clock()
        with self.database.read() as db:
            batch = SyncBatch(db, now)
            for child, call in calls:
                try:
                    requests.append(SyncRequest(batch, child, call))
                    answers.append(requests[-1].answer)
                except SpanwiseError as refusal:
                    answers.append(refusal)
        if to_note := [request for request in requests if request.has_news]:
            with self.database.write() as db:
                for request in sorted(to_note, key=lambda request: request.child.name):
                    request.note(db)
                if any(request.toggled for request in to_note):
                    task_store.advance_revision(db)
        if any(request.may_move_a_round for request in requests):
            self.wake()
        return answers

    def accept(
        self, child: Account, task: str, payload: Bytes, update_id: str = "", offset: int = 0
    ) -> Receipt:
        """Store an update durably. With `update_id`, `payload` is that upload from `offset` on."""
        return self.accept_one(Delivery(child, task, payload, update_id, offset))

    def accept_one(self, delivery: Delivery) -> Receipt:
        return _only(self.accept_all([delivery]))

    def accept_all(self, batch: Sequence[Delivery]) -> list[Receipt | SpanwiseError]:
        answers = intake.store_deliveries(self.database, batch, self.clock)
        self.wake()
        return answers

    def seed(self, task: str, model_file: Bytes, by: str) -> None:
        """Give a task its first model. The first one wins."""
        first = ModelFile.from_bytes(model_file)
        with self.database.write() as db:
            state = task_store.lock(db, task)
            self._begin(db, state, first, *intake.check_first_model(state, first), by)
            intake.discard_uploads(db, task)
        self.wake()

    def accept_seed(self, delivery: Delivery) -> None:
        """Take a first model, which may come in pieces as an update does."""
        child, task = delivery.child.name, delivery.task
        try:
            self.seed(task, intake.whole_upload(self.database, delivery)[1], child)
        except (BadInput, Conflict) as refusal:
            if not isinstance(refusal, Restart):
                with self.database.write() as db:
                    intake.discard_upload(db, task, child)
            raise

    def tick(self) -> float:
        """Do whatever is due, and return when the next deadline falls."""
        quarantine.enforce(self.database, self.name)
        with self.database.read() as db:
            now = self.clock()
            due = {state.name: self._next_due(db, state, now) for state in task_store.every(db)}
        failures = {}
        for name in [name for name, when in due.items() if when <= now]:
            try:
                with self.database.write() as db:
                    state = task_store.lock(db, name)
                    self._advance(db, state, self.clock())
                    task_store.save(db, state)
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
        """Drop all that a revoked child sent, so that none of it counts in a later merge."""
        for state in task_store.every(db):
            slots.clear(db, task_store.lock(db, state.name), child)
            intake.discard_upload(db, state.name, child)
        rounds.forget(db, child)
        reports.forget(db, VOTE, child)
        task_store.advance_revision(db)

    def waiting_for(self, db: Connection, state: TaskState) -> str:
        if state.progress.finished:
            return f"nothing: {state.progress.finished}"
        if state.progress.head is None:
            return "a first model, from a gateway or from `spanwise task seed`"
        if failure := self._failures.get(state.name):
            return f"an operator, since its merge fails: {failure}"
        now = self.clock()
        current = rounds.current(db, state, now)
        is_solved = state.task.model.is_solved and state.progress.rounds and not current.arrived
        wanted = "new labels at any site" if is_solved else current.describe(now)
        return unmask.waiting_for(db, state, now) or wanted

    @abstractmethod
    def _begin(
        self,
        db: Connection,
        state: TaskState,
        first: ModelFile,
        layout: Layout,
        weights: np.ndarray,
        by: str,
    ) -> None:
        """Take a first model that has passed its checks."""

    @abstractmethod
    def _deliver(
        self, db: Connection, state: TaskState, model: np.ndarray, merged: Merged, settings: Merge
    ) -> None:
        """Take a merge's result, in the transaction that spent its updates."""

    @abstractmethod
    def _deliver_sums(self, db: Connection, state: TaskState, summed: Summed) -> None:
        """Take the sums of a solved task, in the transaction that added them up."""

    def _next_due(self, db: Connection, state: TaskState, now: float) -> float:
        if state.progress.finished or state.progress.head is None:
            return math.inf
        if unmask.is_ready(db, state):
            return now
        if state.task.model.is_solved:
            return summing.due(db, state, now)
        current = rounds.current(db, state, now)
        return now if current.is_due(now) else current.deadline

    def _advance(self, db: Connection, state: TaskState, now: float) -> None:
        if state.progress.finished or state.progress.head is None:
            return
        if state.task.model.is_solved:
            if unmask.is_ready(db, state):
                unmask.add_sums(db, state, now)
            if summing.due(db, state, now) <= now:
                self._deliver_sums(db, state, summing.add_up(db, state))
            return
        if unmask.is_ready(db, state):
            model = versions.vector(db, state.name, state.head.hash)
            self._deliver(db, state, model, unmask.merge(db, state, model), state.task.merge)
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


class RevisionNotifier:
    """Wakes the children's long polls when the aggregator's revision advances."""

    def __init__(self) -> None:
        self.revision = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._advanced = asyncio.Event()
        self._closed = False

    def announce(self, revision: int) -> None:
        """Tell the waiting polls of a new revision. Any thread may call this."""
        self.revision = revision
        if self._loop:
            with suppress(RuntimeError):  # the server has stopped
                self._loop.call_soon_threadsafe(self._wake)

    async def wait(self, after: int, timeout_s: float) -> int:
        self._loop = asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self.revision <= after and not self._closed:
                    await self._advanced.wait()
        return self.revision

    def close(self) -> None:
        """Answer every poll now, so that the server can stop. Call it from the server's thread."""
        self._closed = True
        self._wake()

    def _wake(self) -> None:
        self._advanced.set()
        self._advanced = asyncio.Event()


class MergeLoop(Loop):
    """Runs an aggregator's merges in a thread, and announces each new revision."""

    def __init__(self, aggregator: Aggregator, announce: Callable[[], None] = lambda: None) -> None:
        """`announce` is called whenever there is news for the children."""
        super().__init__("merging", self._tick)
        self.notifier = RevisionNotifier()
        self._aggregator = aggregator
        self._announce = announce
        self._rest_until = 0.0
        aggregator.wake = self.wake

    def _tick(self) -> float:
        if (rest_s := self._rest_until - time.monotonic()) > 0:
            time.sleep(rest_s)
        started = time.thread_time()
        due = self._aggregator.tick()
        with self._aggregator.database.read() as db:
            current = task_store.current_revision(db)
        if current != self.notifier.revision:
            self.notifier.announce(current)
            self._announce()
        else:
            rest_s = min(_POLL_S, _REST * (time.thread_time() - started - _FREE_LOOK_S))
            self._rest_until = time.monotonic() + rest_s
        return min(_POLL_S, max(0.0, due - self._aggregator.clock()))
