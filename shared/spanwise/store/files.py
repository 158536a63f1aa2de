"""Large blobs of a SQLite database, as files in a folder beside it.

A 45 MB model costs a sixth of the CPU to write this way, and nothing to map. The database still
decides what exists: a file is on disk before the row that names it commits, never changes, and is
removed only after that row's deletion has committed.
"""

import mmap
import os
import secrets
from collections.abc import Collection
from pathlib import Path

from spanwise.errors import Unavailable


class Files:
    """Only the holder of the database's write lock may call `write`, `settle` or `sweep`."""

    def __init__(self, database: Path) -> None:
        self.folder = database.with_name(f"{database.name}-blobs")
        self._log = Path(f"{database.resolve()}-wal")
        self.freed: list[str] = []
        self._written: list[str] = []

    def write(self, data: memoryview) -> str:
        name = secrets.token_hex(16)
        self._written.append(name)
        try:
            if not self.folder.exists():
                self.folder.mkdir(mode=0o700)
                sync(self.folder.parent)
            with (self.folder / name).open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            sync(self.folder)
        except OSError as error:
            raise Unavailable(f"the database cannot be used: {error.strerror}") from error
        return name

    def view(self, name: str) -> memoryview:
        try:
            with (self.folder / name).open("rb") as file:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except FileNotFoundError:
            raise Unavailable(
                f"a blob was replaced as it was read, or {self.folder} is damaged"
            ) from None

    def settle(self, committed: bool | None, durable: bool) -> None:
        """At a transaction's end. None is a commit that failed, and may yet have taken effect."""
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


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
