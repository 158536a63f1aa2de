"""A deployment's services as local processes."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Self, TypeVar

from spanwise.client import Client
from spanwise.errors import SpanwiseError, Unavailable
from spanwise_cli.connection import connect
from spanwise_cli.deploy.plan import LOOPBACK, Node, Relay, Toml, open_to_office, tiers
from spanwise_cli.deploy.provision import write_folder

T = TypeVar("T")
_POLL_S = 0.1
_GRACE_S = 10
_FOR_EVER_S = 10**9
_PORTS_EACH = 200
_FIRST_PORT = 10_000 + os.getpid() % 107 * _PORTS_EACH
"""Each process has its own ports, below those that the system gives to outgoing connections."""
_next_ports = cycle(range(_FIRST_PORT, _FIRST_PORT + _PORTS_EACH))


def free_ports(count: int) -> list[int]:
    """Return ports on loopback that nothing listens on, and that stay free until they are used."""
    ports = list(islice(filter(_is_free, islice(_next_ports, _PORTS_EACH)), count))
    if len(ports) < count:
        raise SpanwiseError(
            f"there are not {count} free ports among {_PORTS_EACH} from {_FIRST_PORT}"
        )
    return ports


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server((LOOPBACK, port)):
        return True
    return False


class Stack:
    """The processes of a deployment. They stop when it is left, or when this process is killed."""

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
        """Start these services, or all of them, and wait until they are ready."""
        names = names or tuple(self.nodes)
        for name in names:
            self.run(name, self.nodes[name].role, f"{name}.toml")
        for name in names:
            self.wait(partial(self.client(name).request, "GET", "/readyz"), f"{name} to start")

    def run(self, name: str, *arguments: object) -> None:
        """Start `spanwise ARGUMENTS`, with its output in NAME.out and its log in NAME.log."""
        command = [sys.executable, "-m", "spanwise_cli.child_process", *map(str, arguments)]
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

    def switch_link(self, name: str, up_s: float = _FOR_EVER_S, down_s: float = 1) -> None:
        """Run the relay through which a node calls its parent, up and down in turn."""
        node, process = self.nodes[name], f"{name}-link"
        assert node.via
        assert node.parent
        if process in self.processes:
            self.stop(process)
        ends = (f"{each.host}:{each.port}" for each in (node.via, node.parent))
        self.run(process, "link", *ends, "--up-s", up_s, "--down-s", down_s)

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
        """Return a client that calls a service as its admin."""
        if name not in self._clients:
            self._clients[name] = self._exits.enter_context(connect(self.folder, name))
        return self._clients[name]

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def wait(self, check: Callable[[], T | None], what: str, timeout_s: float = 180) -> T:
        """Return the first true value that `check` gives. Fail at once if a process has died."""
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


@contextmanager
def demo_stack(
    folder: Path,
    regions: int,
    structures: list[list[str]],
    simulator: Toml,
    configure: Callable[[str, Toml], None] | None = None,
    relayed: Sequence[str] = (),
) -> Iterator[Stack]:
    """Provision and start a broker and every tier, with no pause between a node's uploads.

    `configure` may change each gateway's settings. Those in `relayed` get a link that can be cut.
    """
    broker_port, *ports = free_ports(2 + regions + len(structures) + len(relayed))
    nodes = tiers(regions, structures, iter(ports), broker_port)
    open_to_office(nodes)
    for node in nodes[1:]:
        node.config["parent"] = {"every_s": 0, "max_retry_s": 0.5}
        if node.role == "gateway":  # the demo labels its frames, and downloads no network
            node.config["unusual_frames"] = {"enabled": False}
        if configure and node.role == "gateway":
            configure(node.name, node.config)
        if node.name in relayed:
            node.via = Relay(host=LOOPBACK, port=ports.pop())
    write_folder(folder, nodes, {"simulator.toml": {"broker": {"port": broker_port}} | simulator})
    with Stack(folder, nodes) as stack:
        stack.run("broker", "broker", "--port", broker_port)
        for name in relayed:
            stack.switch_link(name)
        stack.start()
        yield stack
