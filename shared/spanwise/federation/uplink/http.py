"""A parent across the network. Every byte passes the meter."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel
from urllib3 import BaseHTTPResponse

from spanwise.errors import BadInput, Unavailable
from spanwise.federation.orders.messages import MARK_HEADER, Waiting
from spanwise.federation.payload import Bytes
from spanwise.federation.sync import Answer, Call, EnclosedUpdate, pack_call, unpack_answer
from spanwise.federation.update import Receipt
from spanwise.federation.uplink.parent import BudgetSpent, Meter
from spanwise.node.web.caller import Caller, path
from spanwise.settings import parse

M = TypeVar("M", bound=BaseModel)

WATCH_S = 200.0
"""The length of a long poll: under the four minutes after which some routers drop a connection."""
SHORT_WATCH_S = 50.0
"""The same, behind a proxy or router that cuts a silent connection, as many do after a minute."""
_PIECE_BYTES = 1 << 18
_OVERHEAD_BYTES = 600
"""The headers of a request and of its reply, and of their packets: an estimate."""
_JSON = {"Content-Type": "application/json"}


class _Offset(BaseModel):
    offset: int


class _News(BaseModel):
    revision: int


class HttpParent:
    """A parent that is called over HTTP."""

    def __init__(
        self, url: str, token: str | Callable[[], str], ca_file: Path | None = None
    ) -> None:
        self.caller = Caller(url, token, ca_file)
        self.meter = Meter()
        self.hear_mark: Callable[[str], None] = lambda mark: None
        """Told the mark of this node's waiting orders, after each sync call and long poll."""
        self._watch_s = WATCH_S

    def sync(self, call: Call) -> Answer:
        body = call.model_dump_json(exclude_defaults=True).encode()
        reply = self._call("POST", "/v1/sync", content=body, headers=_JSON)
        self.meter.call_bytes += len(body)
        self.hear_mark(reply.headers.get(MARK_HEADER, ""))
        return self._read(Answer, reply)

    def sync_with(self, call: Call, updates: Sequence[EnclosedUpdate]) -> Answer:
        body, started = pack_call(call, updates), time.monotonic()
        self.meter.call_bytes += _OVERHEAD_BYTES + len(body)
        with self.caller.stream("POST", "/v1/sync/updates", content=body) as reply:
            self._note_rate(len(body), started, reply)
            self.meter.call_bytes += len(reply.data)
        self.hear_mark(reply.headers.get(MARK_HEADER, ""))
        with self._reading():
            return unpack_answer(reply.data)

    def orders(self, held: list[str]) -> Waiting:
        return self._read(Waiting, self._call("POST", "/v1/sync/orders", json={"held": held}))

    def watch(self, after: int, mark: str = "") -> int:
        """Return the parent's revision, once it passes `after`, orders change or a while is up."""
        started = time.monotonic()
        try:
            url = path("/v1/news?after={}&mark={}&wait_s={}", after, mark, self._watch_s)
            reply = self._call("GET", url, timeout=self._watch_s + 10)
        except Unavailable:
            if time.monotonic() - started > SHORT_WATCH_S:
                self._watch_s = SHORT_WATCH_S
            raise
        self.hear_mark(reply.headers.get(MARK_HEADER, ""))
        return self._read(_News, reply).revision

    def uploaded(self, task: str, update_id: str) -> int:
        reply = self._call("GET", path("/v1/tasks/{}/updates/{}", task, update_id))
        return self._read(_Offset, reply).offset

    def upload(self, task: str, update_id: str, payload: Bytes, offset: int) -> Receipt:
        stop, started = offset + self.meter.room(len(payload) - offset), time.monotonic()
        reply = self._call(
            "PUT" if stop == len(payload) else "PATCH",
            path("/v1/tasks/{}/updates/{}?offset={}", task, update_id, offset),
            content=self._pieces(payload, offset, stop),
            headers={"Content-Length": str(stop - offset)},
        )
        if stop < len(payload):
            raise BudgetSpent("today's byte budget is spent")
        self._note_rate(stop - offset, started, reply)
        return self._read(Receipt, reply)

    def download(self, task: str, part: str, offset: int) -> Iterator[bytes]:
        most, size = self.meter.room(2**40), 0
        url = path("/v1/tasks/{}/parts/{}?offset={}&most={}", task, part, offset, most)
        # Offsets and the meter count the part's own bytes, so no proxy should compress them.
        with self.caller.stream("GET", url, headers={"Accept-Encoding": "identity"}) as response:
            self.meter.call_bytes += _OVERHEAD_BYTES
            started = arrived = time.monotonic()
            try:
                while chunk := response.read1(_PIECE_BYTES, decode_content=True):
                    size, arrived = size + len(chunk), time.monotonic()
                    self.meter.model_bytes += len(chunk)
                    yield chunk
            finally:
                self.meter.down.note(size, arrived - started)

    def seed(self, task: str, model_id: str, model_file: bytes, offset: int) -> None:
        self._call(
            "PUT",
            path("/v1/tasks/{}/models/0?sha256={}&offset={}", task, model_id, offset),
            content=self._pieces(model_file, offset, len(model_file)),
            headers={"Content-Length": str(len(model_file) - offset)},
        )

    def confer(self, task: str, move: bytes) -> bytes:
        self.meter.model_bytes += len(move)
        return self._call("POST", path("/v1/tasks/{}/cohort", task), content=move).data

    def _note_rate(self, sent_bytes: int, started: float, reply: BaseHTTPResponse) -> None:
        """Measure an upload. The time that the parent took to store it says nothing of the link."""
        work_ms = re.search(r"store;dur=(\d{1,9})", reply.headers.get("server-timing", ""))
        work_s = int(work_ms[1]) / 1e3 if work_ms else 0.0
        self.meter.up.note(sent_bytes, time.monotonic() - started - work_s)

    def _pieces(self, payload: Bytes, start: int, stop: int) -> Iterator[Bytes]:
        for at in range(start, stop, _PIECE_BYTES):
            piece = payload[at : min(at + _PIECE_BYTES, stop)]
            self.meter.model_bytes += len(piece)
            yield piece

    def _call(self, method: str, url: str, **options: Any) -> BaseHTTPResponse:
        reply = self.caller.call(method, url, **options)
        self.meter.call_bytes += _OVERHEAD_BYTES + len(reply.data)
        return reply

    def _read(self, kind: type[M], reply: BaseHTTPResponse) -> M:
        with self._reading():
            return parse(kind, reply.data, "answer")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            raise Unavailable(
                f"this node cannot read what {self.caller.url} sent ({error}): "
                "is it a newer Spanwise?"
            ) from None
