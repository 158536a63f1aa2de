"""Runs an uplink against the real clock: when to exchange, and what to do when it fails."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, Self

from pydantic import Field

from spanwise.durations import DAY_S
from spanwise.errors import SpanwiseError, Unavailable
from spanwise.federation import reports
from spanwise.federation.uplink.http import HttpParent
from spanwise.federation.uplink.order_fetcher import OrderFetcher, OrderTaker
from spanwise.federation.uplink.pace import Pacing
from spanwise.federation.uplink.uplink import Uplink
from spanwise.node.loops import Backoff, Loop
from spanwise.node.web.address import Address
from spanwise.version import __version__

log = logging.getLogger(__name__)
_POLL_S = 0.5
_FIRST_RETRY_S = 0.2
_SAVE_EVERY_S = 3600.0
"""How often the link's counters are saved, where no budget depends on them."""
_LOOK_EVERY_S = 5.0
"""How often the node looks for a change in `_URGENT_FIELDS`, which brings its heartbeat forward."""
_URGENT_FIELDS = ("tasks", "refused", "bytes_up", "bytes_down")
_IDLE_S = 0.02
"""A busy link hears the news in its own calls. It is watched only after a pause this long."""


class ParentSettings(Address, Pacing):
    """Where a node's parent is, and how often the node calls it."""

    heartbeat_s: float = Field(180.0, gt=0, le=240)
    offline_days: float = Field(0.0, ge=0, le=366)
    """The longest outage that this site expects. A shorter one pages nobody."""
    max_retry_s: float = Field(60.0, gt=0)

    def connect(self) -> HttpParent:
        return HttpParent(self.url, self.token.get_secret_value, self.ca_file)


class Link:
    """Calls the parent whenever either end has news, while entered.

    Models travel at the pace that is set. `status` describes the node in each heartbeat.
    `exchanged` is called after every attempt.
    """

    def __init__(
        self,
        settings: ParentSettings,
        uplink: Uplink,
        status: Callable[[], dict[str, Any]],
        exchanged: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._uplink = uplink
        self._status = status
        self._exchanged = exchanged
        self._watched = settings.connect()
        self._watched.meter = uplink.parent.meter
        uplink.keep_pace(settings)
        self._exchanging = False
        self._heard = self._announced = 0
        self._orders: OrderFetcher | None = None
        self._always_watches = False
        self._mark = ""
        for caller in (self._watched, uplink.parent):
            if isinstance(caller, HttpParent):
                caller.hear_mark = self._hear_mark
        self._backoff = Backoff(_FIRST_RETRY_S, settings.max_retry_s)
        self._retry_at = self._heartbeat_at = self._idle_at = self._watch_at = self._save_at = 0.0
        self._look_at = 0.0
        self._last_heartbeat: dict[str, Any] = {}
        self._loop = Loop("uplink", self._step)
        self._watcher = Loop("watching the parent", self._watch)
        self._threads = ExitStack()

    def wake(self) -> None:
        self._loop.wake()

    def expect_trends(self, at_once: bool) -> None:
        """Say whether the trends just queued need a call, or can go with the next heartbeat."""
        self._uplink.hurries_trends = at_once
        self.wake()

    def take_orders(self, taker: OrderTaker) -> OrderFetcher:
        """Return the loop that passes this node's orders to `taker` while it is entered."""
        parent = self._settings.connect()
        parent.meter = self._watched.meter
        backoff = Backoff(_FIRST_RETRY_S, self._settings.max_retry_s)
        self._orders = OrderFetcher(parent, taker, backoff, self.wake)
        self._always_watches = taker.is_eager
        self._orders.hear(self._mark)
        return self._orders

    def _hear_mark(self, mark: str) -> None:
        self._mark = mark
        if self._orders:
            self._orders.hear(mark)

    def describe(self) -> str:
        return f"down: {self._uplink.failure}" if self._uplink.failure else "up"

    def __enter__(self) -> Self:
        self._threads.enter_context(Loop("reporting", self._report))
        self._threads.enter_context(self._loop)
        if self._uplink.pace.may_watch:
            self._threads.enter_context(self._watcher)
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.close()

    def _step(self) -> float:
        now, uplink = time.monotonic(), self._uplink
        if now < self._retry_at:
            return self._retry_at - now
        if self._look_at <= now < self._heartbeat_at:
            self._look_at, status = now + _LOOK_EVERY_S, self._heartbeat()
            if any(status.get(name) != self._last_heartbeat.get(name) for name in _URGENT_FIELDS):
                self._heartbeat_at = 0.0
        self._beat()
        news = "tasks" if self._is_behind() else uplink.news()
        if not (news and self._may_call()):
            if not self._is_idle():
                return _IDLE_S if now < self._idle_at else _POLL_S
            self._watcher.wake()
            return _POLL_S
        heard, self._exchanging = self._heard, True
        is_current = uplink.pace.may_watch and not self._is_behind()
        try:
            if is_current and news == "reports":
                uplink.report()
            else:
                uplink.exchange(is_current)
        except SpanwiseError as error:
            if not self._backoff.failures:
                log.warning("the link is down, and will be retried: %s", error)
            self._retry_at = time.monotonic() + self._backoff.failed()
        else:
            self._backoff.reset()
            if heard > uplink.revision:  # the parent was restored from a backup
                self._heard = uplink.revision
        finally:
            self._exchanging, self._idle_at = False, time.monotonic() + _IDLE_S
        self._exchanged()
        return 0.0 if self._is_behind() else _IDLE_S  # new work wakes the loop sooner

    def _is_behind(self) -> bool:
        """Return whether the parent may have something to say."""
        has_failed = self._backoff.failures > 0
        return not self._idle_at or has_failed or self._heard > self._uplink.revision

    def _is_idle(self) -> bool:
        return not (self._exchanging or self._is_behind()) and time.monotonic() >= self._idle_at

    def _report(self) -> float:
        """Send incidents and heartbeats during a transfer, on a connection of their own."""
        if self._exchanging:
            self._beat()
            with self._uplink.database.read() as db:
                has_news = bool(reports.unsent_kinds(db) - {reports.TREND})
            if (has_news or self._uplink.has_heartbeats()) and self._may_call():
                with suppress(SpanwiseError):  # the exchange will find out what is wrong
                    self._uplink.report()
        return _POLL_S

    def _heartbeat(self) -> dict[str, Any]:
        status = self._status() | self._uplink.pace.status() | {"refused": self._uplink.refusals()}
        status |= {"version": __version__, "heartbeat_s": self._settings.heartbeat_s}
        return status | {"offline_s": self._settings.offline_days * DAY_S}

    def _beat(self) -> None:
        if (now := time.monotonic()) >= self._heartbeat_at:
            self._heartbeat_at, pace = now + self._settings.heartbeat_s, self._uplink.pace
            self._look_at, self._last_heartbeat = now + _LOOK_EVERY_S, self._heartbeat()
            self._uplink.heartbeat = reports.heartbeat(self._last_heartbeat)
            if self._settings.daily_budget_mb or now >= self._save_at:
                self._save_at = now + _SAVE_EVERY_S
                with suppress(Unavailable), self._uplink.database.write() as db:
                    pace.save(db)

    def _may_call(self) -> bool:
        if self._uplink.pace.may_call:
            return True
        with self._uplink.database.read() as db:
            return reports.URGENT in reports.unsent_kinds(db)

    def _watch(self) -> float:
        is_idle, revision = self._is_idle(), self._uplink.revision
        for_orders = self._always_watches and not self._backoff.failures
        if not (is_idle or for_orders) or time.monotonic() < self._watch_at:
            return _POLL_S
        try:
            after = revision if is_idle else max(revision, self._announced)
            self._heard = self._announced = self._watched.watch(after, self._mark)
        except SpanwiseError:
            self._announced = 0
            self._heard = self._uplink.revision + 1  # an exchange will find out what is wrong
            self._watch_at = time.monotonic() + 2 * _POLL_S
        self.wake()
        return _POLL_S
