"""How Spanwise reaches an MQTT broker. It speaks MQTT 3.1.1, which every broker does."""

import socket
import threading
from collections.abc import Callable
from typing import Any, Self

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from pydantic import Field, model_validator

from spanwise.errors import BadInput, Unauthenticated, Unavailable
from spanwise.settings import LocalPath, Secret, Settings, refuse_plaintext

KEEPALIVE_S = 30
GATEWAY_PREFIX = "spanwise-"
"""A gateway's client id is this and its name."""


class Broker(Settings):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=1883, ge=1, le=65535)
    username: str | None = None
    password: Secret | None = None
    tls: bool = False
    """Whether to use TLS with the system's authorities. `ca_file` implies TLS, with that file."""
    ca_file: LocalPath | None = None
    plaintext: bool = False

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if self.password is not None and self.username is None:
            raise ValueError("a `password` needs a `username`")
        secure = self.tls or self.ca_file is not None
        refuse_plaintext(self.host, secure, self.plaintext, "set ca_file or tls = true")
        return self

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


def new_client(broker: Broker, session: str | None = None) -> Client:
    """Return a client that is not yet connected.

    With a `session` name, the broker queues messages while the client is away, and each must be
    acknowledged by hand.
    """
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id=session or "",
        clean_session=session is None,
        manual_ack=session is not None,
    )
    if broker.username is not None:
        password = broker.password.get_secret_value() if broker.password else None
        client.username_pw_set(broker.username, password)
    if broker.tls or broker.ca_file:
        try:
            client.tls_set(ca_certs=str(broker.ca_file) if broker.ca_file else None)
        except OSError as error:
            raise BadInput(f"cannot use {broker.ca_file} as a CA file: {error}") from None
    client.reconnect_delay_set(1, 5)
    client.on_socket_open = _send_at_once
    return client


def _send_at_once(_client: Client, _data: Any, connection: Any) -> None:
    # Acknowledgements are tiny, and the broker's window waits for them.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Publisher:
    """A QoS 1 publisher that reconnects and resends as needed. Leaving its context flushes it.

    `publish` blocks while `in_flight` messages are unacknowledged, so memory is bounded. Any wait
    longer than `timeout_s` raises Unavailable; None waits for ever.
    """

    def __init__(self, broker: Broker, in_flight: int = 20, timeout_s: float | None = 60) -> None:
        self._broker = broker
        self._in_flight = in_flight
        self._timeout_s = timeout_s
        self._changed = threading.Condition()
        self._unacknowledged = 0
        self._answer: Any = None
        self._client = new_client(broker)
        self._client.max_inflight_messages_set(in_flight)
        self._client.on_connect = self._on_connect
        self._client.on_publish = self._on_publish

    def __enter__(self) -> Self:
        self._client.connect_async(self._broker.host, self._broker.port, KEEPALIVE_S)
        self._client.loop_start()
        try:
            self._wait(lambda: self._answer is not None)
            if self._answer.is_failure:
                raise Unauthenticated(
                    f"the broker at {self._broker.address} refused: {self._answer}"
                )
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.flush()
        finally:
            self._close()

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        with self._changed:
            self._wait(lambda: self._unacknowledged < self._in_flight)
            self._unacknowledged += 1
        try:
            self._client.publish(topic, payload, qos=1, retain=retain)
        except ValueError as error:
            self._on_publish()
            raise BadInput(f"cannot publish to {topic!r}: {error}") from None

    def flush(self) -> None:
        """Wait until the broker has acknowledged everything."""
        self._wait(lambda: self._unacknowledged == 0)

    def _wait(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            if not self._changed.wait_for(condition, self._timeout_s):
                raise Unavailable(
                    f"no answer from the MQTT broker at {self._broker.address} "
                    f"in {self._timeout_s:g} s"
                )

    def _close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, reason: Any, _: Any) -> None:
        with self._changed:
            self._answer = reason
            self._changed.notify_all()

    def _on_publish(self, *_: object) -> None:
        with self._changed:
            self._unacknowledged -= 1
            self._changed.notify_all()
