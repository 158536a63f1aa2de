"""The subscribers' sessions, which amqtt would keep in memory: here each is a folder."""

import asyncio
import hashlib
import json
import logging
import shutil
import uuid
from pathlib import Path

from spanwise.errors import Unavailable
from spanwise.mqtt import GATEWAY_PREFIX
from spanwise.node.store.disk import sync
from spanwise.signals.wire import ROOT
from spanwise_edge.broker.config import covers
from spanwise_edge.broker.queue import Message, Queue, sync_all

log = logging.getLogger(__name__)

WINDOW = 1000
"""The most messages that a subscriber is sent before it acknowledges one."""
_PACKET_IDS = 65_535
_STATE_FILE = "session.json"
_UNCLAIMED = "unclaimed"

Client = tuple[str, str]
"""An account and a client id. With the account in it, no client can take another's session."""


class Subscriber:
    """A client's topic filters and queue. A `lasting` one is kept while the client is away."""

    def __init__(self, folder: Path, client: Client, lasting: bool) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.client, self.lasting = folder, client, lasting
        self.filters: dict[str, int] = {}
        """The QoS of each subscription."""
        self.queue = Queue(folder)
        self.is_full = False
        self.claimed: set[str] = set()
        """The filters for which it has been given the unclaimed messages."""
        self._changed = asyncio.Event()
        self._in_flight: dict[int, int] = {}
        self._next = self.queue.start
        self._sent_until = min(self.queue.end, self.queue.uncertain_until + WINDOW)

    @property
    def is_gateway(self) -> bool:
        return self.lasting and self.client[1].startswith(GATEWAY_PREFIX)

    def subscribe(self, filters: dict[str, int]) -> None:
        """Replace the subscriptions."""
        if self.lasting and filters != self.filters:
            draft = self.folder / "draft"
            draft.write_text(json.dumps({"client": self.client, "filters": filters}))
            sync(draft)
            draft.replace(self.folder / _STATE_FILE)
            sync(self.folder)
            sync(self.folder.parent)
        self.filters = filters

    def qos_for(self, topic: str) -> int | None:
        return max((qos for each, qos in self.filters.items() if covers(each, topic)), default=None)

    def put(self, message: Message) -> None:
        self.queue.put(message)
        self._changed.set()

    def rewind(self) -> None:
        """Start a new connection, which is sent all that is unacknowledged."""
        self._in_flight, self._next = {}, self.queue.start

    async def next_delivery(self) -> tuple[Message, int, bool]:
        """Wait for a message to send, and return it with its packet id and its DUP flag.

        The id follows from the message's number, so it is the same after any restart.
        """
        while self._next >= self.queue.start + WINDOW or not (
            found := self.queue.first_from(self._next)
        ):
            self._changed.clear()
            await self._changed.wait()
        number, message = found
        packet_id, is_repeat = number % _PACKET_IDS + 1, number < self._sent_until
        self._in_flight[packet_id] = number
        self._next = number + 1
        self._sent_until = max(self._sent_until, self._next)
        return message, packet_id, is_repeat

    def acknowledge(self, packet_id: int) -> None:
        if self._in_flight.pop(packet_id, None) is not None:
            self.queue.drop_before(next(iter(self._in_flight.values()), self._next))
            self._changed.set()


class Sessions:
    """Every subscriber, with those that an earlier run left in `folder`.

    MQTT drops a message that has no subscriber yet. Here, one that is meant for a gateway waits in
    the queue of unclaimed messages, so sensors may start before their gateway.
    """

    def __init__(self, folder: Path, backlog_bytes: int) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._backlog_bytes = folder, backlog_bytes
        self.subscribers: dict[Client, Subscriber] = {}
        self._unclaimed = Subscriber(folder / _UNCLAIMED, ("", "the gateway to come"), True)
        sync_all([folder, folder.parent])
        for each in set(folder.iterdir()) - {self._unclaimed.folder}:
            if not (each / _STATE_FILE).exists():
                shutil.rmtree(each)
                continue
            state = json.loads((each / _STATE_FILE).read_text())
            client = tuple(state["client"])
            self.subscribers[client] = Subscriber(each, client, lasting=True)
            self.subscribers[client].filters = state["filters"]

    def open(self, client: Client, lasting: bool) -> Subscriber:
        if client not in self.subscribers:
            name = hashlib.sha256(json.dumps(client).encode()).hexdigest()[:32]
            folder = self._folder / (name if lasting else uuid.uuid4().hex)
            self.subscribers[client] = Subscriber(folder, client, lasting)
        return self.subscribers[client]

    def remove(self, client: Client) -> None:
        if subscriber := self.subscribers.pop(client, None):
            shutil.rmtree(subscriber.folder)

    def publish(self, topic: str, payload: bytes) -> None:
        """Queue a message for its subscribers, or raise if it must not be acknowledged.

        A full queue is passed over while another that must keep the message has room, so that a
        session which somebody abandoned cannot stop a gateway's.
        """
        wanting = [(s, s.qos_for(topic)) for s in self.subscribers.values()]
        takers = [(each, qos) for each, qos in wanting if qos is not None]
        keepers = [each for each, _ in takers if each.is_gateway]
        if not keepers:
            keepers = [each for each, _ in takers if each.lasting]
            if not any(each.is_gateway for each in self.subscribers.values()):
                takers.append((self._unclaimed, 1))  # whatever its topic, which may be mapped
                keepers = keepers or [self._unclaimed]
            elif topic.startswith(f"{ROOT}/"):
                takers.append((self._unclaimed, 1))
        for subscriber, _ in takers:
            self._note_if_full(subscriber)
        if keepers and all(subscriber.is_full for subscriber in keepers):
            raise Unavailable(f"the queue of {keepers[0].client[1]} is full")
        for subscriber, qos in takers:
            if not subscriber.is_full:
                subscriber.put(Message(topic, payload, qos))

    def hand_over(self, subscriber: Subscriber) -> None:
        """Move to a gateway's queue the unclaimed messages that it has subscribed to.

        They move a file at a time, so a kill can repeat one file's messages, and lose none.
        """
        if not subscriber.is_gateway or subscriber.claimed >= subscriber.filters.keys():
            return
        held = self._unclaimed.queue
        topics = (message.topic for _, messages in held.files() for message in messages)
        if any(subscriber.qos_for(topic) is not None for topic in topics):
            for end, messages in held.files():
                for message in messages:
                    is_taken = subscriber.qos_for(message.topic) is not None
                    (subscriber if is_taken else held).put(message)
                sync_all(subscriber.queue.overdue(0) + held.overdue(0))
                held.drop_before(end)
        subscriber.claimed = set(subscriber.filters)

    def overdue(self, after_s: float) -> list[Path]:
        lasting = [each for each in (self._unclaimed, *self.subscribers.values()) if each.lasting]
        return [path for subscriber in lasting for path in subscriber.queue.overdue(after_s)]

    def _note_if_full(self, subscriber: Subscriber) -> None:
        was_full = subscriber.is_full
        subscriber.is_full = subscriber.queue.size_bytes >= self._backlog_bytes
        if subscriber.is_full and not was_full:
            log.error(
                "the queue of %s, in %s, is full and takes no more: start that client, "
                "or raise backlog_mb",
                subscriber.client[1],
                subscriber.folder,
            )
