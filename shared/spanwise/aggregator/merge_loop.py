"""Runs an aggregator against the real clock."""

import time
from collections.abc import Callable

from spanwise.aggregator.aggregator import Aggregator
from spanwise.aggregator.bell import Bell
from spanwise.federation import revision
from spanwise.loops import Loop

_POLL_S = 1.0
"""Another replica's work, and a child falling silent, are noticed within this time."""
_REST = 8
"""Each arrival wakes the loop, and each look reads every child. After a look that finds nothing
due, it rests this many times as long, so that looking cannot crowd out the updates."""
_FREE_LOOK_S = 0.001


class MergeLoop(Loop):
    def __init__(self, aggregator: Aggregator, announce: Callable[[], None] = lambda: None) -> None:
        """`announce` is called whenever there is news for the children."""
        super().__init__("merging", self._tick)
        self.bell = Bell()
        self._aggregator = aggregator
        self._announce = announce
        self._rest_until = 0.0
        aggregator.wake = self.wake

    def _tick(self) -> float:
        if (rest_s := self._rest_until - time.monotonic()) > 0:
            time.sleep(rest_s)
        started = time.thread_time()
        due = self._aggregator.tick()
        with self._aggregator.database.read() as db:
            current = revision.current(db)
        if current != self.bell.revision:
            self.bell.ring(current)
            self._announce()
        else:
            rest_s = min(_POLL_S, _REST * (time.thread_time() - started - _FREE_LOOK_S))
            self._rest_until = time.monotonic() + rest_s
        return min(_POLL_S, max(0.0, due - self._aggregator.clock()))
