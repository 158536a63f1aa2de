"""How often a link carries models, and how large they may be.

Time here is the parent's, carried forward by a monotonic clock, so a wrong clock on the child
changes nothing.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from spanwise.durations import DAY_S
from spanwise.federation.sync import MOST_ENCLOSED_BYTES
from spanwise.federation.uplink.parent import Meter, Rate
from spanwise.node.store import state
from spanwise.node.store.database import Clock, Connection
from spanwise.settings import Settings

_KEY = "uplink/pace"
_MODEL_SHARE = 0.8
"""Of the budget. The rest is for reports and calls."""
_MOST_BUSY = 0.1
"""The share of its time that a paced link spends on models."""
_LONGEST_INTERVAL_S = 7 * DAY_S
_TRANSFER_SHARE = 1e-4
"""`auto` aims for a transfer to take this share of `every_s`: 8.6 s of a day."""
_SHORTEST_TRANSFER_S = 0.5
_ALWAYS_FITS_BYTES = 64_000
_MOMENT_S = 0.05
_ALWAYS_ENCLOSED_BYTES = 2000
_HEARTBEAT_BYTES = 1500
_TREND_BYTES = 64_000
_LEAST_BUDGET_TO_WATCH = 20e6
"""Long polls cost up to a megabyte a day, where a proxy keeps them short."""


class Pacing(Settings):
    """The settings that limit how often, and how much, a link carries."""

    every_s: float = Field(DAY_S, ge=0, le=30 * DAY_S)
    """How often models are exchanged; 0 is whenever either end has one."""
    daily_budget_mb: float | None = Field(None, ge=0.1)


class Traffic(BaseModel):
    """Bytes of the updates that were delivered, and of the models that came."""

    up: int = 0
    down: int = 0


class _Turn(BaseModel):
    at: float
    size_bytes: int


class LinkRecord(BaseModel):
    """What a node remembers of its link. It is saved with each transfer, and between them."""

    parent_revision: int = 0
    parent_restored: float | None = None
    traffic: Traffic = Traffic()
    meter: Meter = Meter()
    day: int | None = None
    dawn: Meter = Meter()
    """The meter as it stood when the day began."""
    sent: dict[str, _Turn] = {}
    fetched: dict[str, _Turn] = {}


class Pace:
    """Decides when a link may call, send and fetch, from its settings and its traffic."""

    def __init__(
        self, db: Connection, settings: Pacing, meter: Meter, monotonic: Clock = time.monotonic
    ) -> None:
        self._every_s = settings.every_s
        self._budget_bytes = 1e6 * (settings.daily_budget_mb or math.inf)
        self._monotonic = monotonic
        self.ledger = LinkRecord(**state.get(db, _KEY, {}))
        vars(meter).update(vars(self.ledger.meter))
        self.ledger.meter = self._meter = meter
        self.traffic = self.ledger.traffic
        self._offset_s = math.nan
        self._call_gap_s = 0.0
        self._quiet_until, self._paid_call_bytes = -math.inf, meter.call_bytes

    def save(self, db: Connection) -> None:
        ledger = self.ledger.model_dump(exclude={"meter": {"limit"}, "dawn": {"limit"}})
        state.put(db, _KEY, ledger)

    def called(self, parent_time: float) -> None:
        """Note a sync call. Under a budget, a costly one puts the next routine one off."""
        now, meter = self._monotonic(), self._meter
        self._offset_s = parent_time - now
        if (day := int(parent_time // DAY_S)) != self.ledger.day:
            self.ledger.day = day
            self.ledger.dawn = replace(meter, call_bytes=self._paid_call_bytes)
        cost, self._paid_call_bytes = meter.call_bytes - self._paid_call_bytes, meter.call_bytes
        self._call_gap_s = DAY_S * cost / ((1 - _MODEL_SHARE) * self._budget_bytes)
        self._quiet_until = now + self._call_gap_s

    @property
    def may_call(self) -> bool:
        return self._monotonic() >= self._quiet_until

    @property
    def may_watch(self) -> bool:
        return self._budget_bytes >= _LEAST_BUDGET_TO_WATCH

    def may_send(self, task: str, urgent: bool = False) -> bool:
        """Return whether an upload may start. An `urgent` one waits only for the budget."""
        return self._room_bytes() > 0 and (urgent or self._is_due(self.ledger.sent.get(task)))

    def may_fetch(self, task: str, awaited: bool = False) -> bool:
        """Return whether a download may start. An `awaited` version waits only for the budget."""
        return self._room_bytes() > 0 and (awaited or self._is_due(self.ledger.fetched.get(task)))

    def trend_bytes(self) -> float:
        """Return how much of trends a call may carry: a moment's worth, so that no incident waits.

        They share the models' part of the budget, and stop when half of that is spent.
        """
        most = min(self._bytes_per_s(self._meter.up) * _SHORTEST_TRANSFER_S, _TREND_BYTES)
        if self._budget_bytes == math.inf:
            return most
        return min(most, self._room_bytes() - _MODEL_SHARE * self._budget_bytes / 2)

    def carried_trends(self, size_bytes: int) -> None:
        """Count a call's trends with the models, so that they do not put the next heartbeat off."""
        self._meter.call_bytes -= size_bytes
        self._meter.model_bytes += size_bytes

    def sent(self, task: str, size_bytes: int) -> None:
        self.ledger.sent = self.ledger.sent | {task: self._turn(size_bytes)}

    def fetched(self, task: str, size_bytes: int) -> None:
        self.ledger.fetched = self.ledger.fetched | {task: self._turn(size_bytes)}

    @contextmanager
    def budgeted(self) -> Iterator[None]:
        self._meter.limit = self._meter.model_bytes + self._room_bytes()
        try:
            yield
        finally:
            self._meter.limit = math.inf

    def interval_s(self) -> float:
        """Return `every_s`, stretched if recent transfers were too much for the link or budget."""
        up = sum(turn.size_bytes for turn in self.ledger.sent.values())
        down = sum(turn.size_bytes for turn in self.ledger.fetched.values())
        busy_s = up / self._bytes_per_s(self._meter.up) + down / self._bytes_per_s(self._meter.down)
        needed_s = max(
            busy_s / _MOST_BUSY if self._every_s else 0.0,
            DAY_S * (up + down) / (_MODEL_SHARE * self._budget_bytes),
        )
        return max(self._every_s, min(needed_s, _LONGEST_INTERVAL_S))

    def allowance_bytes(self, upward: bool, tasks: int) -> float | None:
        """Return the size that one transfer should not pass, or None if no limit is known."""
        rate = self._bytes_per_s(self._meter.up if upward else self._meter.down)
        by_rate = rate * max(_SHORTEST_TRANSFER_S, _TRANSFER_SHARE * self._every_s)
        days = min(max(self._every_s / DAY_S, 1 / 24), 1)
        by_budget = _MODEL_SHARE * self._budget_bytes * days / (2 * max(tasks, 1))
        allowance = min(max(by_rate, _ALWAYS_FITS_BYTES), by_budget)
        return allowance if allowance < math.inf else None

    def enclose_bytes(self) -> int:
        """Return how much of updates may go within a sync call, and of models within its answer.

        That saves calls, but cannot resume, so it is for what a link with no budget carries in a
        moment.
        """
        rate = min(self._bytes_per_s(self._meter.up), self._bytes_per_s(self._meter.down))
        if self._budget_bytes < math.inf:
            return 0
        moment_bytes = rate * _MOMENT_S if rate < math.inf else 0
        return int(min(max(moment_bytes, _ALWAYS_ENCLOSED_BYTES), MOST_ENCLOSED_BYTES))

    def status(self) -> dict[str, Any]:
        meter = self._meter
        least_gap_s = DAY_S * _HEARTBEAT_BYTES / ((1 - _MODEL_SHARE) * self._budget_bytes)
        return {
            "bytes_up": self.traffic.up,
            "bytes_down": self.traffic.down,
            "bytes_today": sum(self._today_bytes()),
            "up_bytes_per_s": meter.up.bytes_per_s,
            "down_bytes_per_s": meter.down.bytes_per_s,
            "interval_s": self.interval_s(),
            "call_gap_s": round(max(self._call_gap_s, least_gap_s)),
        }

    def _now(self) -> float:
        """Return the parent's time. It is NaN until the parent is heard, which makes all due."""
        return self._monotonic() + self._offset_s

    def _turn(self, size_bytes: int) -> _Turn:
        return _Turn(at=self._now(), size_bytes=size_bytes)

    def _is_due(self, last: _Turn | None) -> bool:
        # A last turn that lies far ahead means that the parent's clock was put back.
        return last is None or not abs(self._now() - last.at) < self.interval_s()

    def _today_bytes(self) -> tuple[int, int]:
        meter, dawn = self._meter, self.ledger.dawn
        return meter.model_bytes - dawn.model_bytes, meter.call_bytes - dawn.call_bytes

    def _room_bytes(self) -> float:
        models, calls = self._today_bytes()
        return min(_MODEL_SHARE * self._budget_bytes, self._budget_bytes - calls) - models

    def _bytes_per_s(self, rate: Rate) -> float:
        """Return a direction's rate. One that has not been measured is taken to be the other's."""
        meter = self._meter
        return rate.bytes_per_s or meter.up.bytes_per_s or meter.down.bytes_per_s or math.inf
