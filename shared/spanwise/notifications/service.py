"""A node's notifications: which targets hear of an event, and the state of their queues."""

import socket
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, Self
from urllib.parse import quote

import sqlalchemy as sa

from spanwise.errors import NotFound, SpanwiseError
from spanwise.monitoring.settings import Grades
from spanwise.node.store.database import Clock, Connection, Database
from spanwise.node.web.address import Listen
from spanwise.notifications import messages
from spanwise.notifications.events import ALERTS, REMINDER, TEST, Event, queue
from spanwise.notifications.notifier import Notifier
from spanwise.notifications.senders import Send, to_people, to_webhook
from spanwise.notifications.settings import NotificationSettings, Selection

_c = queue.c
_IS_REMINDER = _c.remind_at.is_not(None)
_FAILED_SHOWN = 100


class Notifications:
    """The notifications of the node `name`, which are sent while this is entered.

    `local` adds targets that hear every event, even during maintenance.
    """

    def __init__(
        self,
        name: str,
        settings: NotificationSettings,
        database: Database,
        clock: Clock,
        grades: Grades,
        listen: Listen | None = None,
        local: Mapping[str, Send] | None = None,
        replicas: bool = False,
    ) -> None:
        self._name = name
        self._database = database
        self._clock = clock
        self._grades = grades
        self._url = str(settings.public_url or _url_of(listen or Listen())).rstrip("/")
        targets: dict[str, tuple[Send, Selection]] = {
            **{f"webhook {each.name}": (to_webhook(each), each) for each in settings.webhooks},
            **{f"notify {r.name}": (to_people(r, grades, clock), r) for r in settings.notify},
        }
        self.notifiers = {
            target: Notifier(database, clock, target, *to, settings.maintenance, replicas)
            for target, to in targets.items()
        }
        for target, send in (local or {}).items():
            self.notifiers[target] = Notifier(database, clock, target, send, Selection())
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        for notifier in self.notifiers.values():
            self._stack.enter_context(notifier.loop)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Yield a write transaction, after which the events that it added go out at once."""
        with self._database.write() as db:
            yield db
            told = [each for each in self.notifiers.values() if db.info.pop(each, False)]
        for notifier in told:
            notifier.loop.wake()

    def add(self, db: Connection, event: Event) -> None:
        """Queue an event for each target that takes it, and start or stop its reminders."""
        now, link = self._clock(), f"{self._url}/incidents/{quote(event.incident['id'], safe='')}"
        event = event.model_copy(update={"link": link})
        reminder = event.model_copy(update={"event": REMINDER, "by": None}).model_dump_json()
        own = _c.incident == event.key
        if event.needs_someone:
            db.execute(queue.update().where(own, _IS_REMINDER).values(body=reminder))
        else:
            stop_reminders(db, event.key)
        for target, notifier in self.notifiers.items():
            if not notifier.selection.takes(event):
                continue
            row, route = {"target": target, "incident": event.key}, notifier.route
            queued = own & (_c.target == target)
            if route and not event.needs_someone and notifier.is_held(event, now):
                db.execute(queue.delete().where(queued))  # it was settled during the work
                continue
            if route is None or (event.event in route.events and not route.after_s):
                db.execute(queue.insert(), row | {"body": event.model_dump_json()})
                db.info[notifier] = True
            wait_s = route and (route.after_s or route.repeat_s)
            calls = event.event in ALERTS and event.needs_someone
            if wait_s and calls and not db.scalar(sa.exists().where(queued, _IS_REMINDER).select()):
                db.execute(queue.insert(), row | {"body": reminder, "remind_at": now + wait_s})

    def targets(self) -> list[dict[str, Any]]:
        """Return each target's counts and latest error. A removed one is listed if events wait."""
        counts = {
            "waiting": ~_c.failed & ~_IS_REMINDER,
            "reminders": _IS_REMINDER,
            "failed": _c.failed,
        }
        query = sa.select(
            _c.target,
            *(sa.func.count().filter(which).label(name) for name, which in counts.items()),
            sa.func.max(_c.error).label("error"),
        ).group_by(_c.target)
        idle = dict.fromkeys(counts, 0) | {"error": None}
        found = {target: {"target": target} | idle for target in self.notifiers}
        with self._database.read() as db:
            found |= {row["target"]: dict(row) for row in db.execute(query).mappings()}
        return list(found.values())

    def failed(self) -> list[dict[str, Any]]:
        """Return the newest events that a receiver refused."""
        query = queue.select().where(_c.failed).order_by(_c.number.desc()).limit(_FAILED_SHOWN)
        with self._database.read() as db:
            return [
                {"target": row.target, "error": row.error}
                | Event.model_validate_json(row.body).model_dump()
                for row in db.execute(query)
            ]

    def resend(self, target: str | None = None) -> int:
        """Put the refused events back in the queue, and return how many there were."""
        chosen = self._chosen(target)
        change = queue.update().where(_c.failed, _c.target.in_(chosen))
        with self.writing() as db:
            db.info.update(dict.fromkeys(chosen.values(), True))
            return db.execute(change.values(failed=False, error=None)).rowcount

    def test(self, target: str | None = None) -> list[dict[str, Any]]:
        """Send a test past the queue to each target, and return each one's error or None."""
        chosen, now = self._chosen(target), self._clock()
        incident = {
            **dict.fromkeys(("id", "cause", "source"), TEST),
            **dict.fromkeys(("since", "opened", "latest"), now),
            "structure": self._name,
            "kind": "system",
            "level": self._grades.levels[0],
            "status": "closed",
            "active": True,
            "summary": messages.TEST_SUMMARY,
            "channels": [],
            "evidence": [],
        }
        link = f"{self._url}/incidents"
        event = Event(event=TEST, at=now, gateway=self._name, incident=incident, link=link)

        def attempt(name: str) -> dict[str, Any]:
            try:
                chosen[name].send([event])
            except SpanwiseError as error:
                return {"target": name, "error": str(error)}
            return {"target": name, "error": None}

        with ThreadPoolExecutor(len(chosen) or 1) as pool:
            return list(pool.map(attempt, chosen))

    def _chosen(self, target: str | None) -> dict[str, Notifier]:
        """Return the targets of this name, with or without its first word, or else all."""
        chosen = {
            name: notifier
            for name, notifier in self.notifiers.items()
            if target in (None, name, name.partition(" ")[2])
        }
        if target is not None and not chosen:
            known = ", ".join(self.notifiers) or "none: add `notify` or `webhooks` to [incidents]"
            raise NotFound(f"there is no target {target[:200]!r}. This node has {known}")
        return chosen


def stop_reminders(db: Connection, key: str) -> None:
    """Stop repeating and escalating the incident with this `incident_key`."""
    db.execute(queue.delete().where(_c.incident == key, _IS_REMINDER))


def _url_of(listen: Listen) -> str:
    host = socket.gethostname() if listen.host in ("0.0.0.0", "::") else listen.host
    host = f"[{host}]" if ":" in host else host
    return f"{'https' if listen.cert_file else 'http'}://{host}:{listen.port}"
