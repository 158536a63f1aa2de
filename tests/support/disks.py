"""A small disk of a test's own, which another file can fill."""

import subprocess
from contextlib import contextmanager, suppress


@contextmanager
def small_disk(folder, megabytes):
    """Mount a disk in memory on `folder`, and yield whether this user may."""
    folder.mkdir(parents=True, exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    is_mounted = subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    """Grow another program's file until the disk takes no more, and return the file."""
    assert folder.is_mount()
    with (folder / "filler").open("ab", buffering=0) as file, suppress(OSError):
        while file.write(bytes(1 << 20)):
            pass
    return folder / "filler"
