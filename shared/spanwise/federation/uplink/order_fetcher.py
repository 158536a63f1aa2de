"""Fetches a child's orders whenever its parent says that they have changed."""

import logging
from collections.abc import Callable
from typing import Protocol

from spanwise.errors import SpanwiseError
from spanwise.federation.orders.messages import Waiting
from spanwise.federation.uplink.http import HttpParent
from spanwise.node.loops import Backoff, Loop

log = logging.getLogger(__name__)
_TIDY_EVERY_S = 600.0


class OrderTaker(Protocol):
    """What a node does with orders: a region keeps them, and a gateway applies them."""

    is_eager: bool
    """Whether to listen for orders even while the link is busy with models."""

    def held(self) -> list[str]:
        """Return the ids of the orders that need not be sent again."""

    def take(self, waiting: Waiting) -> None:
        """Take the orders durably. If this raises an error, they are fetched again."""

    def tidy(self) -> None:
        """Drop what has been delivered. It is called now and then."""


class OrderFetcher(Loop):
    """Runs on its own thread and connection, so that no model's transfer delays an order."""

    def __init__(
        self, parent: HttpParent, taker: OrderTaker, backoff: Backoff, taken: Callable[[], None]
    ) -> None:
        super().__init__("orders", self._fetch)
        self._mark = ""
        """The parent's mark, as it was last heard."""
        self._parent = parent
        self._taker = taker
        self._backoff = backoff
        self._taken = taken
        self._is_due = bool(taker.held())

    def hear(self, mark: str) -> None:
        if mark != self._mark:
            self._mark, self._is_due = mark, True
        if self._is_due:
            self.wake()

    def _fetch(self) -> float:
        if not self._is_due:
            self._taker.tidy()
            return _TIDY_EVERY_S
        self._is_due, is_whole = False, False
        try:
            held = self._taker.held()
            waiting = self._parent.orders(held)
            self._taker.take(waiting)
            is_whole = set(waiting.ids) <= {*held, *(order.id for order in waiting.orders)}
        except SpanwiseError as error:
            if not self._backoff.failures:
                log.warning("orders cannot be taken, and will be tried again: %s", error)
            return self._backoff.failed()
        finally:
            self._is_due |= not is_whole
            self._taken()
        self._backoff.reset()
        return 0.0
