"""Takes an update's bytes off the network, in bounded memory, keeping them if the link is cut."""

import asyncio
import mmap
import tempfile
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import IO

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from spanwise.access.accounts import Account
from spanwise.aggregator import intake, uploads
from spanwise.aggregator.aggregator import Aggregator, Delivery
from spanwise.aggregator.crowd import Crowd
from spanwise.errors import TooLarge, Unavailable
from spanwise.federation import tasks
from spanwise.federation.parcel import Bytes
from spanwise.federation.update import Receipt

_IN_MEMORY_BYTES = 1 << 20
_SAVE_EVERY_S = 5.0


async def chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    """The body, refused as soon as it is known to pass `limit`."""
    too_large = TooLarge(f"the body is too large: {limit} bytes is the most that fits")
    if _declared_bytes(request) > limit:
        raise too_large
    size = 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                raise too_large
            yield chunk
    except ClientDisconnect:
        raise Unavailable("the body stopped before its end") from None


class Receiver:
    def __init__(self, aggregator: Aggregator) -> None:
        self._aggregator = aggregator
        self._limits: dict[str, int] = {}
        # Large updates wait on disk for their turn, so memory does not grow with the fleet.
        self._turn = asyncio.Semaphore(2)
        self._small: Crowd[Delivery, Receipt] = Crowd(aggregator.accept_all)

    async def receive(
        self, request: Request, child: Account, task: str, update_id: str = "", offset: int = 0
    ) -> Receipt:
        """With `update_id` the body continues that upload, and what arrives of it is kept."""
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
            offset = await self._spool(request, child, task, update_id, offset, spool)
            request.state.body_ended = time.monotonic()
            if spool.tell() + offset <= _IN_MEMORY_BYTES:
                delivery = Delivery(child, task, _drain(spool), update_id, offset)
                return await self._small.join(delivery)
            async with self._turn:
                return await run_in_threadpool(self._accept, child, task, update_id, offset, spool)

    async def receive_piece(
        self, request: Request, child: Account, task: str, update_id: str, offset: int
    ) -> int:
        """Returns how much of the upload is now held."""
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
            offset = await self._spool(request, child, task, update_id, offset, spool)
            return await run_in_threadpool(self._save, child, task, update_id, offset, spool)

    async def _spool(
        self,
        request: Request,
        child: Account,
        task: str,
        update_id: str,
        offset: int,
        spool: IO[bytes],
    ) -> int:
        """Returns the offset at which the bytes left in `spool` begin."""
        if task not in self._limits:  # a task's layout never changes
            self._limits[task] = await run_in_threadpool(self._limit, task)
        save = partial(self._save, child, task, update_id)
        save_at = time.monotonic() + _SAVE_EVERY_S
        if _declared_bytes(request) > _IN_MEMORY_BYTES:
            spool.fileno()  # which moves it to disk
        try:
            async for chunk in chunks(request, self._limits[task] - offset):
                spool.write(chunk)
                if update_id and time.monotonic() > save_at:
                    offset = await run_in_threadpool(save, offset, spool)
                    save_at = time.monotonic() + _SAVE_EVERY_S
        except Unavailable:
            if update_id:
                await run_in_threadpool(save, offset, spool)
            raise
        return offset

    def _limit(self, task: str) -> int:
        with self._aggregator.database.read() as db:
            return intake.max_bytes(tasks.get(db, task).layout)

    def _save(
        self, child: Account, task: str, update_id: str, offset: int, spool: IO[bytes]
    ) -> int:
        data = _drain(spool)
        with self._aggregator.database.write() as db:
            tasks.lock(db, task)
            uploads.extend(db, task, child.name, update_id, offset, data)
        return offset + len(data)

    def _accept(
        self, child: Account, task: str, update_id: str, offset: int, spool: IO[bytes]
    ) -> Receipt:
        rest: Bytes = b""
        if spool.tell():
            descriptor = spool.fileno()  # which moves it to disk, if it was still in memory
            spool.flush()
            rest = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
        return self._aggregator.accept(child, task, rest, update_id, offset)


def _declared_bytes(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def _drain(spool: IO[bytes]) -> bytes:
    spool.seek(0)
    data = spool.read()
    spool.seek(0)
    spool.truncate()
    return data
