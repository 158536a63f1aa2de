"""amqtt's broker, changed so that it acknowledges a message only once it is in a queue's file.

amqtt listens, reads and writes packets, checks filters, and handles retained messages and wills.
Left alone, it acknowledges from memory, and forgets what a subscriber has not taken in 5 s. So to
amqtt every client is new and clean, and what outlives a connection is in `sessions.py`. The methods
that are overridden are not public ones, so pyproject.toml holds amqtt to one minor version.
"""

import asyncio
import hmac
import logging
import math
import signal
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import amqtt.broker
import uvloop
from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.errors import AMQTTError, BrokerError, MQTTError, NoDataError, ProtocolHandlerError
from amqtt.mqtt import packet_class
from amqtt.mqtt.disconnect import DisconnectPacket
from amqtt.mqtt.packet import MQTTFixedHeader
from amqtt.mqtt.pingreq import PingReqPacket
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.mqtt.puback import PubackPacket
from amqtt.mqtt.pubcomp import PubcompPacket
from amqtt.mqtt.publish import PublishPacket
from amqtt.mqtt.pubrec import PubrecPacket
from amqtt.mqtt.pubrel import PubrelPacket
from amqtt.mqtt.subscribe import SubscribePacket
from amqtt.mqtt.unsubscribe import UnsubscribePacket
from pydantic import SecretStr

from spanwise.errors import Forbidden, SpanwiseError, Unavailable
from spanwise.node.store.locks import holding
from spanwise_edge.broker.config import Account, BrokerConfig, Listener, covers
from spanwise_edge.broker.queue import SYNC_AFTER_S, Message, decode, encode, sync_all
from spanwise_edge.broker.sessions import Client, Sessions, Subscriber

log = logging.getLogger(__name__)

_MAX_PAYLOAD_BYTES = 64 << 20
"""This leaves room for a message that is too large for a gateway, which then says so."""
_LOGIN_TIMEOUT_S = 30
_CHECK_EVERY_S = 0.25
_REFUSED = 0x80
_ANYONE = Account.model_construct(name="", password=SecretStr(""), reads=("#",), writes=("#",))


class _Reader(StreamReaderAdapter):
    async def read(self, n: int = -1) -> bytes:
        if n > _MAX_PAYLOAD_BYTES:
            log.warning("refused a message of %d bytes", n)
            raise ConnectionAbortedError
        return await self._reader.readexactly(n)


class _Writer(StreamWriterAdapter):
    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():  # uvloop would raise RuntimeError
            super().write(data)

    async def close(self) -> None:
        self.cut()

    def cut(self) -> None:
        """End the connection without waiting, as amqtt does, for a peer that may be gone."""
        self.is_closed = True
        asyncio.get_running_loop().call_soon(self._writer.transport.abort)  # after a last write


class _Connection(BrokerProtocolHandler):
    """One client's connection."""

    broker: "Broker"
    account: Account
    client: Client
    lasting: bool
    longest_silence_s: float
    link: _Writer
    subscriber: Subscriber | None = None
    _sender: asyncio.Task[None] | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unreleased: set[int | None] = set()
        self._is_served = asyncio.Event()
        self.silent_since = math.inf
        """When its last packet ended, or infinity while one is arriving."""

    @property
    def name(self) -> str:
        return self.client[0] or self.client[1]

    async def start(self) -> None:
        await super().start()
        if subscriber := self.broker.stored.subscribers.get(self.client):
            self.deliver(subscriber)

    def deliver(self, subscriber: Subscriber) -> None:
        if self.subscriber is None and not self.link.is_closed:
            self.subscriber = subscriber
            subscriber.rewind()
            self._sender = asyncio.create_task(self._send_queue(subscriber))

    def cut(self) -> None:
        self.subscriber = None
        if self._sender:
            self._sender.cancel()
        self.link.cut()

    async def wait_disconnect(self) -> DisconnectPacket | None:
        self._is_served.set()  # until now, amqtt would miss the end of the connection
        return await super().wait_disconnect()

    async def _reader_loop(self) -> None:
        """Handle each packet in turn.

        amqtt's own loop starts two tasks and a timer for each, which cost more than the rest, and
        it drops the packets that are still waiting when the stream ends.
        """
        assert self._reader_ready and self.reader
        self._reader_ready.set()
        handlers: dict[type, Callable[[Any], Awaitable[None]]] = {
            PublishPacket: self.handle_publish,
            PubackPacket: self.handle_puback,
            PubrelPacket: self.handle_pubrel,
            SubscribePacket: self.handle_subscribe,
            UnsubscribePacket: self.handle_unsubscribe,
            PingReqPacket: self.handle_pingreq,
            DisconnectPacket: self.handle_disconnect,
        }
        try:
            await self._is_served.wait()
            self.silent_since = time.monotonic()
            while header := await MQTTFixedHeader.from_stream(self.reader):
                self.silent_since = math.inf
                packet = await packet_class(header).from_stream(self.reader, header)
                self.silent_since = time.monotonic()
                if type(packet) not in handlers:
                    raise MQTTError(f"a client may not send a {type(packet).__name__} here")
                await handlers[type(packet)](packet)
        except (ConnectionError, NoDataError, ProtocolHandlerError):
            pass  # the client has gone
        except (MQTTError, AMQTTError, OSError) as error:
            log.warning("disconnected %s: %s", self.name, error)
        finally:
            await self.handle_connection_closed()
            self._reader_stopped.set()

    async def _send_queue(self, subscriber: Subscriber) -> None:
        with suppress(ConnectionError):
            while True:
                (topic, payload, qos, retain), packet_id, repeat = await subscriber.next_delivery()
                packet = PublishPacket.build(
                    topic, payload, packet_id if qos else None, repeat and qos > 0, qos, retain
                )
                await packet.to_stream(self.link)
                if not qos:
                    subscriber.acknowledge(packet_id)

    async def mqtt_acknowledge_subscription(self, packet_id: int, return_codes: list[int]) -> None:
        # All of the packet's filters are in force by now, so held messages keep their order.
        if self.subscriber:
            self.broker.stored.hand_over(self.subscriber)
        await super().mqtt_acknowledge_subscription(packet_id, return_codes)

    async def handle_puback(self, puback: Any) -> None:
        if self.subscriber:
            self.subscriber.acknowledge(puback.packet_id)

    async def handle_publish(self, packet: Any) -> None:
        if self.link.is_closed:
            return
        try:
            if packet.packet_id not in self._unreleased:
                self.broker.accept(self.account, packet.topic_name, packet.data)
        except (SpanwiseError, OSError) as error:
            log.warning("refused a message from %s: %s", self.name, error)
            # MQTT 3.1.1 has no other way to refuse. The sensor keeps the message, and tries again.
            if packet.qos:
                self.cut()
            return
        if packet.retain_flag:
            await self.broker.retain_message(self.session, packet.topic_name, packet.data, 1)
        if packet.qos == 1:
            await self._send_packet(PubackPacket.build(packet.packet_id))
        elif packet.qos == 2:
            self._unreleased.add(packet.packet_id)
            await self._send_packet(PubrecPacket.build(packet.packet_id))

    async def handle_pubrel(self, pubrel: Any) -> None:
        self._unreleased.discard(pubrel.packet_id)
        await self._send_packet(PubcompPacket.build(pubrel.packet_id))


class Broker(amqtt.broker.Broker):
    def __init__(self, config: BrokerConfig) -> None:
        self._listeners = {f"listener-{n}": each for n, each in enumerate(config.listeners)}
        listeners = {name: _for_amqtt(each) for name, each in self._listeners.items()}
        # The others take what they leave out from "default", which is not bound.
        super().__init__({"listeners": {"default": {"bind": None}} | listeners, "plugins": {}})
        self._accounts = {account.name: account for account in config.accounts}
        self._connections: dict[Client, _Connection] = {}
        self.stored = Sessions(config.data_dir / "sessions", config.backlog_mb << 20)
        self._is_stopping = False
        for subscriber in self.stored.subscribers.values():
            account = self._accounts.get(subscriber.client[0], _ANYONE)
            if account is _ANYONE and subscriber.client[0]:  # its account has been removed
                subscriber.filters = {}
            filters = subscriber.filters.items()
            subscriber.filters = {f: qos for f, qos in filters if _allows(account.reads, f)}

    def accept(self, account: Account, topic: str, payload: bytes) -> None:
        if not topic or "+" in topic or "#" in topic or not _allows(account.writes, topic):
            raise Forbidden(f"it may not publish to {topic!r}")
        self.stored.publish(topic, payload)

    def cut_silent(self) -> None:
        """End the connections that have outlived their keep-alive."""
        now = time.monotonic()
        for connection in self._connections.values():
            if now - connection.silent_since > connection.longest_silence_s:
                connection.cut()

    def cut_all(self) -> None:
        """End every connection, and publish no will for it."""
        self._is_stopping = True
        for connection in self._connections.values():
            connection.cut()

    async def stream_connected(self, reader: Any, writer: Any, listener_name: str) -> None:
        link = _Writer(writer)
        try:
            await self._serve(_Reader(reader), link, listener_name)
        except MQTTError as error:
            log.warning("refused a client, which must speak MQTT 3.1.1: %s", error)
        except (OSError, EOFError, AMQTTError, NoDataError, asyncio.CancelledError):
            pass  # the client has gone, or the broker is stopping
        finally:
            link.cut()

    async def _serve(self, reader: _Reader, link: _Writer, listener: str) -> None:
        async with asyncio.timeout(_LOGIN_TIMEOUT_S):
            greeted: Any = await _Connection.init_from_connect(reader, link, self.plugins_manager)
        connection, session = greeted
        account = self._log_in(session, self._listeners[listener])
        if account is None:
            connection.attach(session, reader, link)
            await connection.mqtt_connack_authorize(False)
            return
        client, lasting = (account.name, session.client_id), not session.clean_session
        connection.broker, connection.account, connection.link = self, account, link
        connection.client, connection.lasting = client, lasting
        if earlier := self._connections.get(client):
            earlier.cut()
        if not lasting or (earlier and not earlier.lasting):
            self.stored.remove(client)
        self._connections[client] = connection
        session.parent = int(client in self.stored.subscribers)
        session.client_id, session.clean_session = uuid.uuid4().hex, True
        # MQTT 3.1.1, section 3.1.2.10. amqtt would set a timer for each packet.
        connection.longest_silence_s, session.keep_alive = 1.5 * session.keep_alive or math.inf, 0
        try:
            await self._handle_client_session(
                reader, link, session, connection, self._servers[listener], listener
            )
        finally:
            connection.cut()
            self._sessions.pop(session.client_id, None)
            if self._connections.get(client) is connection:
                del self._connections[client]
                if not lasting:
                    self.stored.remove(client)

    def _log_in(self, session: Any, listener: Listener) -> Account | None:
        account = self._accounts.get(session.username)
        if account is None and listener.admits_anyone:
            return _ANYONE
        given = (session.password or "").encode()
        if account and hmac.compare_digest(given, account.password.get_secret_value().encode()):
            if session.will_flag and not _allows(account.writes, session.will_topic):
                session.will_flag = False
            return account
        log.warning("refused the login of %r from %s", session.username, session.remote_address)
        return None

    async def _authenticate(self, *_: Any) -> bool:
        return True  # `_serve` has done so, before the client could displace another

    def _connection(self, session: Any) -> _Connection | None:
        """Return a session's connection, unless it has been cut."""
        connection: Any = self._get_handler(session)
        return None if connection is None or connection.link.is_closed else connection

    async def add_subscription(self, subscription: tuple[str, int], session: Any) -> int:
        topic_filter, qos = subscription[0], min(subscription[1], 1)
        is_valid = await super().add_subscription(subscription, session) != _REFUSED
        self._subscriptions.clear()
        connection = self._connection(session)
        if not (is_valid and connection and _allows(connection.account.reads, topic_filter)):
            log.warning("refused %r a subscription to %s", session.username, topic_filter)
            return _REFUSED
        subscriber = self.stored.open(connection.client, connection.lasting)
        subscriber.subscribe(subscriber.filters | {topic_filter: qos})
        connection.deliver(subscriber)
        return qos

    def _del_subscription(self, a_filter: str, session: Any) -> int:
        if (connection := self._connection(session)) and (subscriber := connection.subscriber):
            subscriber.subscribe({f: qos for f, qos in subscriber.filters.items() if f != a_filter})
        return 1

    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Any
    ) -> None:
        if (connection := self._connection(session)) and (subscriber := connection.subscriber):
            for topic, retained in self.retained_messages.items():
                if covers(subscription[0], topic):
                    qos = min(subscription[1], 1)
                    subscriber.put(Message(topic, bytes(retained.data), qos, retain=True))

    async def _broadcast_message(self, _session: Any, topic: Any, data: Any, _qos: Any = 0) -> None:
        """Publish a will, which is all that amqtt itself still publishes."""
        if not self._is_stopping:
            with suppress(Unavailable):
                self.stored.publish(topic, bytes(data))


def _allows(filters: tuple[str, ...], topic: str) -> bool:
    return any(covers(each, topic) for each in filters)


def _for_amqtt(listener: Listener) -> dict[str, Any]:
    tls = {"ssl": True, "certfile": str(listener.cert_file), "keyfile": str(listener.key_file)}
    return {"bind": f"{listener.host}:{listener.port}"} | (tls if listener.cert_file else {})


def serve(config: BrokerConfig, on_listening: Callable[[], None]) -> None:
    """Run the broker until SIGINT or SIGTERM."""
    for chatty in ("amqtt", "transitions"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    with holding(config.data_dir / "queues"):
        uvloop.run(_run(config, on_listening))


async def _run(config: BrokerConfig, on_listening: Callable[[], None]) -> None:
    stopped = asyncio.Event()
    for ending in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(ending, stopped.set)
    broker = Broker(config)
    try:
        await broker.start()
    except BrokerError as error:
        addresses = ", ".join(f"{each.host}:{each.port}" for each in config.listeners)
        raise Unavailable(f"cannot listen on {addresses}: {error.__cause__}") from None
    # Retained messages are copies of what was queued. After a kill, none is better than an old one.
    retained = config.data_dir / "retained"
    with suppress(FileNotFoundError):
        for message in decode(retained.read_bytes()):
            await broker.retain_message(None, message.topic, message.payload, 1)
        retained.unlink()
    on_listening()
    while not stopped.is_set():
        await asyncio.sleep(_CHECK_EVERY_S)
        broker.cut_silent()
        if overdue := broker.stored.overdue(SYNC_AFTER_S):
            await asyncio.to_thread(sync_all, overdue)
    broker.cut_all()
    sync_all(broker.stored.overdue(0))
    kept = broker.retained_messages.items()
    retained.write_bytes(b"".join(encode(Message(t, bytes(each.data))) for t, each in kept))
