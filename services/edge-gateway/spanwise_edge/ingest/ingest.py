"""Takes each batch from the broker to the archive, and then to listeners on their own threads."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Self

from spanwise.errors import NotFound, Unavailable
from spanwise.monitoring.findings import Finding
from spanwise.mqtt import GATEWAY_PREFIX
from spanwise.node.loops import Loop
from spanwise.node.store import state
from spanwise.node.store.database import Connection
from spanwise.signals.types import Frame, Measurement, Record
from spanwise.signals.values import Label
from spanwise_edge.archive import Archive, counters, labels
from spanwise_edge.archive.upkeep import Upkeep
from spanwise_edge.ingest.admission import SensorNames
from spanwise_edge.ingest.decoder import Batch, Decoder
from spanwise_edge.ingest.decoder_state import DecoderState
from spanwise_edge.ingest.folders import LoggerFolder
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.pacing import HOLD_S, Pacing
from spanwise_edge.ingest.receipts import Receipts
from spanwise_edge.ingest.refusals import Causes, Refusals
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_edge.ingest.subscriber import Delivery, Subscriber

log = logging.getLogger(__name__)

Listener = Callable[[list[Measurement]], object]

MAX_WAITING_BYTES = 64 << 20
_OBJECT_BYTES = 500
_LATER_TOPICS = "later topics"
_IDLE_S = 3600.0
_RETRY_S = 0.5
_DISK = "disk"
_REPORT_EVERY_S = 1.0
_TIMING_S = 60.0
"""After a message that was timed on arrival, others like it are expected for this long."""


class ListenerQueue(Loop):
    """One listener's queue and thread. When it is full, the listener misses the oldest items."""

    def __init__(self, listener: Listener) -> None:
        super().__init__("ingest listener", self._deliver)
        self.missed = 0
        self.failures = 0
        self._listener = listener
        self._lock = threading.Lock()
        self._waiting: deque[tuple[int, list[Measurement]]] = deque()
        self._bytes = 0

    def offer(self, items: list[Measurement]) -> None:
        size = sum(map(_size, items))
        with self._lock:
            while self._waiting and self._bytes + size > MAX_WAITING_BYTES:
                freed, dropped = self._waiting.popleft()
                self._bytes -= freed
                self.missed += len(dropped)
            self._waiting.append((size, items))
            self._bytes += size
        self.wake()

    @property
    def is_behind(self) -> bool:
        """Whether the queue is filling. While it is not, there is room for the largest message."""
        return self._bytes > MAX_WAITING_BYTES // 8

    def _deliver(self) -> float:
        with self._lock:
            items = [item for _, batch in self._waiting for item in batch]
            self._waiting.clear()
            self._bytes = 0
        try:
            if items:
                self._listener(items)
        except Exception:
            self.failures += 1
            log.exception("a listener failed on %d measurements, which are stored", len(items))
        return _IDLE_S


def _size(item: Measurement) -> int:
    if isinstance(item.value, Record):
        return _OBJECT_BYTES + item.value.samples.nbytes
    return _OBJECT_BYTES + (len(item.value.data) if isinstance(item.value, Frame) else 0)


class Ingest:
    """The service that stores what the broker delivers. It runs while entered.

    Each listener is called on its own thread with what was new, in SI units.
    `repeated` hears the frames that were not new, which is all that a frozen camera sends.
    `causes` is told of the sensors whose data is being set aside, and of a full disk.
    Without `pacing`, every message is committed at once.
    """

    def __init__(
        self,
        name: str,
        settings: IngestSettings,
        archive: Archive,
        listeners: Sequence[Listener] = (),
        repeated: Listener | None = None,
        causes: Causes | None = None,
        pacing: Pacing | None = None,
    ) -> None:
        self.archive = archive
        self.settings = settings
        self.feeds = [ListenerQueue(listener) for listener in listeners]
        self._repeats = [ListenerQueue(repeated)] if repeated else []
        self.upkeep = Upkeep(archive, settings.quota_gb)
        self.quota_bytes = self.upkeep.quota_bytes
        self._name, self._causes, self._pacing = name, causes, pacing
        self._is_disk_raised: bool | None = None
        self._taken = Batch()
        self._timing_until = 0.0
        self._decoder_state = DecoderState(archive.database)
        self._receipts = Receipts(self._decoder_state)
        self._names = SensorNames(archive.sensors())
        self._decoder = Decoder(settings, self._decoder_state, self._names)
        self.refusals = Refusals(archive.database, self._names, causes)
        self._storage_problem: str | None = None
        self._running = ExitStack()
        topics = self._decoder.filters()
        held = (self._decoder_state.get(key) or [] for key in ("topics", _LATER_TOPICS))
        former = [topic for each in held for topic in each if topic not in topics]
        self._decoder_state.put("topics", topics)
        self._subscriber = Subscriber(
            settings.broker, GATEWAY_PREFIX + name, topics, former, self, archive.clock
        )

    def __enter__(self) -> Self:
        for loop in (*self.feeds, *self._repeats, Loop("upkeep", self._keep_up)):
            self._running.enter_context(loop)
        self._running.enter_context(Loop("refusals", self._report_refusals))
        for folder in self.settings.folders:
            step = LoggerFolder(folder, self).step
            self._running.enter_context(Loop(f"folder {folder.path.name}", step))
        self._running.enter_context(self._subscriber)
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    @property
    def problem(self) -> str | None:
        """Why nothing is being stored, if that is so."""
        return self._storage_problem or self._subscriber.problem

    @property
    def ready(self) -> bool:
        """Whether it is subscribed and able to store."""
        return self.problem is None

    @property
    def stopping(self) -> threading.Event:
        return self._subscriber.stopping

    @property
    def is_behind(self) -> bool:
        """Whether a source that can wait should, so that no listener misses what it adds."""
        return any(feed.is_behind for feed in self.feeds)

    def add(self, items: Iterable[Measurement]) -> list[Measurement]:
        """Store measurements that came by another way, and tell the listeners. From any thread.

        They are durable on return, and the result is those that were new.
        """
        offered = list(items)
        self.upkeep.make_room()
        return self._notify_listeners(offered, self.archive.add(offered))

    def add_label(self, structure: str, label: Label) -> int:
        if not self.settings.takes(structure):
            raise NotFound(f"this gateway takes only {', '.join(self.settings.structures)}")
        with self.archive.database.write() as db:
            return self.archive.add_label(db, structure, label)

    def withdraw_label(self, label_id: int) -> None:
        with self.archive.database.write() as db:
            self.archive.withdraw_label(db, label_id)

    def configure(self, settings: IngestSettings) -> None:
        """Take new mappings while running, and subscribe to their topics. From any thread."""
        if settings.mappings != self.settings.mappings:
            self.settings = settings
            self._decoder = Decoder(settings, self._decoder_state, self._names)
            self._subscriber.resubscribe(topics := self._decoder.filters())
            # The broker keeps them, so the next start must know of them to drop them.
            with suppress(Unavailable), self.archive.database.write() as db:
                state.put(db, f"ingest/{_LATER_TOPICS}", topics)

    def receive(self, messages: Iterable[Message]) -> None:
        """Decode and store messages as if a broker had delivered them, while none does."""
        batch = Batch()
        for message in messages:
            self._decoder.decode(message, batch)
        self._store(batch)
        self._report_refusals()

    def offer(
        self, source: Message, items: list[Measurement], progress: Callable[[Connection], None]
    ) -> None:
        """Store what was read from a file, under the same guards as a message. From any thread.

        `progress` writes in the same transaction, so that nothing is lost or read twice.
        """
        batch = Batch()
        self._decoder.admit(source, items, batch)
        self._notify_listeners(batch.measurements, self._commit(batch, progress))

    def remove_sensor(self, structure: str, sensor: str) -> None:
        """Forget a sensor's name until it sends again. Its history stays."""
        with self.archive.database.write() as db:
            self.archive.remove_sensor(db, structure, sensor)
        self._names.remove((structure, sensor))
        self.refusals.forget(structure, sensor)

    def _notify_listeners(
        self, offered: list[Measurement], new: list[Measurement]
    ) -> list[Measurement]:
        for feed in self.feeds if new else ():
            feed.offer(new)
        if len(new) < len(offered):
            stored = set(map(id, new))
            again = [i for i in offered if isinstance(i.value, Frame) and id(i) not in stored]
            for feed in self._repeats if again else ():
                feed.offer(again)
        return new

    @property
    def commit_bytes(self) -> float:
        return self.upkeep.commit_bytes

    @property
    def needs_arrival_times(self) -> bool:
        return time.monotonic() < self._timing_until

    def take(self, deliveries: list[Delivery]) -> float:
        """Decode messages for the next commit, and return the seconds for which they may wait."""
        batch = self._taken
        before = len(batch.measurements)
        for delivery in deliveries:
            self._decode(delivery, batch)
        new, now = batch.measurements[before:], deliveries[-1][0]
        may_wait = self._pacing is not None and self._pacing.may_wait(new, now)
        return HOLD_S if may_wait and not batch.labels else 0

    def commit(self) -> bool:
        """Store what was taken. False if the gateway stopped before it could be."""
        try:
            return self._store(self._taken)
        finally:
            self.forget()

    def forget(self) -> None:
        self._taken = Batch()
        self._decoder_state.forget_unsaved()

    def _store(self, batch: Batch) -> bool:
        # While no commit succeeds, nothing is read or acknowledged: the broker keeps the rest.
        while True:
            try:
                new = self._commit(batch, self._decoder_state.save)
                self._decoder_state.committed()
                self._notify_listeners(batch.measurements, new)
                self._storage_problem = None
                return True
            except Unavailable as error:
                if self._storage_problem is None:
                    log.error("nothing is acknowledged until data can be stored: %s", error)
                self._storage_problem = str(error)
            if self._subscriber.stopping.wait(_RETRY_S):
                return False

    def _decode(self, delivery: Delivery, batch: Batch) -> None:
        received, packet = delivery
        message = Message(packet.topic, bytes(packet.payload), received, bool(packet.retain))
        if self._receipts.is_redelivery(packet):
            batch.skipped["duplicates"] += 1
            return
        self._decoder.decode(message, batch)
        if message.timed_on_arrival:
            self._timing_until = time.monotonic() + _TIMING_S
        if message.timed_on_arrival or message.problems:
            self._receipts.keep(packet)

    def _commit(self, batch: Batch, progress: Callable[[Connection], None]) -> list[Measurement]:
        self.upkeep.make_room()
        with self.archive.database.write() as db:
            new = self.archive.add_within(db, batch.measurements)
            for structure, label, retained in batch.labels:
                labels.add(db, structure, label, replace=not retained)
            counters.add_rejects(db, batch.rejects)
            counters.add(db, batch.skipped)
            progress(db)
        self.refusals.note(batch.outcomes, self.archive.clock())
        return new

    def _report_refusals(self) -> float:
        self.refusals.report(self.archive.clock())
        return _REPORT_EVERY_S

    def _keep_up(self) -> float:
        try:
            return self.upkeep.step()
        finally:
            problem = self.upkeep.problem
            if self._causes is not None and self._is_disk_raised != bool(problem):
                if problem:
                    now = self.archive.clock()
                    self._causes.raise_cause(Finding(self._name, _DISK, "system", now, problem))
                else:
                    self._causes.clear_cause(self._name, _DISK)
                self._is_disk_raised = bool(problem)
