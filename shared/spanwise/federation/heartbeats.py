"""How heartbeats are stored, and how a region passes its gateways' heartbeats on.

A region forwards a heartbeat whole only if it says something new. Of the others it sends a tally:
whom it has heard, and how long ago. The cloud counts a gateway's silence from that moment and
assumes nothing in between, so a region that falls silent keeps no gateway in contact.
"""

import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from spanwise.federation.report_types import Heartbeat, StatusReport
from spanwise.node.store.database import Clock, Connection, upsert
from spanwise.node.store.prepared import Prepared
from spanwise.node.store.schema import reports

KEY = "node"
MOST_TALLIED = 10_000
_COUNTERS = ("counts", "bytes_today")
"""They differ in every heartbeat, so they are no news."""
_WHOLE_EVERY = 10
"""One heartbeat in so many is forwarded for its counters alone."""
_TALLIES_A_BEAT = 3
"""A heartbeat waits at a region for at most this fraction of its gateway's pace."""
_LONGEST_AGE_S = 1e9

Tally = Mapping[str, tuple[int, float]]
"""The revision and the age in seconds of each gateway's latest heartbeat."""

_STATUS = (reports.c.kind == StatusReport.KIND) & (reports.c.key == KEY)
_OF_NODE = _STATUS & (reports.c.origin == sa.bindparam("node"))
_LAST = Prepared(sa.select(reports).where(_OF_NODE))
_HEARD = Prepared(
    sa.select(reports.c.origin, reports.c.revision, reports.c.received).where(
        _STATUS, reports.c.origin != ""
    )
)
_RENEW = Prepared(reports.update().where(_OF_NODE, reports.c.revision < sa.bindparam("newer")))


def store(db: Connection, child: str, revision: int, body: dict[str, Any], now: float) -> None:
    """Store a child's own heartbeat, and queue it for the parent if it says something new."""
    last = _LAST.first(db, {"node": child})
    row = {"kind": StatusReport.KIND, "origin": child, "key": KEY, "body": body, "received": now}
    # The child keeps no copy, so whatever revision it gives, this is its newest.
    row["revision"] = max(revision, last.revision + 1 if last else 1)
    row["unsent"] = last is None or last.unsent or _is_news(child, last, body, now)
    upsert(db, reports, row)


def _is_news(child: str, last: sa.Row, body: dict[str, Any], now: float) -> bool:
    blank = dict.fromkeys(_COUNTERS)
    if body | blank != last.body | blank:
        return True
    period_s = _WHOLE_EVERY * _pace_s(body)
    offset_s = zlib.crc32(child.encode()) / 2**32 * period_s  # so that gateways take turns
    return bool((now + offset_s) // period_s != (last.received + offset_s) // period_s)


def _pace_s(body: dict[str, Any]) -> float:
    return (Heartbeat.read(body) or Heartbeat()).pace_s()


def relayed(body: dict[str, Any], now: float) -> dict[str, Any]:
    """Return the `body` and `received` of a forwarded heartbeat, dated when its region heard it."""
    age_s = body.get("age_s")
    waited_s = age_s if isinstance(age_s, int | float) else 0
    own = {name: value for name, value in body.items() if name != "age_s"}
    return {"body": own, "received": _before(now, waited_s)}


def take_tally(db: Connection, region: str, tally: Tally, now: float) -> None:
    """Renew the heartbeats that a region has heard again. A repeated or late tally renews none."""
    rows = [
        {"node": f"{region}/{gateway}", "newer": revision}
        | {"revision": revision, "received": _before(now, age_s)}
        for gateway, (revision, age_s) in sorted(tally.items())
    ]
    _RENEW.run_each(db, rows)


def _before(now: float, age_s: float) -> float:
    return now - min(max(age_s, 0), _LONGEST_AGE_S)


class Tallier:
    """A region's record of which heartbeats its parent has been told of, and when to tell more.

    It is kept in memory. After a restart, the first tally names every gateway.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._told: dict[str, int] = {}
        self._waiting = (-math.inf, 0.0)
        """When the most pressing heartbeat came, and how long it may wait."""

    def heard(self, bodies: Iterable[dict[str, Any]]) -> None:
        """Note heartbeats that have been committed."""
        now = self._clock()
        for body in bodies:
            self._waiting = min(self._waiting, (now, _pace_s(body) / _TALLIES_A_BEAT), key=sum)

    @property
    def is_due(self) -> bool:
        since, most_s = self._waiting
        # A heartbeat that lies ahead means that the clock was put back.
        return since < math.inf and abs(self._clock() - since) >= most_s

    def begin(self) -> None:
        """Start a tally, before its transaction: what is heard from now on is due in the next."""
        self._waiting = (math.inf, 0.0)

    def untold(self, db: Connection) -> dict[str, tuple[int, float]]:
        now = self._clock()
        found = [row for row in _HEARD.rows(db) if self._told.get(row.origin) != row.revision]
        if len(found) > MOST_TALLIED:
            self.retry()
        return {
            row.origin: (row.revision, round(max(0.0, now - row.received), 1))
            for row in found[:MOST_TALLIED]
        }

    def told(self, tally: Tally) -> None:
        self._told |= {gateway: revision for gateway, (revision, _) in tally.items()}

    def retry(self) -> None:
        """Make the next tally due at once."""
        self._waiting = (-math.inf, 0.0)
