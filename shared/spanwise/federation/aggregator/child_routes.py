"""The routes that a child's uplink calls."""

import time
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from spanwise.errors import NotFound, SpanwiseError
from spanwise.federation import payload, versions
from spanwise.federation.aggregator import intake
from spanwise.federation.aggregator.aggregator import Aggregator, RevisionNotifier
from spanwise.federation.aggregator.intake import Delivery
from spanwise.federation.aggregator.order_notifier import OrderNotifier
from spanwise.federation.aggregator.transfer import Downloads, GroupCommit, Receiver, read_body
from spanwise.federation.orders import store as order_store
from spanwise.federation.orders.messages import MARK_HEADER, Held, Waiting
from spanwise.federation.sync import MOST_ENCLOSED_BYTES, Answer, Call, pack_answer, unpack_call
from spanwise.federation.update import Hash, Receipt
from spanwise.node.access.accounts import Account
from spanwise.node.store import blobs
from spanwise.node.web.auth import Node, Seeder
from spanwise.settings import Name

BINARY = "application/octet-stream"
_LINGER_S = 0.1
"""How long a call that follows an update waits for the merge."""
_MOST_CALL_BYTES = payload.MAX_HEADER_BYTES + MOST_ENCLOSED_BYTES

Offset = Annotated[int, Query(ge=0, le=2**40)]
Part = Annotated[str, Path(pattern="^(fixed|[0-9a-f]{64}(-[0-9a-f]{64})?)$")]


def router(aggregator: Aggregator, notifier: RevisionNotifier, orders: OrderNotifier) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["nodes"])
    # These bodies are limited by the task's own model, as they are read.
    large = APIRouter(prefix="/tasks/{task}", max_body_size=2 * intake.MAX_BYTES + (4 << 20))
    database, receiver = aggregator.database, Receiver(aggregator)
    downloads = Downloads(database)
    callers: GroupCommit[tuple[Account, Call], Answer] = GroupCommit(aggregator.sync_all)

    def marked(child: Account) -> dict[str, str]:
        mark = orders.mark(child.name)
        return {MARK_HEADER: mark} if mark else {}

    async def answer(call: Call, child: Account) -> Answer:
        if call.after is not None:
            await notifier.wait(call.after, _LINGER_S)
        return await callers.join((child, call))

    @routes.post("/sync", response_model=Answer)
    async def sync(call: Call, who: Node) -> Response:
        """Hand over reports, and hear of tasks and versions."""
        body = (await answer(call, who)).model_dump_json()
        return Response(body, headers=marked(who), media_type="application/json")

    @routes.post("/sync/updates", response_class=Response)
    async def sync_with_updates(request: Request, who: Node) -> Response:
        """Store small updates, and then answer as `sync` does. Both bodies are safetensors files.

        Each offer's slot is the receipt. An update that it does not show must be sent alone.
        """
        body = await read_body(request, _MOST_CALL_BYTES)
        body_ended, (call, updates) = time.monotonic(), unpack_call(body)
        for update in updates:
            with suppress(SpanwiseError):
                await receiver.receive_whole(Delivery(who, update.task, update.payload, update.id))
        body = pack_answer(await answer(call, who))
        return Response(body, headers=marked(who) | _timing(body_ended), media_type=BINARY)

    @routes.get("/news")
    async def news(
        request: Request,
        who: Node,
        after: int,
        wait_s: Annotated[float, Query(ge=0, le=300)] = 0,
        mark: Annotated[str | None, Query(max_length=64)] = None,
    ) -> Response:
        """Wait until the revision passes `after`, or the caller's orders lose this `mark`."""
        request.app.state.before_stopping.add(notifier.close)
        waiting = notifier.wait(after, wait_s)
        await (waiting if mark is None else orders.cut_short(who.name, mark, waiting))
        return JSONResponse({"revision": notifier.revision}, headers=marked(who))

    @routes.post("/sync/orders")
    def fetch_orders(call: Held, who: Node) -> Waiting:
        """Return the orders that wait for the caller, or for a region's gateways."""
        with database.read() as db:
            return order_store.waiting_for(db, who.name, set(call.held), aggregator.clock())

    @large.post("/updates")
    async def post_update(task: Name, request: Request, who: Node) -> Receipt:
        """Store an update, given as a safetensors file. The receipt means that it is on disk."""
        return await receiver.receive(request, Delivery(who, task))

    @large.put("/updates/{update}")
    async def put_update(
        task: Name, update: Hash, request: Request, reply: Response, who: Node, offset: Offset = 0
    ) -> Receipt:
        """Store a resumable update: `update` is its SHA-256, and the body starts at `offset`."""
        receipt = await receiver.receive(request, Delivery(who, task, b"", update, offset))
        reply.headers.update(_timing(request.state.body_ended))
        return receipt

    @large.patch("/updates/{update}")
    async def patch_update(
        task: Name, update: Hash, request: Request, who: Node, offset: Offset = 0
    ) -> dict[str, int]:
        """Store a piece from `offset` on that is not the last."""
        return {
            "offset": await receiver.receive_piece(
                request, Delivery(who, task, b"", update, offset)
            )
        }

    @routes.get("/tasks/{task}/updates/{update}")
    def upload_offset(task: Name, update: Hash, who: Node) -> dict[str, int]:
        with database.read() as db:
            return {"offset": intake.upload_size(db, task, who.name, update)}

    @large.put("/models/0", status_code=201)
    async def seed(
        task: Name, request: Request, who: Seeder, sha256: Hash | None = None, offset: Offset = 0
    ) -> dict[str, int]:
        """Store a task's first safetensors model.

        With its `sha256`, it resumes as an update does.
        """
        await receiver.receive_seed(request, Delivery(who, task, b"", sha256 or "", offset))
        return {"version": 0}

    @routes.get("/tasks/{task}/parts/{part}", response_class=Response)
    def download(
        task: Name, part: Part, who: Node, offset: Offset = 0, most: Offset = 2**40
    ) -> Response:
        """Return `most` bytes from `offset` of a part that `sync` named. Parts never change."""
        name = versions.part_blob(task, part)
        with database.read() as db:
            size = blobs.size(db, name)
            if offset >= size:
                raise NotFound(f"task {task!r} has no such part, or it ends before that offset")
            stop = min(size, offset + most)
            if stop - offset <= downloads.piece_bytes:
                return Response(blobs.read(db, name, offset, stop), media_type=BINARY)
        length = {"Content-Length": str(stop - offset)}
        return StreamingResponse(
            downloads.pieces(name, offset, stop), headers=length, media_type=BINARY
        )

    routes.include_router(large)
    return routes


def _timing(body_ended: float) -> dict[str, str]:
    """Return the header with which a child tells the link's time from this service's."""
    return {"Server-Timing": f"store;dur={1e3 * (time.monotonic() - body_ended):.0f}"}
