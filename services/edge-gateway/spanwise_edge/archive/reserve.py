"""Room on the disk that a gateway holds back, for when another program fills the rest.

The reserve is a file. When the disk is full it is deleted, and the database at once grows into
its place, as free pages and a longer log, so that the other program cannot take that room too.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from spanwise.errors import Unavailable
from spanwise.node.store import blobs
from spanwise.node.store.database import Database

MOST_BYTES = 64 << 20
_SHARE_OF_DISK = 0.1
_FULL_SHARE = 1 / 16
"""The disk counts as full when it has less room than this share of the reserve."""
_PIECE_BYTES = blobs.FILE_BYTES // 2


class Reserve:
    """The reserve of the database at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.file = path.with_name(f"{path.name}-reserve")
        self.size = min(MOST_BYTES, int(_SHARE_OF_DISK * shutil.disk_usage(path.parent).total))

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    @property
    def database_bytes(self) -> int:
        return self._path.stat().st_size

    @property
    def is_held(self) -> bool:
        return self.file.exists()

    @property
    def is_needed(self) -> bool:
        return self.free_bytes < _FULL_SHARE * self.size

    def hold(self) -> bool:
        """Set the reserve aside if that leaves as much again, and say whether it is held."""
        if not self.is_held and self.free_bytes >= 2 * self.size:
            try:
                _allocate(self.file, self.size)
            except OSError:
                self.file.unlink(missing_ok=True)
        return self.is_held

    def spend(self, database: Database) -> None:
        """Move the reserve into the database: a third as free pages, and a third as log."""
        self.file.unlink(missing_ok=True)
        share = min(self.size, self.free_bytes) // 3
        with suppress(OSError):
            _allocate(Path(f"{self._path.resolve()}-wal"), share)
        with suppress(Unavailable):  # the other program was quicker
            for at in range(0, share, _PIECE_BYTES):
                database.checkpoint()
                with database.write(durable=False) as db:
                    blobs.put(db, f"reserve/{at}", bytes(min(_PIECE_BYTES, share - at)))
            database.checkpoint()
        with database.write() as db:
            for at in range(0, self.size, _PIECE_BYTES):
                blobs.delete(db, f"reserve/{at}")


def make_room_to_open(path: Path) -> None:
    """Give up a part of the reserve, if the disk filled while the gateway was stopped."""
    if path.exists() and (reserve := Reserve(path)).is_held and reserve.is_needed:
        os.truncate(reserve.file, reserve.file.stat().st_size * 7 // 8)


def _allocate(path: Path, size: int) -> None:
    with path.open("ab") as file:
        os.posix_fallocate(file.fileno(), 0, size)
