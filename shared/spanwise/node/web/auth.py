"""Authentication, rate limits and roles: what every request passes before its route."""

import asyncio
import base64
import time
from contextlib import suppress
from typing import Annotated, get_args

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spanwise.errors import BadInput, Forbidden, SpanwiseError, TooFast, Unauthenticated
from spanwise.node.access import accounts
from spanwise.node.access.accounts import ACTING_ROLES, NODE_ROLES, USER_ROLES, Account, Role
from spanwise.node.store.database import Database

GUARDED = ("/v1", "/metrics", "/docs", "/openapi.json")
"""The rest is health, and the operator's pages, which have their own login."""

REQUESTS_PER_S = 1000.0
BURST = 10_000.0
SILENCE_S = 60.0


class Guard:
    """Authenticates each request, and limits the rate of requests."""

    def __init__(self, app: ASGIApp, database: Database) -> None:
        self._app = app
        self._database = database
        self._clear_at: dict[str, float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if scope["path"].startswith(GUARDED):
            try:
                scope.setdefault("state", {})["who"] = await self._admit(scope)
            except SpanwiseError as error:
                return await refusal(error, scope["path"])(scope, receive, send)
        return await self._app(scope, _impatient(receive), send)

    async def _admit(self, scope: Scope) -> Account:
        token = token_of(Headers(scope=scope), basic=scope["method"] in ("GET", "HEAD"))
        enrolling = (scope["method"], scope["path"]) == ("PUT", "/v1/token")
        if self._database.is_sqlite:  # a local read never waits, and costs less than a thread
            who = self._authenticate(token, enrolling)
        else:
            who = await run_in_threadpool(self._authenticate, token, enrolling)
        self._charge(who.name)
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise BadInput("no name holds a NUL character")
        return who

    def _authenticate(self, token: str, enrolling: bool) -> Account:
        with self._database.read() as db:
            return accounts.authenticate(db, token, enrolling)

    def _charge(self, name: str) -> None:
        """Count a request in a leaky bucket, which is kept as the time when it will be empty."""
        now = time.monotonic()
        clear_at = max(now, self._clear_at.get(name, now)) + 1 / REQUESTS_PER_S
        if clear_at - now > BURST / REQUESTS_PER_S:
            raise TooFast(f"{name!r} may make {REQUESTS_PER_S:g} requests a second: slow down")
        self._clear_at[name] = clear_at


def token_of(headers: Headers, basic: bool = False) -> str:
    """Return a request's token. With `basic` it may be a password, which a browser can send."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if basic and scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(token).decode().partition(":")[2]
    if scheme.lower() != "bearer":
        raise Unauthenticated("send a token: Authorization: Bearer TOKEN")
    return token.strip()


def refusal(error: SpanwiseError, path: str) -> Response:
    headers = {"Retry-After": "1"} if isinstance(error, TooFast) else {}
    if isinstance(error, Unauthenticated):
        headers["WWW-Authenticate"] = 'Basic realm="spanwise"' if path == "/docs" else "Bearer"
    # A message may quote input that is not valid Unicode.
    detail = str(error).encode(errors="replace").decode()
    return JSONResponse({"error": error.code, "detail": detail}, error.status, headers)


def _impatient(receive: Receive) -> Receive:
    """Return a `receive` for which a client that falls silent inside a body has gone."""
    complete = False

    async def timed() -> Message:
        nonlocal complete
        try:
            async with asyncio.timeout(None if complete else SILENCE_S):
                message = await receive()
        except TimeoutError:
            return {"type": "http.disconnect"}
        complete = not message.get("more_body")
        return message

    return timed


class _Having(HTTPBearer):
    """A dependency that checks the role of the account that the guard has admitted.

    Being an HTTPBearer puts the scheme in the OpenAPI.
    """

    def __init__(self, *roles: str, owners: bool = False) -> None:
        super().__init__(scheme_name="token")
        self._roles = roles
        self._owners = owners

    async def __call__(self, request: Request) -> Account:  # type: ignore[override]
        who: Account = request.state.who
        if who.role not in self._roles:
            needed = " or ".join(self._roles)
            raise Forbidden(f"this needs the role {needed}; {who.name!r} is {who.role}")
        if who.owner and not self._owners:
            raise Forbidden(f"this shows every owner's sites, and {who.name!r} may see only one's")
        return who


Admin = Annotated[Account, Depends(_Having("admin"))]
Engineer = Annotated[Account, Depends(_Having(*ACTING_ROLES))]
Orderer = Annotated[Account, Depends(_Having(*ACTING_ROLES, owners=True))]
"""Also one owner's engineers, so the route must check `accounts.visible_to`."""
Reader = Annotated[Account, Depends(_Having(*USER_ROLES))]
Viewer = Annotated[Account, Depends(_Having(*USER_ROLES, owners=True))]
"""Also one owner's users, so the route must filter by `accounts.visible_to`."""
Node = Annotated[Account, Depends(_Having(*NODE_ROLES))]
Peer = Annotated[Account, Depends(_Having("peer"))]
"""An aggregator that asks this server to help open a cohort's sum."""
Uploader = Annotated[Account, Depends(_Having("admin", "camera"))]
Seeder = Annotated[Account, Depends(_Having("admin", *NODE_ROLES))]
Bearer = Annotated[Account, Depends(_Having(*get_args(Role), owners=True))]
"""Also cameras and peers, which may see no task."""
Anyone = Annotated[Account, Depends(_Having(*USER_ROLES, *NODE_ROLES, owners=True))]
