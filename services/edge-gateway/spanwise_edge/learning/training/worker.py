"""The training process. It shares only the database with the gateway, and dies with it.

The gateway writes a byte to its standard input when there is news; it writes one to its standard
output when it has something to send.
"""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spanwise.errors import SpanwiseError
from spanwise.federation import task_store
from spanwise.federation.tasks.model import Model
from spanwise.node import logs
from spanwise.node.store import state
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models.examples import Case
from spanwise_edge.learning.models.kind import Baselines, Kind
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.training.learner import Learner
from spanwise_edge.learning.training.process import PROBLEMS, learned_here
from spanwise_edge.schema import open_database

log = logging.getLogger(__name__)
_POLL_S = 1.0
_RETRY_S = 10.0
_QUIET_S, _LONGEST_PAUSE_S = 2.0, 20.0
"""Labels often come in a burst, and first sums leave at once, so they wait for it to end."""


@dataclass(frozen=True)
class ArchiveSource:
    archive: Archive
    kind: Kind
    task: str

    def revision(self) -> int:
        return self.kind.revision(self.archive, self.task)

    def cases(self) -> Sequence[Case]:
        return self.kind.cases(self.archive, self.task)

    def recent(self) -> Sequence[Case]:
        return self.kind.recent(self.archive, self.task)

    def baselines(self) -> Baselines:
        return self.kind.baselines(self.archive, self.task)


class Worker:
    def __init__(self, name: str, archive: Archive) -> None:
        self._name = name
        self._archive = archive
        self._learners: dict[tuple[str, Model], Learner] = {}
        self._retry_at: dict[str, float] = {}
        self._bursts: dict[str, tuple[int, float, float]] = {}
        """By task: the revision of its labels, when that last changed, and the last turn's time."""

    def step(self) -> float:
        """Give each task a turn, and return the seconds until one is due."""
        database = self._archive.database
        with database.read() as db:
            models = {task.name: task.task.model for task in learned_here(db)}
            before = state.get(db, PROBLEMS, {})
        # A task may be deleted, and its model changed until it has been seeded.
        self._learners = {k: v for k, v in self._learners.items() if k in models.items()}
        problems, wait_s = {k: v for k, v in before.items() if k in models}, math.inf
        for name in models:
            if time.monotonic() < self._retry_at.get(name, 0):
                continue
            try:
                wait_s = min(wait_s, self._step(name))
                problems.pop(name, None)
            except Exception as error:  # one task's trouble must not stop the others
                problems[name] = str(error)[:300]
                log.error("task %s: %s", name, error, exc_info=not isinstance(error, SpanwiseError))
                self._retry_at[name] = time.monotonic() + _RETRY_S
            print(flush=True)
        if problems != before:
            with database.write() as db:
                state.put(db, PROBLEMS, problems)
        return wait_s

    def _step(self, name: str) -> float:
        database = self._archive.database
        with database.read() as db:
            task = task_store.get(db, name)
        key = (name, task.task.model)
        if key not in self._learners:
            source = ArchiveSource(self._archive, kind_of(task.task.model), name)
            self._learners[key] = Learner(
                self._name,
                database,
                time.time,
                source,
                recent=source.recent,
                baselines=source.baselines,
            )
        if task.task.model.is_solved and self._is_in_a_burst(name):
            return _QUIET_S
        return self._learners[key].step(task)

    def _is_in_a_burst(self, name: str) -> bool:
        revision, now = self._archive.labelled_revision(name), time.monotonic()
        before, changed_at, turn_at = self._bursts.get(name, (0, -math.inf, now))
        changed_at = changed_at if revision == before else now
        waits = now - changed_at < _QUIET_S and now - turn_at < _LONGEST_PAUSE_S
        self._bursts[name] = revision, changed_at, turn_at if waits else now
        return waits


def main(name: str, database: str) -> None:
    logs.configure(f"{name} trainer")
    woken = threading.Event()

    def listen() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            woken.set()
        os._exit(0)  # the gateway is gone, and all that matters is committed

    threading.Thread(target=listen, daemon=True).start()
    worker = Worker(name, Archive(open_database(Path(database))))
    while True:
        woken.clear()
        woken.wait(min(_POLL_S, worker.step()))


if __name__ == "__main__":
    main(*sys.argv[1:])
