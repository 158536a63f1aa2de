"""The HTTP app that every service starts from, and the server that runs it."""

import asyncio
import gzip
import logging
import signal
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.exposition import gzip_accepted
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from spanwise.errors import BadInput, SpanwiseError, Unavailable
from spanwise.node.store import locks, state
from spanwise.node.store.database import Database
from spanwise.node.web import account_routes, auth
from spanwise.node.web.address import Listen
from spanwise.node.web.auth import Anyone, Guard, Reader, refusal
from spanwise.node.web.caller import KEEP_ALIVE_S
from spanwise.settings import describe

log = logging.getLogger(__name__)
MAX_JSON_BYTES = 8 << 20


def create_app(
    title: str,
    database: Database,
    routers: Iterable[APIRouter],
    revoke: account_routes.Revoke = lambda db, name: None,
    collectors: Iterable[Collector] = (),
    problem: Callable[[], str | None] = lambda: None,
    missing_page: Callable[[Request], Awaitable[Response]] | None = None,
) -> FastAPI:
    """Return a service's app.

    `problem` says why the service is not ready, if it is not. `missing_page` answers a browser
    that asks for an unknown address.
    """
    app = FastAPI(
        title=title,
        openapi_url=None,
        max_body_size=MAX_JSON_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.database = database
    app.state.revocations = None
    app.state.before_stopping = set()
    app.add_middleware(Guard, database=database)
    for kind in (SpanwiseError, RequestValidationError, OSError):
        app.add_exception_handler(kind, _answer_error)
    for router in (*routers, account_routes.router(database, revoke)):
        app.include_router(router)
    collectors = [ProcessCollector(registry=None), *collectors]

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        is_browser = "text/html" in request.headers.get("accept", "")
        if missing_page and is_browser and error.status_code in (404, 405):
            return await missing_page(request)
        return await http_exception_handler(request, error)

    @app.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz")
    def ready() -> dict[str, str]:
        try:
            with database.read() as db:
                state.get(db, "ready")
                is_blocked = locks.is_blocked(db)
        except Unavailable:  # the cause may name hosts, and this route is open
            raise Unavailable("the database cannot be used") from None
        if is_blocked:
            raise Unavailable("a write has long been waiting for a lock: is a replica frozen?")
        if reason := problem():
            raise Unavailable(reason)
        return {"status": "ready"}

    @app.get("/metrics", response_class=Response)
    def metrics(request: Request, who: Reader) -> Response:
        return scraped(request, collectors)

    @app.get("/openapi.json", include_in_schema=False)
    def openapi(who: Anyone) -> Response:
        return JSONResponse(app.openapi())

    @app.get("/docs", include_in_schema=False)
    def docs(who: Anyone) -> Response:
        return get_swagger_ui_html(
            openapi_url="/openapi.json",
            title=title,
            swagger_js_url="/swagger/swagger-ui-bundle.js",
            swagger_css_url="/swagger/swagger-ui.css",
            swagger_favicon_url="/swagger/favicon.png",
            swagger_ui_parameters={"validatorUrl": None},
        )

    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))

    return app


def scraped(request: Request, collectors: Iterable[Collector]) -> Response:
    """Answer a scrape, compressed if the caller accepts that, as Prometheus does."""
    registry = CollectorRegistry()
    for collector in collectors:
        registry.register(collector)
    body, headers = generate_latest(registry), {"Vary": "Accept-Encoding"}
    if gzip_accepted(request.headers.get("accept-encoding", "")):
        body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
    return Response(body, headers=headers, media_type=CONTENT_TYPE_LATEST)


async def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = BadInput(describe(error.errors()))
    elif isinstance(error, OSError):  # such as a full disk
        log.error("%s failed: %s", request.url.path, error)
        error = Unavailable(f"this service cannot use its files: {error.strerror}")
    assert isinstance(error, SpanwiseError)
    return refusal(error, request.url.path)


class _Impatient(HttpToolsProtocol):
    """uvicorn's protocol, with a limit on the wait for a request's headers."""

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
        self._timer = self._timer or self.loop.call_later(auth.SILENCE_S, self.transport.close)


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
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=1,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise BadInput(f"cannot use the certificate {listen.cert_file}: {error}") from None
    return _Server(config)


def serve(app: FastAPI, listener: socket.socket, listen: Listen) -> None:
    """Serve until SIGTERM or SIGINT, then return, so that the caller can stop its work in order."""
    for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises it again once it has stopped
        signal.signal(number, lambda *_: None)
    server_of(app, listen).run([listener])
