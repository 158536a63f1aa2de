"""Delivers one target's share of the queue: in order, at least once, and delaying no other."""

import logging
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import sqlalchemy as sa

from spanwise.errors import BadInput, SpanwiseError
from spanwise.node.loops import Backoff, Loop
from spanwise.node.store.database import Clock, Connection, Database
from spanwise.notifications.events import Event, queue
from spanwise.notifications.senders import DEADLINE_S, Send
from spanwise.notifications.settings import Maintenance, Route, Selection

log = logging.getLogger(__name__)

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 120
_POLL_S = 5.0
"""Reminders, the ends of maintenance and other replicas' events are noticed within this."""
_LEASE_S = 3 * DEADLINE_S
_REFUSALS = 5
_STORM_MESSAGES, _STORM_S = 5, 60.0
"""People get no more messages than this in so long. What comes meanwhile is grouped."""
_MOST_GROUPED = 2000

Waiting = list[tuple[sa.Row[Any], Event]]
_c = queue.c


class Notifier:
    """The sender to one target. With `replicas`, it leases what it sends, so that only one does."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        target: str,
        send: Send,
        selection: Selection,
        maintenance: Sequence[Maintenance] = (),
        replicas: bool = False,
    ) -> None:
        self.loop = Loop(f"incidents to {target}", self.step)
        self.send = send
        self.selection = selection
        self.route = selection if isinstance(selection, Route) else None
        self._database = database
        self._clock = clock
        self._target = target
        self._maintenance = maintenance
        self._replicas = replicas
        self._backoff = Backoff(_FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        self._refusals = 0
        self._sent_at: deque[float] = deque(maxlen=_STORM_MESSAGES)

    def step(self) -> float:
        now = self._clock()
        room = _STORM_MESSAGES - sum(0 <= now - at < _STORM_S for at in self._sent_at)
        batch = self._take(now, room) if room else []
        if not batch:
            return _POLL_S
        rows: sa.ColumnElement[bool] = _c.number.in_([row.number for row, _ in batch])
        try:
            self.send(_newest_of_each(batch))
        except SpanwiseError as error:
            return self._failed(batch, rows, error)
        self._backoff.reset()
        self._refusals = 0
        with self._database.write() as db:
            if self.route and self.route.repeat_s:
                again = {"remind_at": now + self.route.repeat_s, "leased_at": None, "error": None}
                db.execute(queue.update().where(rows, _c.remind_at.is_not(None)).values(again))
                rows &= _c.remind_at.is_(None)
            db.execute(queue.delete().where(rows))
        if self.route:
            self._sent_at.append(now)
        return 0

    def is_held(self, event: Event, now: float) -> bool:
        return any(window.lasts(now) and window.takes(event) for window in self._maintenance)

    def _take(self, now: float, room: int) -> Waiting:
        with self._database.read() as db:
            batch = self._next(db, now, room)
        if not batch or not self._replicas:
            return batch
        with self._database.write() as db:
            if not self._database.is_sqlite:  # which has only one writer anyway
                lock = sa.func.pg_advisory_xact_lock(sa.func.hashtext(f"notify {self._target}"))
                db.execute(sa.select(lock))
            leased = sa.func.abs(_c.leased_at - now) < _LEASE_S
            if db.scalar(sa.select(sa.exists().where(_c.target == self._target, leased))):
                return []
            batch = self._next(db, now, room)
            rows = _c.number.in_([row.number for row, _ in batch])
            db.execute(queue.update().where(rows).values(leased_at=now))
        return batch

    def _next(self, db: Connection, now: float, room: int) -> Waiting:
        """Return the events of the next delivery.

        A program gets one. People get those of one incident or, if more incidents wait than there
        is `room` for messages, all of them.
        """
        due = _c.remind_at.is_(None) | (_c.remind_at <= now)
        query = queue.select().where(_c.target == self._target, ~_c.failed, due).order_by(_c.number)
        most = _MOST_GROUPED if self.route else 1
        if not any(window.lasts(now) for window in self._maintenance):
            query = query.limit(most)
        with closing(db.execute(query)) as rows:
            parsed = ((row, Event.model_validate_json(row.body)) for row in rows)
            batch = list(islice((each for each in parsed if not self.is_held(each[1], now)), most))
        if len({row.incident for row, _ in batch}) > room:
            return batch
        return [each for each in batch if each[0].incident == batch[0][0].incident]

    def _failed(self, batch: Waiting, rows: sa.ColumnElement[bool], error: SpanwiseError) -> float:
        self._refusals += isinstance(error, BadInput)
        set_aside = self._refusals >= _REFUSALS
        if self._replicas or set_aside or batch[0][0].error != str(error):
            with self._database.write() as db:
                change = {"error": str(error), "failed": set_aside, "leased_at": None}
                db.execute(queue.update().where(rows).values(change))
        if not set_aside:
            log.warning("%s did not take an incident, and is tried again: %s", self._target, error)
            return self._backoff.failed()
        log.error(
            "%s refuses event %s, which is kept for `spanwise notify resend`: %s",
            self._target,
            batch[0][1].id,
            error,
        )
        self._backoff.reset()
        self._refusals = 0
        return 0


def _newest_of_each(batch: Waiting) -> list[Event]:
    """Return each incident's newest event. A reminder gives way to news."""
    ordered = sorted(batch, key=lambda each: each[0].remind_at is None)
    return list({row.incident: event for row, event in ordered}.values())
