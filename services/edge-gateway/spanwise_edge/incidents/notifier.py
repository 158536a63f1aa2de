"""Delivers incident events to webhooks and the local broker, from a queue in the database."""

import hashlib
import hmac
import logging
import time
from collections.abc import Callable
from typing import Any, Self

import httpx
import sqlalchemy as sa
from pydantic import Field, HttpUrl, model_validator

from spanwise.errors import BadInput, SpanwiseError, Unavailable
from spanwise.monitoring.findings import IncidentKind
from spanwise.mqtt import Broker, Publisher
from spanwise.node.loops import Backoff, Loop
from spanwise.node.store.database import Database
from spanwise.settings import Name, Secret, Settings
from spanwise_edge.incidents.store import deliveries

log = logging.getLogger(__name__)

Send = Callable[[sa.Row[Any]], None]
"""Raises BadInput if the receiver refuses this very event, and another error if it is away."""

_TIMEOUT_S = 10
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 120
_REFUSALS = 5


class Webhook(Settings):
    name: Name = "default"
    url: HttpUrl
    secret: Secret
    kinds: tuple[IncidentKind, ...] = Field(("structure", "sensor", "system"), min_length=1)

    @model_validator(mode="after")
    def _secret_is_long(self) -> Self:
        if len(self.secret.get_secret_value()) < 16:
            raise ValueError("a webhook's `secret` needs 16 characters or more")
        return self


class IncidentSettings(Settings):
    webhooks: tuple[Webhook, ...] = ()
    topic: str = Field("spanwise-incidents", pattern=r"^[^+#\x00]*$", max_length=200)
    """Events go to `topic/STRUCTURE` on the gateway's broker. Empty sends none."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({hook.name for hook in self.webhooks}) < len(self.webhooks):
            raise ValueError("give each webhook a `name` of its own")
        return self


def signature(secret: str, timestamp: int, body: bytes) -> str:
    """Return the signature of a body and its time, by which a receiver can refuse a replay."""
    signed = b"%d.%b" % (timestamp, body)
    return f"t={timestamp},v1={hmac.new(secret.encode(), signed, hashlib.sha256).hexdigest()}"


def to_webhook(hook: Webhook) -> Send:
    def send(event: sa.Row[Any]) -> None:
        body = event.body.encode()
        headers = {
            "Content-Type": "application/json",
            "Spanwise-Event-Id": event.event_id,
            "Spanwise-Signature": signature(hook.secret.get_secret_value(), int(time.time()), body),
        }
        try:  # streamed, so that the answer's body is never read
            with httpx.stream(
                "POST", str(hook.url), content=body, headers=headers, timeout=_TIMEOUT_S
            ) as answer:
                status = answer.status_code
        except httpx.HTTPError as error:
            raise Unavailable(type(error).__name__) from None  # its text may hold a secret URL
        if not 200 <= status < 300:
            raise (BadInput if status in (400, 413, 422) else Unavailable)(f"HTTP {status}")

    return send


def to_broker(broker: Broker, topic: str) -> Send:
    def send(event: sa.Row[Any]) -> None:
        with Publisher(broker, timeout_s=_TIMEOUT_S) as publisher:
            publisher.publish(f"{topic}/{event.structure}", event.body.encode())

    return send


class Notifier:
    """Delivers one target's events in order, at least once. A dead target delays no other."""

    def __init__(self, database: Database, target: str, send: Send) -> None:
        self.loop = Loop(f"incidents to {target}", self.step)
        self._database = database
        self._target = target
        self._send = send
        self._backoff = Backoff(_FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        self._refusals = 0
        self._next = deliveries.select().filter_by(target=target).order_by("number").limit(1)

    def step(self) -> float:
        with self._database.read() as db:
            event = db.execute(self._next).first()
        if event is None:
            return _LONGEST_PAUSE_S
        try:
            self._send(event)
        except SpanwiseError as error:
            self._refusals += isinstance(error, BadInput)
            if self._refusals < _REFUSALS:
                log.warning(
                    "%s did not take an incident, and is tried again: %s", self._target, error
                )
                return self._backoff.failed()
            log.error(
                "%s refuses event %s, which is skipped: %s", self._target, event.event_id, error
            )
        self._backoff.reset()
        self._refusals = 0
        with self._database.write() as db:
            db.execute(deliveries.delete().filter_by(number=event.number))
        return 0
