"""Tracks the gaps between a stream's blocks. A block that comes late closes its gap again."""

import sqlalchemy as sa

from spanwise.node.store.database import Connection
from spanwise_edge.archive.chunks import Chunk
from spanwise_edge.archive.tables import gaps, streams

_Gap = tuple[float, float]
_STREAM = sa.bindparam("of", type_=sa.Integer)
_LATER = (
    sa.select(gaps.c.start, gaps.c.end)
    .where(gaps.c.stream == _STREAM, gaps.c.end > sa.bindparam("t"))
    .order_by(gaps.c.end)
    .limit(1)
)
_INSERT = gaps.insert()
_DELETE = gaps.delete().where(gaps.c.stream == _STREAM, gaps.c.end == sa.bindparam("t"))
_TALLY = (
    streams.update()
    .where(streams.c.id == _STREAM)
    .values(
        gaps=streams.c.gaps + sa.bindparam("count"),
        missing_s=streams.c.missing_s + sa.bindparam("seconds"),
    )
)


def note(
    db: Connection, stream: int, first: float, last: float, block: Chunk, rate_hz: float
) -> None:
    """Record the gaps that `block` opens or closes in a stream that spanned `first` to `last`."""
    # A lost message leaves a whole block's gap; anything under half of that is the clock's jitter.
    slack_s = max(1.5 / rate_hz, min((block.end - block.start) / 2, 2.0))
    holes = [(last, block.start), (block.end, first)]
    closed = []
    while block.start < last - slack_s and (gap := _later(db, stream, block.start)):
        if gap[0] >= block.end:
            break
        db.execute(_DELETE, {"of": stream, "t": gap[1]})
        closed.append(gap)
        holes += [(gap[0], block.start), (block.end, gap[1])]
    opened = [(start, end) for start, end in holes if end - start > slack_s]
    for start, end in opened:
        db.execute(_INSERT, {"stream": stream, "start": start, "end": end})
    _tally(db, stream, opened, closed)


def skip(db: Connection, stream: int, t: float) -> float:
    """Return the end of the gap that holds `t`, or else `t`."""
    gap = _later(db, stream, t)
    return gap[1] if gap and gap[0] <= t else t


def forget(db: Connection, stream: int, until: float) -> None:
    old = gaps.delete().where(gaps.c.stream == stream, gaps.c.end <= until)
    closed = db.execute(old.returning(gaps.c.start, gaps.c.end))
    _tally(db, stream, [], [(start, end) for start, end in closed])


def count(db: Connection) -> int:
    return db.scalar(sa.select(sa.func.sum(streams.c.gaps))) or 0


def _later(db: Connection, stream: int, t: float) -> _Gap | None:
    row = db.execute(_LATER, {"of": stream, "t": t}).first()
    return (row.start, row.end) if row else None


def _tally(db: Connection, stream: int, opened: list[_Gap], closed: list[_Gap]) -> None:
    if opened or closed:
        seconds = sum(b - a for a, b in opened) - sum(b - a for a, b in closed)
        db.execute(_TALLY, {"of": stream, "count": len(opened) - len(closed), "seconds": seconds})
