"""The gateway's MQTT session. One thread reads, stores and then acknowledges, in order.

An acknowledgement therefore can neither overtake a commit nor reach a later connection.
"""

import logging
import select
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode

from spanwise.mqtt import KEEPALIVE_S, Broker, new_client
from spanwise.node.loops import Backoff

log = logging.getLogger(__name__)

_LEAST_WINDOW = 20
"""By default, Mosquitto sends no more until some of this many are acknowledged."""
_WINDOW_KNOWN_S = 10.0
_LINGER_S = 0.05
_READ_EVERY_S = 0.125
"""Waking for a message costs more than decoding it, so steady streams are read this seldom."""
_MAX_MESSAGES = 500
_MAX_BYTES = 16 << 20
_HELD_BYTES = 1 << 20
_IDLE_S = 0.25

Delivery = tuple[float, MQTTMessage]
"""A message with the time at which it arrived."""


class Store(Protocol):
    """Where messages go. Its calls may take as long as they need."""

    @property
    def commit_bytes(self) -> float:
        """The size at which a batch is to be committed, whatever else is waiting."""

    @property
    def needs_arrival_times(self) -> bool:
        """Whether each message must be read as it arrives, since that gives it its time."""

    def take(self, deliveries: list[Delivery]) -> float:
        """Take messages for the next commit, and return the seconds for which they may wait."""

    def commit(self) -> bool:
        """Store all that was taken, and say whether it is now durable."""

    def forget(self) -> None:
        """Forget what was taken and not stored."""


class Subscriber:
    """Receives the broker's messages while entered, and passes them to `store` in batches."""

    def __init__(
        self,
        broker: Broker,
        session: str,
        topics: Sequence[str],
        former_topics: Sequence[str],
        store: Store,
        clock: Callable[[], float],
    ) -> None:
        self.problem: str | None = f"not yet connected to {broker.address}"
        """Why messages cannot arrive, if they cannot."""
        self.stopping = threading.Event()
        self._broker = broker
        self._topics = self._wanted_topics = topics
        self._former_topics = former_topics
        self._store = store
        self._clock = clock
        self._pending: list[Delivery] = []
        self._pending_bytes = 0
        self._taken = 0
        """How many of the pending messages the store has seen."""
        self._due = self._commit_due = 0.0
        self._window, self._window_until = _MAX_MESSAGES, 0.0
        """How many messages the broker seems to send before it waits for acknowledgements."""
        self._backoff = Backoff(first_s=0.1, longest_s=5.0, jitter=False)
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)
        self._client = new_client(broker, session)
        self._client.on_connect = self._on_connect
        self._client.on_subscribe = self._on_subscribe
        self._client.on_message = self._on_message

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self._thread.join(timeout=5)

    def resubscribe(self, topics: Sequence[str]) -> None:
        """Change the subscriptions, within a moment. From any thread."""
        self._wanted_topics = topics

    def _follow_wanted_topics(self) -> None:
        if (wanted := self._wanted_topics) != self._topics and self._client.is_connected():
            if dropped := [topic for topic in self._topics if topic not in wanted]:
                self._client.unsubscribe(dropped)
            self._topics = wanted
            self._client.subscribe([(topic, 1) for topic in wanted])

    def _run(self) -> None:
        while not self.stopping.is_set():
            try:
                self._client.connect(self._broker.host, self._broker.port, KEEPALIVE_S)
                self._receive()
            except OSError as error:
                self._report(f"cannot reach the broker at {self._broker.address}: {error}")
            except Exception as error:
                log.exception("the MQTT session failed, and will start again")
                self._report(f"the MQTT session failed: {error!r}")
            if self._pending:
                self._store.forget()
            self._pending, self._pending_bytes, self._taken = [], 0, 0
            self.stopping.wait(self._backoff.failed())
        self._client.disconnect()
        self.problem = "stopped"

    def _receive(self) -> None:
        while not self.stopping.is_set():
            self._follow_wanted_topics()
            if not self._read_batch():
                self._commit(acknowledge=False)  # QoS 0 messages will not come again
                self._report(self.problem or f"lost the broker at {self._broker.address}")
                return
            self._learn_window()
            self._hand_over()
            most_bytes = min(_HELD_BYTES, self._store.commit_bytes)
            is_full = len(self._pending) >= self._window or self._pending_bytes >= most_bytes
            if is_full or time.monotonic() >= self._commit_due:
                self._commit(acknowledge=True)
        self._commit(acknowledge=True)

    def _learn_window(self) -> None:
        """Take a pause after many messages for a full window, since MQTT 3.1.1 does not say."""
        if len(self._pending) == self._taken >= _LEAST_WINDOW:
            self._window, self._window_until = self._taken, time.monotonic() + _WINDOW_KNOWN_S
        elif time.monotonic() > self._window_until:
            self._window = _MAX_MESSAGES

    def _hand_over(self) -> None:
        if new := self._pending[self._taken :]:
            due = time.monotonic() + self._store.take(new)
            self._commit_due = min(self._commit_due, due) if self._taken else due
            self._taken = len(self._pending)

    def _read_batch(self) -> bool:
        """Read what arrives together. False if the connection is lost."""
        client, most_bytes = self._client, min(_MAX_BYTES, self._store.commit_bytes)
        is_steady = self._taken and self._window == _MAX_MESSAGES
        if has_paused := is_steady and not self._store.needs_arrival_times:
            time.sleep(_READ_EVERY_S)
        while len(self._pending) < _MAX_MESSAGES and self._pending_bytes < most_bytes:
            connection: Any = client.socket()
            if connection is None:
                return False
            wait_s = _IDLE_S if self._taken < _LEAST_WINDOW else _LINGER_S
            if new := len(self._pending) - self._taken:
                is_enough = new >= _LEAST_WINDOW or len(self._pending) >= self._window
                wait_s = 0 if is_enough or has_paused else self._due - time.monotonic()
            if client.want_write():
                client.loop_write()
            # TLS may hold bytes that the socket no longer shows.
            buffered = getattr(connection, "pending", int)()
            if not buffered and not select.select([connection], [], [], max(wait_s, 0))[0]:
                break
            if client.loop_read() != MQTTErrorCode.MQTT_ERR_SUCCESS:
                return False
        return client.loop_misc() == MQTTErrorCode.MQTT_ERR_SUCCESS

    def _commit(self, acknowledge: bool) -> None:
        self._hand_over()
        deliveries = self._pending
        self._pending, self._pending_bytes, self._taken = [], 0, 0
        if deliveries and self._store.commit() and acknowledge:
            with _sent_together(self._client.socket()):
                for _, message in deliveries:
                    self._client.ack(message.mid, message.qos)

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem

    def _on_connect(self, client: Client, _data: Any, flags: Any, reason: Any, _: Any) -> None:
        if reason.is_failure:
            self._report(f"the broker at {self._broker.address} refused: {reason}")
            return
        if flags.session_present and self._former_topics:
            client.unsubscribe(list(self._former_topics))
        self._former_topics = ()
        client.subscribe([(topic, 1) for topic in self._topics])

    def _on_subscribe(self, _client: Client, _data: Any, _mid: int, reasons: Any, _: Any) -> None:
        self._backoff.reset()
        self.problem = None
        if refused := [t for t, r in zip(self._topics, reasons, strict=False) if r.is_failure]:
            self._report(f"the broker refused a subscription to {', '.join(refused)}")

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        if len(self._pending) == self._taken:
            self._due = time.monotonic() + _LINGER_S
        self._pending.append((self._clock(), message))
        self._pending_bytes += len(message.payload)


@contextmanager
def _sent_together(connection: Any) -> Iterator[None]:
    """Send what is written inside this in one piece, on Linux, so that the broker wakes once."""

    def cork(is_on: bool) -> None:
        if connection and sys.platform == "linux":
            with suppress(OSError):  # the next read finds that the connection is lost
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, is_on)

    cork(True)
    try:
        yield
    finally:
        cork(False)
