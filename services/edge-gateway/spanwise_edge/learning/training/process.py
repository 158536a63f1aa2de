"""Keeps the training process alive, at low priority, from the first task on."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from spanwise.federation import task_store
from spanwise.node.loops import Loop
from spanwise.node.store import state
from spanwise.node.store.database import Connection, Database

log = logging.getLogger(__name__)

PROBLEMS = "training/problems"
"""The key under which the process notes, for each task, why it cannot train."""

_NICENESS = 10
_RESTART_S = 2.0


def learned_here(db: Connection) -> list[task_store.TaskState]:
    """Return the tasks that a gateway trains and serves itself. A user's code trains the others."""
    return [task for task in task_store.every(db) if task.task.model.trained_by_gateways]


class TrainingProcess:
    """The training process's supervisor. It calls `progressed` when there may be news to send."""

    def __init__(
        self,
        name: str,
        database: Database,
        path: Path,
        threads: int | None,
        progressed: Callable[[], None],
    ) -> None:
        self._command = [
            sys.executable,
            "-m",
            "spanwise_edge.learning.training.worker",
            name,
            str(path),
        ]
        self._database = database
        # One core is left for ingest and assessment.
        self._threads = threads or max(1, (os.cpu_count() or 1) - 1)
        self._progressed = progressed
        self._process: subprocess.Popen[bytes] | None = None
        self._loop = Loop("training", self._supervise)
        self._stopping = False

    def __enter__(self) -> Self:
        self._loop.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        if self._process:
            self._process.kill()
        self._loop.__exit__()

    def wake(self) -> None:
        if self._process is None:
            self._loop.wake()
        elif self._process.stdin:
            with suppress(OSError, ValueError):  # it is busy with a full pipe, or restarting
                os.write(self._process.stdin.fileno(), b"\n")

    def _supervise(self) -> float:
        with self._database.read() as db:
            names = [task.name for task in learned_here(db)]
        if not names:
            return 60.0
        environment = os.environ | {"OMP_NUM_THREADS": str(self._threads)}
        pipe = subprocess.PIPE
        with subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, bufsize=0, env=environment, process_group=0
        ) as process:
            assert process.stdin and process.stdout
            os.setpriority(os.PRIO_PROCESS, process.pid, min(19, os.nice(0) + _NICENESS))
            os.set_blocking(process.stdin.fileno(), False)
            self._process = process
            while not self._stopping and process.stdout.read(4096):
                self._progressed()
            process.kill()
        if not self._stopping:
            hint = " (is memory short?)" if process.returncode == -signal.SIGKILL else ""
            problem = f"the training process ended with {process.returncode}{hint}"
            log.error("%s, and will be restarted", problem)
            with self._database.write() as db:  # the next one clears it, once every task has run
                state.put(db, PROBLEMS, dict.fromkeys(names, problem))
        return _RESTART_S
