"""What has arrived so far of a child's update or first model. A newer upload replaces it."""

import sqlalchemy as sa

from spanwise.aggregator.tables import uploads
from spanwise.errors import Restart
from spanwise.store import blobs
from spanwise.store.database import Connection, upsert

_IS = (uploads.c.task == sa.bindparam("of")) & (uploads.c.child == sa.bindparam("by"))
_ID = sa.select(uploads.c.id).where(_IS)
_DELETE = uploads.delete().where(_IS)


def size(db: Connection, task: str, child: str, update_id: str) -> int:
    held = db.scalar(_ID, {"of": task, "by": child})
    return blobs.size(db, _blob(task, child)) if held == update_id else 0


def extend(db: Connection, task: str, child: str, update_id: str, offset: int, data: bytes) -> None:
    if offset == 0:
        discard(db, task, child)
        upsert(db, uploads, {"task": task, "child": child, "id": update_id})
    # A cut request may save its last bytes after its successor has asked for the offset.
    held = _at_least(db, task, child, update_id, offset)
    blobs.append(db, _blob(task, child), held, memoryview(data)[held - offset :])


def read(db: Connection, task: str, child: str, update_id: str, stop: int) -> bytes:
    _at_least(db, task, child, update_id, stop)
    return blobs.read(db, _blob(task, child), 0, stop)


def discard(db: Connection, task: str, child: str) -> None:
    if db.execute(_DELETE, {"of": task, "by": child}).rowcount:
        blobs.delete(db, _blob(task, child))


def discard_all(db: Connection, task: str) -> None:
    for child in db.scalars(sa.select(uploads.c.child).where(uploads.c.task == task)).all():
        discard(db, task, child)


def _at_least(db: Connection, task: str, child: str, update_id: str, offset: int) -> int:
    held = size(db, task, child, update_id)
    if held < offset:
        raise Restart(f"this upload holds {held} bytes, not {offset}: resume from there")
    return held


def _blob(task: str, child: str) -> str:
    return f"upload/{task}/{child}"
