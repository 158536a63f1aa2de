"""Uploads and downloads over HTTP, in bounded memory and with shared commits."""

import asyncio
import mmap
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import IO, Generic, TypeVar

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from spanwise.errors import SpanwiseError, TooLarge, Unavailable
from spanwise.federation import task_store
from spanwise.federation.aggregator import intake
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.aggregator.intake import Delivery
from spanwise.federation.layout import Layout
from spanwise.federation.payload import Bytes
from spanwise.federation.task_store import TaskState
from spanwise.federation.update import Receipt
from spanwise.node.store import blobs
from spanwise.node.store.database import Database

Question = TypeVar("Question")
Reply = TypeVar("Reply")

Piece = tuple[str, int, int]
"""A blob's name, and where in it a piece starts and stops."""

_LARGEST_BATCH = 64
_SHARED_BYTES = 8 << 20
_SMALLEST_BYTES, _LARGEST_BYTES = 1 << 18, 1 << 21
_IN_MEMORY_BYTES = 1 << 20
_SAVE_EVERY_S = 5.0


class GroupCommit(Generic[Question, Reply]):
    """Serves concurrent requests in batches, so that they share one transaction.

    `serve` runs in a thread, and gives a reply or a refusal for each question.
    """

    def __init__(self, serve: Callable[[Sequence[Question]], Sequence[Reply | Exception]]) -> None:
        self._serve = serve
        self._waiting: list[tuple[Question, asyncio.Future[Reply]]] = []
        self._serving: asyncio.Task[None] | None = None

    async def join(self, question: Question) -> Reply:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((question, reply))
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve_all())
        return await asyncio.shield(reply)

    async def _serve_all(self) -> None:
        while batch := self._waiting[:_LARGEST_BATCH]:
            del self._waiting[: len(batch)]
            questions, futures = zip(*batch, strict=True)
            replies = await asyncio.to_thread(self._replies, questions)
            for future, reply in zip(futures, replies, strict=True):
                if isinstance(reply, Exception):
                    future.set_exception(reply)
                else:
                    future.set_result(reply)

    def _replies(self, questions: Sequence[Question]) -> Sequence[Reply | Exception]:
        """Serve a batch. If it fails, and the database is not at fault, try each question alone."""
        try:
            return self._serve(questions)
        except Exception as failure:
            if len(questions) == 1 or isinstance(failure, Unavailable):
                return [failure] * len(questions)
        return [reply for question in questions for reply in self._replies([question])]


class Downloads:
    """Reads blobs in pieces, for all the downloads that are running."""

    def __init__(self, database: Database) -> None:
        self._is_sqlite = database.is_sqlite
        self._readers: GroupCommit[Piece, memoryview] = GroupCommit(partial(_read_pieces, database))
        self._running = 0

    @property
    def piece_bytes(self) -> int:
        """The size of the one piece that each download holds in memory. Larger is faster."""
        if not self._is_sqlite:  # a piece of a Postgres row costs the whole row
            return blobs.CHUNK_BYTES
        return min(max(_SHARED_BYTES // max(self._running, 1), _SMALLEST_BYTES), _LARGEST_BYTES)

    async def pieces(self, name: str, start: int, stop: int) -> AsyncIterator[memoryview]:
        self._running += 1
        try:
            while start < stop:
                piece = await self._readers.join((name, start, min(start + self.piece_bytes, stop)))
                start += len(piece)
                yield piece
        finally:
            self._running -= 1


def _read_pieces(database: Database, pieces: Sequence[Piece]) -> list[memoryview | Exception]:
    """Read pieces in one short transaction, so that none stays open for a slow link."""
    read: list[memoryview | Exception] = []
    with database.read() as db:
        for piece in pieces:
            try:
                read.append(blobs.view(db, *piece))
            except SpanwiseError as pruned:
                read.append(pruned)
    return read


async def read_body(request: Request, limit: int) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, limit)])


async def _chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Yield the request's body, and refuse it as soon as it is known to pass `limit`."""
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
    """Reads uploads from requests, and keeps what arrives of those that can resume."""

    def __init__(self, aggregator: Aggregator) -> None:
        self._aggregator = aggregator
        self._layouts: dict[tuple[str, str], Layout] = {}
        # Large updates wait on disk for their turn, so memory does not grow with the fleet.
        self._turn = asyncio.Semaphore(2)
        self._small: GroupCommit[Delivery, Receipt] = GroupCommit(aggregator.accept_all)

    async def receive(self, request: Request, upload: Delivery) -> Receipt:
        layout = await self._layout(upload, _declared_bytes(request))
        async with self._spooled(request, upload, intake.max_bytes(layout)) as (upload, spool):
            request.state.body_ended = time.monotonic()
            if spool.tell() <= _IN_MEMORY_BYTES:
                return await self.receive_whole(upload._replace(payload=_drain(spool)))
            draft = Path(spool.name) if isinstance(spool.name, str) else None
            return await self.receive_whole(upload._replace(payload=_mapped(spool), draft=draft))

    async def receive_whole(self, upload: Delivery) -> Receipt:
        """Store an upload whose last bytes are its `payload`."""
        layout = await self._layout(upload, len(upload.payload))
        # A batch is decoded all at once, and a small payload may hold a large model's update.
        if max(upload.offset + len(upload.payload), 4 * layout.size) <= _IN_MEMORY_BYTES:
            return await self._small.join(upload)
        async with self._turn:
            return await run_in_threadpool(self._aggregator.accept_one, upload)

    async def receive_piece(self, request: Request, upload: Delivery) -> int:
        """Store a piece of an upload, and return how much of the upload is now held."""
        limit = intake.max_bytes(await self._layout(upload, _declared_bytes(request)))
        async with self._spooled(request, upload, limit) as (upload, spool):
            return (await run_in_threadpool(self._save, upload, spool)).offset

    async def receive_seed(self, request: Request, upload: Delivery) -> None:
        intake.refuse_second_first_model(await run_in_threadpool(self._task, upload.task))
        async with self._spooled(request, upload, intake.MAX_BYTES) as (upload, spool):
            accept = self._aggregator.accept_seed
            async with self._turn:
                await run_in_threadpool(lambda: accept(upload._replace(payload=_mapped(spool))))

    async def _layout(self, upload: Delivery, size_bytes: int) -> Layout:
        """Return the largest update's layout. It is read again only for an upload too large."""
        key = upload.task, upload.child.role
        known = self._layouts.get(key)
        if known is None or upload.offset + size_bytes > intake.max_bytes(known):
            state = await run_in_threadpool(self._task, upload.task)
            known = self._layouts[key] = intake.largest_layout(state, upload.child)
        return known

    @asynccontextmanager
    async def _spooled(
        self, request: Request, upload: Delivery, limit: int
    ) -> AsyncIterator[tuple[Delivery, IO[bytes]]]:
        """Read the body. Yield the upload as far as it is saved, and the bytes after that."""
        files = self._aggregator.database.blob_files
        is_large = _declared_bytes(request) > _IN_MEMORY_BYTES
        with (
            files.draft() if files and is_large else tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)
        ) as spool:
            save_at = time.monotonic() + _SAVE_EVERY_S
            try:
                async for chunk in _chunks(request, limit - upload.offset):
                    spool.write(chunk)
                    if upload.update_id and time.monotonic() > save_at:
                        upload = await run_in_threadpool(self._save, upload, spool)
                        save_at = time.monotonic() + _SAVE_EVERY_S
            except Unavailable:
                if upload.update_id:
                    await run_in_threadpool(self._save, upload, spool)
                raise
            yield upload, spool

    def _task(self, name: str) -> TaskState:
        with self._aggregator.database.read() as db:
            return task_store.get(db, name)

    def _save(self, upload: Delivery, spool: IO[bytes]) -> Delivery:
        data = _drain(spool)
        with self._aggregator.database.write() as db:
            task_store.lock(db, upload.task)
            intake.extend_upload(
                db, upload.task, upload.child.name, upload.update_id, upload.offset, data
            )
        return upload._replace(offset=upload.offset + len(data))


def _mapped(spool: IO[bytes]) -> Bytes:
    if not spool.tell():
        return b""
    descriptor = spool.fileno()  # which moves it to disk, if it was still in memory
    spool.flush()
    return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))


def _declared_bytes(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def _drain(spool: IO[bytes]) -> bytes:
    spool.seek(0)
    data = spool.read()
    spool.seek(0)
    spool.truncate()
    return data
