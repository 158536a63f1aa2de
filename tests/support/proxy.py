"""An HTTP proxy on loopback that breaks the calls which it is told to."""

import http.client
import itertools
import json
import re
import socket
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from spanwise.federation.sync import unpack_answer, unpack_call

LARGE_BYTES = 2000
_PIECE_BYTES = 8192
_NOT_PASSED = {"connection", "content-length", "transfer-encoding", "date", "server"}


@dataclass
class Call:
    method: str
    path: str
    headers: dict
    body: bytes
    sent: int = 0
    status: int | None = None
    reply: bytes = b""
    """As much of it as is passed to the caller."""

    @property
    def is_upload(self):
        return self.method in ("PUT", "PATCH") and bool(re.search("/(updates|models)/", self.path))

    @property
    def encloses_updates(self):
        return self.path == "/v1/sync/updates"

    @property
    def receipts(self):
        """Those that its reply brought to the caller."""
        if self.status != 200 or not (self.is_upload or self.encloses_updates):
            return []
        if self.is_upload:
            return [json.loads(self.reply)]
        sent = {update.id for update in unpack_call(self.body)[1]}
        slots = (offer.slot for offer in unpack_answer(self.reply).offers.values())
        return [slot.model_dump() for slot in slots if slot and slot.id in sent]

    @property
    def is_download(self):
        return "/parts/" in self.path


FAULTS = {
    "cut upload": lambda call: call.is_upload and len(call.body) > LARGE_BYTES,
    "damaged upload": lambda call: call.is_upload,
    "lost receipt": lambda call: call.is_upload or call.encloses_updates,
    "doubled upload": lambda call: call.is_upload or call.encloses_updates,
    "late duplicate": lambda call: call.is_upload or call.encloses_updates,
    "cut download": lambda call: call.is_download,
    "damaged download": lambda call: call.is_download,
    "lost answer": lambda call: call.path == "/v1/sync",
    "doubled call": lambda call: call.path == "/v1/sync",
}
"""Each waits for the next call that it suits."""


class Proxy(ThreadingHTTPServer):
    """Takes its upstream ports in turn. While `up` is false, it hangs up on every call."""

    daemon_threads = True

    def __init__(self, *ports, bytes_per_s=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ports = itertools.cycle(ports)
        self.bytes_per_s = bytes_per_s
        self.up = True
        self.calls = []
        self.armed = []
        self.fired = Counter()
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.up = False
        self.shutdown()
        self.server_close()

    def arm(self, fault, share=0.5):
        """`share` is how far into a transfer it strikes."""
        with self._lock:
            self.armed.append((fault, share))

    def take(self, call):
        with self._lock:
            self.calls.append(call)
            for fault, share in self.armed:
                if FAULTS[fault](call):
                    self.armed.remove((fault, share))
                    self.fired[fault] += 1
                    return fault, share
        return None, 1

    def handle_error(self, request, client_address):
        """Either end may be killed at any moment."""

    def pieces(self, data):
        step = _PIECE_BYTES if self.bytes_per_s else max(len(data), 1)
        for at in range(0, len(data), step):
            if not self.up:
                raise ConnectionError
            piece = data[at : at + step]
            time.sleep(len(piece) / self.bytes_per_s if self.bytes_per_s else 0)
            yield piece

    def connect(self):
        upstream = http.client.HTTPConnection("127.0.0.1", next(self.ports), timeout=60)
        upstream.connect()
        return upstream

    def forward(self, upstream, call, body):
        """With a short `body`, the connection is cut where it ends."""
        upstream.putrequest(call.method, call.path, skip_host=True, skip_accept_encoding=True)
        for name, value in call.headers.items():
            upstream.putheader(name, value)
        upstream.endheaders()
        for piece in self.pieces(body):
            upstream.send(piece)
            call.sent += len(piece)
        if len(body) < len(call.body):
            time.sleep(0.1)  # a server drops what it has not read when the cut comes
            raise ConnectionError
        response = upstream.getresponse()
        return response, response.read()

    def repeat(self, call):
        with suppress(OSError, http.client.HTTPException), closing(self.connect()) as upstream:
            self.forward(upstream, call, call.body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy, length = self.server, int(self.headers.get("content-length", 0))
        call = Call(self.command, self.path, dict(self.headers), self.rfile.read(length))
        if not proxy.up or len(call.body) < length:
            raise ConnectionError
        with closing(proxy.connect()) as upstream:
            upstream.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            fault, share = proxy.take(call)
            response, reply = proxy.forward(
                upstream, call, _spoil(call.body, "upload", fault, share)
            )
        if fault in ("doubled upload", "doubled call"):
            proxy.repeat(call)
        elif fault == "late duplicate":
            threading.Timer(2 * share, proxy.repeat, [call]).start()
        elif fault in ("lost receipt", "lost answer"):
            raise ConnectionError
        self._answer(call, response, len(reply), _spoil(reply, "download", fault, share))

    def _answer(self, call, response, length, reply):
        call.status, call.reply = response.status, reply  # before the caller can look
        self.send_response(response.status)
        for name, value in response.getheaders():
            if name.lower() not in _NOT_PASSED:
                self.send_header(name, value)
        self.send_header("Content-Length", length)
        self.end_headers()
        for piece in self.server.pieces(reply):
            self.wfile.write(piece)
        self.close_connection = len(reply) < length

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *_):
        pass


def _spoil(data, direction, fault, share):
    at = int(share * len(data))
    if fault == f"cut {direction}":
        return data[:at]
    if fault == f"damaged {direction}" and at < len(data):
        return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]
    return data
