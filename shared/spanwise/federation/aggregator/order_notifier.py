"""Wakes a child's long poll when its own orders change, and no other child's."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from spanwise.federation.orders import store
from spanwise.node.store.database import Database


class OrderNotifier:
    """Holds the mark of each child's waiting orders in memory, so that a call costs no query."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._marks: dict[str, str] = {}
        self._change = ""
        self._loop: asyncio.AbstractEventLoop | None = None
        self._polls: dict[str, set[asyncio.Task[Any]]] = {}
        self.refresh()

    def mark(self, child: str) -> str:
        """Return the mark of a child's orders, which is empty if none wait."""
        return self._marks.get(child, "")

    def refresh(self) -> None:
        """Read the orders again if they have changed. Call it from one thread."""
        with self._database.read() as db:
            if (change := store.last_change(db)) == self._change:
                return
            before, self._marks, self._change = self._marks, store.marks(db), change
        changed = {child for child, _ in before.items() ^ self._marks.items()}
        if self._loop:
            with suppress(RuntimeError):  # the server has stopped
                self._loop.call_soon_threadsafe(self._wake, changed)

    async def cut_short(self, child: str, mark: str, waiting: Coroutine[Any, Any, Any]) -> None:
        """Run `waiting` until it ends, or until the child's mark is no longer `mark`."""
        self._loop = asyncio.get_running_loop()
        poll, polls = asyncio.create_task(waiting), self._polls.setdefault(child, set())
        polls.add(poll)
        try:
            if self.mark(child) == mark:
                await asyncio.wait([poll])
        finally:
            polls.discard(poll)
            poll.cancel()

    def _wake(self, children: set[str]) -> None:
        for child in children:
            for poll in self._polls.get(child, ()):
                poll.cancel()
