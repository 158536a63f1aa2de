"""Requests that come while one transaction is under way share the next, and its commit."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from spanwise.errors import Unavailable

Question = TypeVar("Question")
Reply = TypeVar("Reply")

_MOST = 64


class Crowd(Generic[Question, Reply]):
    """`serve` runs in a thread, and gives a reply or a refusal for each question."""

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
        while crowd := self._waiting[:_MOST]:
            del self._waiting[: len(crowd)]
            questions, futures = zip(*crowd, strict=True)
            replies = await asyncio.to_thread(self._replies, questions)
            for future, reply in zip(futures, replies, strict=True):
                if isinstance(reply, Exception):
                    future.set_exception(reply)
                else:
                    future.set_result(reply)

    def _replies(self, questions: Sequence[Question]) -> Sequence[Reply | Exception]:
        """Unless the database is at fault, a failure may be one question's: each is tried alone."""
        try:
            return self._serve(questions)
        except Exception as failure:
            if len(questions) == 1 or isinstance(failure, Unavailable):
                return [failure] * len(questions)
        return [reply for question in questions for reply in self._replies([question])]
