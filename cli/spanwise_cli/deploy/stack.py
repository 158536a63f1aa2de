"""A deployment's services as local processes."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from spanwise.client import Client
from spanwise.errors import SpanwiseError, Unavailable
from spanwise_cli.connection import connect
from spanwise_cli.deploy.deployment import LOOPBACK, Node

T = TypeVar("T")
_POLL_S = 0.1
_GRACE_S = 10


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class Stack:
    """Leaving it stops every process. They also stop if this one is killed."""

    def __init__(self, folder: Path, nodes: Sequence[Node]) -> None:
        self.folder = folder
        self.nodes = {node.name: node for node in nodes}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._clients: dict[str, Client] = {}
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()
        for process in self.processes.values():
            process.terminate()
        for name in list(self.processes):
            self.stop(name)

    def start(self, *names: str) -> None:
        """These services, or all of them. Returns when they are ready."""
        names = names or tuple(self.nodes)
        for name in names:
            self.run(name, self.nodes[name].role, f"{name}.toml")
        for name in names:
            self.wait(partial(self.client(name).request, "GET", "/readyz"), f"{name} to start")

    def run(self, name: str, *arguments: object) -> None:
        """Start `spanwise ARGUMENTS`, with its output in NAME.out and its log in NAME.log."""
        command = [sys.executable, "-m", "spanwise_cli.deploy.child_process", *map(str, arguments)]
        # Many processes share few cores, so each keeps to one thread.
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with (self.folder / f"{name}.out").open("wb") as out, self.log(name).open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=log,
                start_new_session=True,
            )

    def finish(self, name: str, timeout_s: float = 3600) -> str:
        """Wait for a process that ends by itself, and return its output."""
        self.wait(lambda: self.processes[name].poll() == 0, f"{name} to finish", timeout_s)
        self.stop(name)
        return (self.folder / f"{name}.out").read_text()

    def stop(self, name: str, kill: bool = False) -> None:
        with self.processes.pop(name) as process:
            process.kill() if kill else process.terminate()
            try:
                process.wait(_GRACE_S)
            except subprocess.TimeoutExpired:
                process.kill()

    def client(self, name: str = "cloud") -> Client:
        """As that service's admin."""
        if name not in self._clients:
            self._clients[name] = self._exits.enter_context(connect(self.folder, name))
        return self._clients[name]

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def wait(self, check: Callable[[], T | None], what: str, timeout_s: float = 180) -> T:
        """Until `check` gives something true. Fails at once if a process has died."""
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                if value := check():
                    return value
            for name, process in self.processes.items():
                if process.poll():
                    last = self.log(name).read_text(errors="replace").strip()[-1500:]
                    raise SpanwiseError(f"{name} ended with status {process.returncode}: {last}")
            time.sleep(_POLL_S)
        raise SpanwiseError(f"waited {timeout_s:.0f} s for {what}")
