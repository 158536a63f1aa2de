"""Rewrites a SQLite database with another page size, wholly or not at all."""

import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from spanwise.node.store.database import WriterLock
from spanwise.node.store.disk import sync

log = logging.getLogger(__name__)

_ROOM = 1.2
"""The free space that the copy needs, as a multiple of the data."""


def repage(path: Path, page_bytes: int) -> None:
    """Give the file this page size. If that cannot be done now, it stays as it is, and works.

    A copy takes the file's place only once it is whole, so a kill loses just the copy.
    """
    if not path.exists():
        return
    path = path.resolve()
    draft = path.with_name(f"{path.name}-repaged")
    with closing(WriterLock(path)) as lock, lock:
        try:
            draft.unlink(missing_ok=True)
            if _copy(path, draft, page_bytes):
                shutil.copymode(path, draft)
                sync(draft)
                draft.replace(path)
                sync(path.parent)
        except (OSError, sqlite3.Error) as error:
            draft.unlink(missing_ok=True)
            log.warning("%s keeps its large pages, which wear flash faster: %s", path, error)


def _copy(path: Path, draft: Path, page_bytes: int) -> bool:
    with closing(sqlite3.connect(path, 0, isolation_level=None)) as db:
        size, pages, free = (
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_size", "page_count", "freelist_count")
        )
        if size == page_bytes or not pages:
            return False
        needed = _ROOM * (pages - free) * size
        if shutil.disk_usage(path.parent).free < needed:
            raise OSError(f"rewriting it needs {needed / 1e9:.2g} GB free at the next start")
        # This empties the log, and fails if any other process has the file open.
        db.execute("PRAGMA journal_mode=DELETE").fetchall()
        log.info("rewriting %s once, with smaller pages", path)
        db.execute(f"PRAGMA page_size={page_bytes}")
        db.execute("VACUUM INTO ?", [str(draft)])
    return True
