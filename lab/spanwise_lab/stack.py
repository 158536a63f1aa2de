"""What the demo needs of a deployment's running processes, which the command starts for it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from spanwise.client import Client

Progress = Callable[[str], None]
Json = dict[str, Any]


class Stack(Protocol):
    @property
    def nodes(self) -> Mapping[str, Any]: ...
    def run(self, name: str, *arguments: object) -> None: ...
    def finish(self, name: str) -> str: ...
    def client(self, name: str = "cloud") -> Client: ...
    def wait(self, check: Callable[[], Any], what: str, timeout_s: float) -> Any: ...
    def switch_link(self, name: str, up_s: float, down_s: float) -> None: ...


class Launcher(Protocol):
    def __call__(
        self,
        folder: Path,
        regions: int,
        structures: list[list[str]],
        simulator: Json,
        configure: Callable[[str, Json], None] | None = None,
        relayed: Sequence[str] = (),
    ) -> AbstractContextManager[Stack]: ...
