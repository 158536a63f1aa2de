"""Large named byte strings, kept in chunks so that any part can be read or appended alone."""

from pathlib import Path

import numpy as np
import sqlalchemy as sa

from spanwise.errors import NotFound
from spanwise.node.store.database import Connection, files_of
from spanwise.node.store.prepared import Prepared
from spanwise.node.store.schema import blobs

CHUNK_BYTES = 4 << 20
FILE_BYTES = 1 << 20
"""From this size on, a SQLite database keeps the bytes in a file."""

Bytes = bytes | bytearray | memoryview

_NAMED = blobs.c.name == sa.bindparam("name")
_INSERT = Prepared(blobs.insert())
_DELETE = Prepared(blobs.delete().where(_NAMED).returning(blobs.c.file))
_SIZE = Prepared(sa.select(blobs.c.stop).where(_NAMED).order_by(blobs.c.start.desc()).limit(1))
_CHUNKS = sa.select(blobs.c.start, blobs.c.stop, blobs.c.data, blobs.c.file).where(_NAMED)
_NEXT = Prepared(
    _CHUNKS.where(blobs.c.start <= sa.bindparam("offset", type_=sa.BigInteger))
    .order_by(blobs.c.start.desc())
    .limit(1)
)
_WHOLE = Prepared(_CHUNKS.order_by(blobs.c.start))
_IN_FILES = sa.select(sa.func.sum(blobs.c.stop - blobs.c.start)).where(blobs.c.file.is_not(None))


def put(db: Connection, name: str, data: Bytes | np.ndarray, draft: Path | None = None) -> None:
    """Store a blob. `draft` is one of `BlobFiles` that ends with `data`, which saves a copy."""
    delete(db, name)
    append(db, name, 0, data, draft)


def append(
    db: Connection, name: str, offset: int, data: Bytes | np.ndarray, draft: Path | None = None
) -> None:
    """Append to a blob, whose present size must be `offset`."""
    whole = (data.data if isinstance(data, np.ndarray) else memoryview(data)).cast("B")
    if len(whole) >= FILE_BYTES and (files := files_of(db)):
        span = {"name": name, "start": offset, "stop": offset + len(whole)}
        _INSERT.run(db, span | {"data": b"", "file": files.write(whole, draft)})
        return
    for start in range(offset, offset + len(whole), CHUNK_BYTES):
        chunk = whole[start - offset :][:CHUNK_BYTES]
        span = {"name": name, "start": start, "stop": start + len(chunk)}
        _INSERT.run(db, span | {"data": chunk, "file": None})


def size(db: Connection, name: str) -> int:
    """Return a blob's size in bytes, or zero if it does not exist."""
    return _SIZE.scalar(db, {"name": name}) or 0


def read(db: Connection, name: str, start: int = 0, stop: int | None = None) -> bytes:
    return b"".join(_parts(db, name, start, stop))


def view(db: Connection, name: str, start: int = 0, stop: int | None = None) -> memoryview:
    """Return what `read` does, without copying bytes that lie in one file or row."""
    parts = _parts(db, name, start, stop)
    return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def floats(db: Connection, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Return a stored float32 vector, or its elements from `start` to `stop`, read-only."""
    return np.frombuffer(view(db, name, 4 * start, None if stop is None else 4 * stop), "<f4")


def delete(db: Connection, name: str) -> None:
    freed = [file for file in _DELETE.scalars(db, {"name": name}) if file]
    if freed and (files := files_of(db)):
        files.freed += freed


def file_bytes(db: Connection) -> int:
    """Return the bytes that blobs take up outside the database's own file."""
    return db.scalar(_IN_FILES) or 0


def _parts(db: Connection, name: str, start: int, stop: int | None) -> list[memoryview]:
    files, parts = files_of(db), []

    def bytes_of(row: sa.Row) -> memoryview:
        if row.file and files:
            return files.view(row.file, row.stop - row.start)
        return memoryview(row.data)

    if not start and stop is None:
        return list(map(bytes_of, _WHOLE.rows(db, {"name": name})))
    stop = size(db, name) if stop is None else stop
    while start < stop:
        row = _NEXT.first(db, {"name": name, "offset": start})
        held = row and bytes_of(row)
        if not (row and held and (part := held[start - row.start : stop - row.start])):
            raise NotFound(f"{name} is not stored here")
        parts.append(part)
        start += len(part)
    return parts
