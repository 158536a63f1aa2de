"""Tracks the gaps in a stream's blocks or readings. Data that comes late closes its gap again."""

from collections.abc import Sequence
from statistics import median_low

import sqlalchemy as sa

from spanwise.node.store.database import Connection
from spanwise_edge.archive.tables import gaps, streams

STEPS_KEPT = 9
"""How many intervals between readings give a sensor's pace. Most of them change it."""
_ARRIVAL_JITTER_S = 0.1

_Gap = tuple[float, float]
_STREAM = sa.bindparam("of", type_=sa.Integer)
_LATER = (
    sa.select(gaps.c.start, gaps.c.end)
    .where(gaps.c.stream == _STREAM, gaps.c.end > sa.bindparam("t"))
    .order_by(gaps.c.end)
    .limit(1)
)
_INSERT = gaps.insert().prefix_with("OR REPLACE")
_DELETE = gaps.delete().where(gaps.c.stream == _STREAM, gaps.c.end == sa.bindparam("t"))
_TALLY = (
    streams.update()
    .where(streams.c.id == _STREAM)
    .values(
        gaps=streams.c.gaps + sa.bindparam("count"),
        missing_s=streams.c.missing_s + sa.bindparam("seconds"),
    )
)


def note_block(db: Connection, stream: int, span: _Gap, block: _Gap, rate_hz: float) -> None:
    """Record the gaps that a block opens or closes in a stream that covered `span`."""
    # A lost message leaves a whole block's gap; anything under half of that is the clock's jitter.
    _note(db, stream, span, block, max(1.5 / rate_hz, min((block[1] - block[0]) / 2, 2.0)))


def note_readings(
    db: Connection, stream: int, span: _Gap, readings: _Gap, steps_s: Sequence[float]
) -> None:
    """Do the same for readings. Each covers the time until the next is due, by `steps_s`."""
    if not steps_s:
        return
    usual_s = median_low(steps_s)
    slack_s = max(usual_s / 2, _ARRIVAL_JITTER_S)
    if median_low(abs(step - usual_s) for step in steps_s) > usual_s / 4:
        slack_s += 3 * max(steps_s)  # it reports on change, so only a long silence is a gap
    covered = readings[0], readings[1] + usual_s
    _note(db, stream, (span[0], span[1] + usual_s), covered, slack_s)


def _note(db: Connection, stream: int, span: _Gap, data: _Gap, slack_s: float) -> None:
    (first, last), (since, until) = span, data
    holes = [(last, since), (until, first)]
    closed = []
    while since < last - slack_s and (gap := _later(db, stream, since)):
        if gap[0] >= until:
            break
        db.execute(_DELETE, {"of": stream, "t": gap[1]})
        closed.append(gap)
        holes += [(gap[0], since), (until, gap[1])]
    opened = [(start, end) for start, end in holes if end - start > slack_s]
    for start, end in opened:
        db.execute(_INSERT, {"stream": stream, "start": start, "end": end})
    _tally(db, stream, opened, closed)


def skip(db: Connection, stream: int, t: float) -> float:
    """Return the end of the gap that holds `t`, or else `t`."""
    gap = _later(db, stream, t)
    return gap[1] if gap and gap[0] <= t else t


def keep_within(db: Connection, stream: int, first: float, last: float) -> None:
    """Forget the gaps that lie outside what a stream still covers."""
    outside = (gaps.c.end <= first) | (gaps.c.start >= last)
    old = gaps.delete().where(gaps.c.stream == stream, outside)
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
