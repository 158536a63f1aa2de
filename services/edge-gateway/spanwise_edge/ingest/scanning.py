"""Lists the files in a watched folder, for cameras and loggers alike."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

_POLL_S = 0.5
_SCAN_SHARE = 0.05
"""Of the time, at most, goes on listing a large folder."""


def files_in(folder: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each file whose name is wanted, from subfolders too. Hidden ones are left out."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            with suppress(FileNotFoundError, PermissionError):  # just removed, or lost+found
                if entry.is_dir(follow_symlinks=False):
                    yield from files_in(entry.path, wanted)
                elif wanted(entry.name) and entry.is_file():
                    yield entry.path, entry.stat()


def pause_after(started: float) -> float:
    """Return the seconds until the next listing, after one that began at this monotonic time."""
    return max(_POLL_S, (time.monotonic() - started) / _SCAN_SHARE)


def printable(path: str) -> str:
    """Return a path as text that can be stored, whatever bytes its name has."""
    return os.fsencode(path).decode(errors="replace")
