"""A parent in the same process, for experiments and tests."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from spanwise.errors import NotFound, SpanwiseError, Unavailable
from spanwise.federation import versions
from spanwise.federation.aggregator import intake
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.aggregator.cohorts import server
from spanwise.federation.aggregator.intake import Delivery
from spanwise.federation.payload import Bytes
from spanwise.federation.sync import Answer, Call, EnclosedUpdate
from spanwise.federation.update import Receipt
from spanwise.federation.uplink.parent import Meter
from spanwise.node.access import accounts
from spanwise.node.store import blobs


class DirectParent:
    """A parent in this process, at which `name` is enrolled. Calls fail unless it is `up`."""

    def __init__(self, aggregator: Aggregator, name: str, role: accounts.Role) -> None:
        self.aggregator = aggregator
        self.up = True
        self.meter = Meter()
        with aggregator.database.write() as db:
            self._token = accounts.create(db, name, role, aggregator.clock())

    def sync(self, call: Call) -> Answer:
        return self.aggregator.sync(self.connect(), call)

    def sync_with(self, call: Call, updates: Sequence[EnclosedUpdate]) -> Answer:
        for update in updates:
            with suppress(SpanwiseError):
                self.upload(*update, 0)
        return self.sync(call)

    def uploaded(self, task: str, update_id: str) -> int:
        child = self.connect()
        with self.aggregator.database.read() as db:
            return intake.upload_size(db, task, child.name, update_id)

    def upload(self, task: str, update_id: str, payload: Bytes, offset: int) -> Receipt:
        return self.aggregator.accept(self.connect(), task, payload[offset:], update_id, offset)

    def download(self, task: str, part: str, offset: int) -> Iterator[bytes]:
        self.connect()
        with self.aggregator.database.read() as db:
            data = blobs.read(db, versions.part_blob(task, part), offset)
        if not data:
            raise NotFound(f"no such part of {task!r}")
        yield data

    def seed(self, task: str, model_id: str, model_file: bytes, offset: int) -> None:
        rest = model_file[offset:]
        self.aggregator.accept_seed(Delivery(self.connect(), task, rest, model_id, offset))

    def confer(self, task: str, move: bytes) -> bytes:
        aggregator = self.aggregator
        return server.confer(aggregator.database, self.connect(), task, move, aggregator.clock())

    def connect(self) -> accounts.Account:
        if not self.up:
            raise Unavailable("the link is down")
        with self.aggregator.database.read() as db:
            return accounts.authenticate(db, self._token)
