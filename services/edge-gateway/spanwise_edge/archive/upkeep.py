"""The archive's background work: the disk's reserve, the quota, summaries and compaction."""

import logging
import math
import sys
import threading
import time

import sqlalchemy as sa

from spanwise.node.store import blobs
from spanwise_edge.archive import quota, rows, summaries
from spanwise_edge.archive.archive import Archive
from spanwise_edge.archive.reserve import Reserve
from spanwise_edge.archive.tables import streams

log = logging.getLogger(__name__)

_STEP_S = 1.0
_TIDY_EVERY_S = 600.0
_TIDY_EVERY_BYTES = 8 << 20
"""Summaries are also made after this much new data, as in an import, so that charts stay quick."""


class Upkeep:
    """Keeps an archive inside its quota and its disk. A loop calls `step`."""

    def __init__(self, archive: Archive, quota_gb: float | None) -> None:
        self._archive = archive
        self._database = database = archive.database
        self._reserve = (
            Reserve(database.path) if database.path and sys.platform == "linux" else None
        )
        self.quota_bytes = quota.limit_bytes(database, quota_gb)
        self.problem: str | None = None
        """What is wrong with the disk, while it is full."""
        self._room_bytes = 0
        self._dropping = threading.Lock()
        self._tidied_at, self._tidied_bytes = -math.inf, 0

    def step(self) -> float:
        now = self._archive.clock()
        with self._dropping:
            if self._reserve:
                self._watch_disk(self._reserve)
            quota.enforce(self._database, self.quota_bytes, now)
        return 0 if self._tidy(now) else _STEP_S

    @property
    def commit_bytes(self) -> float:
        """The most that one commit should bring, which a full disk limits."""
        return self._reserve.size / 24 if self._reserve and self.problem else math.inf

    def make_room(self) -> None:
        """Call this before storing data. On a full disk it drops the oldest raw data that rolls."""
        if self.problem:
            with self._dropping:
                now = self._archive.clock()
                quota.enforce(self._database, self._room_bytes, now, raw_only=True)

    def raw_days(self) -> float | None:
        """Return how many days of raw vibration and frames fit the quota, if any are coming."""
        with self._database.read() as db:
            return quota.raw_days(db, self.quota_bytes)

    def _watch_disk(self, reserve: Reserve) -> None:
        if reserve.hold() and not reserve.is_needed:
            self.problem = None
            return
        if reserve.is_held or self.problem is None:
            problem = (
                "the gateway's disk is full, so it runs on its reserve, and new vibration and "
                f"frames replace the oldest: free at least {2 * reserve.size / 1e6:.0f} MB"
            )
            log.error("%s", problem)
            reserve.spend(self._database)
            self._room_bytes, self.problem = self._room(reserve), problem

    def _room(self, reserve: Reserve) -> int:
        """Return what may be used of the files as they are, leaving free pages for incidents."""
        with self._database.read() as db:
            return reserve.database_bytes + blobs.file_bytes(db) - reserve.size // 6

    def _tidy(self, now: float) -> bool:
        """Summarise and compact a batch if that is due, and say whether there is more to do."""
        with self._database.read() as db:
            written = rows.written_bytes(db)
        is_due = time.monotonic() - self._tidied_at >= _TIDY_EVERY_S
        if not is_due and abs(written - self._tidied_bytes) < _TIDY_EVERY_BYTES:
            return False
        if summaries.advance(self._database) or self._compact(now + quota.FUTURE_S):
            return True
        self._tidied_at, self._tidied_bytes = time.monotonic(), written
        return False

    def _compact(self, until: float) -> bool:
        with self._database.read() as db:
            slow = db.scalars(sa.select(streams.c.id).filter_by(kind="reading")).all()
            ready = [stream for stream in slow if rows.can_compact(db, stream, until)]
        compacted = False
        for stream in ready:
            with self._database.write() as db:
                compacted |= rows.compact(db, stream, until)
        return compacted
