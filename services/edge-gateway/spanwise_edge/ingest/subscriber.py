"""The gateway's MQTT session. One thread reads, stores and then acknowledges, in order.

An acknowledgement therefore can neither overtake a commit nor reach a later connection.
"""

import logging
import select
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode

from spanwise.mqtt import KEEPALIVE_S, Broker, new_client
from spanwise.node.loops import Backoff

log = logging.getLogger(__name__)

_WINDOW = 20
"""Mosquitto sends no more until some of this many are acknowledged."""
_LINGER_S = 0.05
_MAX_MESSAGES = 500
_MAX_BYTES = 16 << 20
_IDLE_S = 0.25

Delivery = tuple[float, MQTTMessage]
"""A message with the time at which it arrived."""


class Subscriber:
    """Receives the broker's messages while entered, and passes them to `store` in batches.

    `store` says whether the messages are now durable, and may take as long as it needs.
    """

    def __init__(
        self,
        broker: Broker,
        session: str,
        topics: Sequence[str],
        former_topics: Sequence[str],
        store: Callable[[list[Delivery]], bool],
        clock: Callable[[], float],
    ) -> None:
        self.problem: str | None = f"not yet connected to {broker.address}"
        """Why messages cannot arrive, if they cannot."""
        self.stopping = threading.Event()
        self._broker = broker
        self._topics = topics
        self._former_topics = former_topics
        self._store = store
        self._clock = clock
        self._pending: list[Delivery] = []
        self._pending_bytes = 0
        self._due = 0.0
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
            self._pending, self._pending_bytes = [], 0
            self.stopping.wait(self._backoff.failed())
        self._client.disconnect()
        self.problem = "stopped"

    def _receive(self) -> None:
        while not self.stopping.is_set():
            if not self._read_batch():
                self._commit(acknowledge=False)  # QoS 0 messages will not come again
                self._report(self.problem or f"lost the broker at {self._broker.address}")
                return
            self._commit(acknowledge=True)

    def _read_batch(self) -> bool:
        """Read until a commit is due. False if the connection is lost."""
        client = self._client
        while len(self._pending) < _MAX_MESSAGES and self._pending_bytes < _MAX_BYTES:
            connection: Any = client.socket()
            if connection is None:
                return False
            wait_s = _IDLE_S
            if self._pending:
                wait_s = 0 if len(self._pending) >= _WINDOW else self._due - time.monotonic()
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
        deliveries, self._pending, self._pending_bytes = self._pending, [], 0
        if deliveries and self._store(deliveries) and acknowledge:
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
        if not self._pending:
            self._due = time.monotonic() + _LINGER_S
        self._pending.append((self._clock(), message))
        self._pending_bytes += len(message.payload)
