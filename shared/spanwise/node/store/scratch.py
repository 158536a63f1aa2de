"""Temporary folders that go even when their process is killed, or the power is cut."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".spanwise-scratch-"
_REMOVE_WHEN_INPUT_ENDS = ("sh", "-c", 'read -r _; rm -rf -- "$0"')


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Make a folder inside `parent`, after removing any that a power cut left there."""
    for left in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(left):
            shutil.rmtree(left)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent.resolve()))
    command = [*_REMOVE_WHEN_INPUT_ENDS, str(folder)]
    with _locked(folder), subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
