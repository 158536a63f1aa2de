"""The large blobs that are kept as files beside a SQLite database.

A file takes a sixth of the CPU to write that rows do, and can be mapped. The database still decides
what exists: a file is on disk before the row that names it commits, never changes, and is removed
only after that row's deletion has committed.
"""

import mmap
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from spanwise.errors import Unavailable
from spanwise.node.store.disk import sync


class BlobFiles:
    """One database's files. A blob's bytes are the last of its file.

    Only the holder of the database's write lock may call `write`, `settle` or `sweep`.
    """

    def __init__(self, database: Path) -> None:
        self.folder = database.with_name(f"{database.name}-blobs")
        self._log = Path(f"{database.resolve()}-wal")
        self._is_folder_durable = False
        self.freed: list[str] = []
        self._written: list[str] = []

    @contextmanager
    def draft(self) -> Iterator[IO[bytes]]:
        """Open a temporary file that `write` can keep without copying it."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        path = self.folder / secrets.token_hex(16)
        try:
            with path.open("xb+") as file:
                yield file
        finally:
            path.unlink(missing_ok=True)

    def write(self, data: memoryview, draft: Path | None = None) -> str:
        """Put `data` on the disk, and return its file's name. A `draft` must end with `data`."""
        path = self.folder / secrets.token_hex(16)
        self._written.append(path.name)
        try:
            if not self._is_folder_durable:
                self.folder.mkdir(mode=0o700, exist_ok=True)
                sync(self.folder.parent)
                self._is_folder_durable = True
            if draft:
                with suppress(OSError):  # the disk has no links, or another process has swept it
                    path.hardlink_to(draft)
            if not path.exists():
                path.write_bytes(data)
            sync(path)
            sync(self.folder)
        except OSError as error:
            raise Unavailable(f"the database cannot be used: {error.strerror}") from error
        return path.name

    def view(self, name: str, size: int) -> memoryview:
        try:
            with (self.folder / name).open("rb") as file:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[-size:]
        except FileNotFoundError:
            raise Unavailable(
                f"a blob was replaced as it was read, or {self.folder} is damaged"
            ) from None

    def settle(self, committed: bool | None, durable: bool) -> None:
        """Tidy up at a transaction's end. None is a failed commit, which may have taken effect."""
        unnamed = [] if committed is None else self.freed if committed else self._written
        self.freed, self._written = [], []
        self._remove(unnamed, durable)

    def sweep(self, named: Collection[str]) -> None:
        """Remove what a crash left behind."""
        unnamed = [path.name for path in self.folder.glob("*") if path.name not in named]
        self._remove(unnamed, durable=False)

    def _remove(self, names: list[str], durable: bool) -> None:
        if names and not durable:  # or a power cut could bring back a row without its file
            sync(self._log)
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
