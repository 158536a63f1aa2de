"""Secure aggregation over HTTP: an aggregator's routes, a holder's, and the key holder."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from spanwise.errors import SpanwiseError, Unavailable
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.aggregator.child_routes import BINARY
from spanwise.federation.aggregator.cohorts import server
from spanwise.federation.aggregator.cohorts.coordinator import Coordinator
from spanwise.federation.aggregator.transfer import read_body
from spanwise.federation.secure import messages
from spanwise.federation.secure.holder import Holders, LocalHolder
from spanwise.federation.secure.messages import Opening
from spanwise.federation.tasks.privacy import LEAST_SITES, MOST_SITES
from spanwise.node.access import accounts
from spanwise.node.config import NodeConfig
from spanwise.node.loops import Loop
from spanwise.node.store.database import Database
from spanwise.node.web.address import Address
from spanwise.node.web.auth import Node, Peer
from spanwise.node.web.caller import Caller
from spanwise.node.web.server import MAX_JSON_BYTES, create_app
from spanwise.settings import Name

_MOST_BYTES = 40 << 20
"""One piece's shares from the largest cohort."""

_POLL_S = 1.0


def holder_router(holder: LocalHolder) -> APIRouter:
    routes = APIRouter(
        prefix=f"/v1/holders/{holder.scheme}", tags=["holders"], max_body_size=_MOST_BYTES
    )

    @routes.get("/key", response_class=Response)
    def public_key(who: Peer) -> Response:
        return Response(holder.public_key(), media_type=BINARY)

    @routes.post("/sums", response_class=Response)
    async def open_sum(request: Request, who: Peer) -> Response:
        """Return this holder's part in opening one piece of a whole cohort's sum."""
        body = await read_body(request, _MOST_BYTES)
        answer = await run_in_threadpool(lambda: holder.open(*messages.unpack(Opening, body)))
        return Response(answer, media_type=BINARY)

    return routes


class HttpHolder:
    """A key holder across the network."""

    def __init__(self, address: Address, scheme: str) -> None:
        self.caller = Caller(address.url, address.token.get_secret_value, address.ca_file)
        self._path = f"/v1/holders/{scheme}"

    def public_key(self) -> bytes:
        try:
            return self.caller.call("GET", f"{self._path}/key").data
        except SpanwiseError as error:
            raise Unavailable(f"the holder at {self.caller.url} gave no key: {error}") from None

    def open(self, request: Opening, parts: Sequence[bytes]) -> bytes:
        body = messages.pack(request, parts)
        return self.caller.call("POST", f"{self._path}/sums", content=body).data


@contextmanager
def coordinating(aggregator: Aggregator, settings: Holders) -> Iterator[APIRouter]:
    """Run the coordinator in a thread of its own, so that a silent holder delays no merge."""
    database, clock = aggregator.database, aggregator.clock
    own = LocalHolder(database, "shamir")
    peers = [HttpHolder(peer, "shamir") for peer in settings.peers]
    key_holders = [HttpHolder(settings.key_holder, "ckks")] if settings.key_holder else []
    coordinator = Coordinator(
        database, clock, {"shamir": [own, *peers], "ckks": key_holders}, lambda: aggregator.wake()
    )
    loop = Loop("cohorts", lambda: min(_POLL_S, max(0.0, coordinator.tick() - clock())))
    routes = APIRouter()
    routes.include_router(holder_router(own))

    @routes.post("/v1/tasks/{task}/cohort", tags=["nodes"], response_class=Response)
    async def confer(task: Name, request: Request, who: Node) -> Response:
        """Take a gateway's next move in a secure task. The answer says what is wanted of it."""
        move = await read_body(request, MAX_JSON_BYTES)
        view = await run_in_threadpool(server.confer, database, who, task, move, clock())
        loop.wake()
        return Response(view, media_type=BINARY)

    with ExitStack() as stack:
        for holder in (*peers, *key_holders):
            stack.callback(holder.caller.close)
        stack.enter_context(loop)
        yield routes


class KeyHolderConfig(NodeConfig):
    """A key holder's config file."""

    name: Name = "key-holder"
    least: int = Field(LEAST_SITES, ge=LEAST_SITES, le=MOST_SITES)
    """The fewest sites whose sum it decrypts, whatever a task says."""

    @property
    def database_path(self) -> Path:
        return self.data_dir / "key-holder.db"


@contextmanager
def running_key_holder(config: KeyHolderConfig) -> Iterator[FastAPI]:
    with closing(Database(config.database_path)) as database:
        with database.write() as db:
            accounts.ensure(db, config.credentials, time.time())
        holder = LocalHolder(database, "ckks", config.least)
        holder.public_key()  # so that a missing TenSEAL shows at the start
        yield create_app("Spanwise key holder", database, [holder_router(holder)])
