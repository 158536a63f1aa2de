"""The HTTP server: where it listens, with which certificate, and how long it waits."""

import asyncio
import signal
import socket
import ssl

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from spanwise.errors import BadInput
from spanwise.web import guard
from spanwise.web.address import Listen


class _Impatient(HttpToolsProtocol):
    """uvicorn waits for ever for a request's headers."""

    _timer: asyncio.TimerHandle | None = None

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._start()
        super().data_received(data)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start()

    def on_headers_complete(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        super().on_headers_complete()

    def _start(self) -> None:
        self._timer = self._timer or self.loop.call_later(guard.SILENCE_S, self.transport.close)


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        assert isinstance(self.config.app, FastAPI)
        for release in self.config.app.state.before_stopping:
            release()
        await super().shutdown(sockets)


def bind(listen: Listen) -> socket.socket:
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    try:
        return socket.create_server((listen.host, listen.port), family=family, backlog=4096)
    except OSError as error:
        raise BadInput(f"cannot listen on {listen.host}:{listen.port}: {error.strerror}") from None


def server_of(app: FastAPI, listen: Listen) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=_Impatient,
        ws="none",
        ssl_certfile=listen.cert_file,
        ssl_keyfile=listen.key_file,
        backlog=4096,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise BadInput(f"cannot use the certificate {listen.cert_file}: {error}") from None
    return _Server(config)


def serve(app: FastAPI, listener: socket.socket, listen: Listen) -> None:
    """Returns on SIGTERM or SIGINT, so that the caller can stop its own work in order."""
    for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises it again once it has stopped
        signal.signal(number, lambda *_: None)
    server_of(app, listen).run([listener])
