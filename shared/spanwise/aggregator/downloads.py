"""Streams blobs to children, in memory that barely grows with their number."""

from collections.abc import AsyncIterator, Sequence
from functools import partial

from spanwise.aggregator.crowd import Crowd
from spanwise.errors import SpanwiseError
from spanwise.store import blobs
from spanwise.store.database import Database

Piece = tuple[str, int, int]

_SHARED_BYTES = 8 << 20
_SMALLEST_BYTES, _LARGEST_BYTES = 1 << 18, 1 << 21


class Downloads:
    def __init__(self, database: Database) -> None:
        self._is_sqlite = database.is_sqlite
        self._readers: Crowd[Piece, bytes] = Crowd(partial(_read_pieces, database))
        self._running = 0

    @property
    def piece_bytes(self) -> int:
        """Each download holds one piece, and larger ones are faster."""
        if not self._is_sqlite:  # a piece of a Postgres row costs the whole row
            return blobs.CHUNK_BYTES
        return min(max(_SHARED_BYTES // max(self._running, 1), _SMALLEST_BYTES), _LARGEST_BYTES)

    async def pieces(self, name: str, start: int, stop: int) -> AsyncIterator[bytes]:
        self._running += 1
        try:
            while start < stop:
                piece = await self._readers.join((name, start, min(start + self.piece_bytes, stop)))
                start += len(piece)
                yield piece
        finally:
            self._running -= 1


def _read_pieces(database: Database, pieces: Sequence[Piece]) -> list[bytes | Exception]:
    """In one short transaction: none stays open for a slow link."""
    read: list[bytes | Exception] = []
    with database.read() as db:
        for piece in pieces:
            try:
                read.append(blobs.read(db, *piece))
            except SpanwiseError as pruned:
                read.append(pruned)
    return read
