"""Small documents that travel up to the cloud: status, votes, incident summaries.

Each node keeps the latest for each origin, kind and key, and sends on what its parent lacks.
Batches of trends go after all else, and are not kept once they are sent.
"""

import json
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from pydantic import field_validator

from spanwise.federation import heartbeats
from spanwise.federation.report_types import Body, IncidentReport, StatusReport, Vote
from spanwise.federation.trends import KIND as TREND
from spanwise.federation.update import Count
from spanwise.node.store.database import Connection, Database, upsert_newer
from spanwise.node.store.prepared import Prepared
from spanwise.node.store.schema import reports
from spanwise.settings import Name, Settings, Text

MAX_BODY_BYTES = 64_000
DEEPEST = 32
"""Of nesting in a body. Far deeper, a region could store a report and never pass it on."""
BATCH = 100
URGENT, STATUS, VOTE = IncidentReport.KIND, StatusReport.KIND, Vote.KIND

_IS = (
    (reports.c.kind == sa.bindparam("of_kind"))
    & (reports.c.origin == sa.bindparam("of_origin"))
    & (reports.c.key == sa.bindparam("of_key"))
)

_REVISION = Prepared(sa.select(reports.c.revision).where(_IS))
_BODY = Prepared(sa.select(reports.c.body).where(_IS))
_DELETE = Prepared(reports.delete().where(_IS))
_MARK_SENT = Prepared(
    reports.update().where(_IS, reports.c.revision == sa.bindparam("sent")).values(unsent=False)
)
_UNSENT = Prepared(
    sa.select(reports)
    .where(reports.c.unsent == sa.true(), reports.c.kind != TREND)
    .order_by(reports.c.kind != URGENT, reports.c.received)
    .limit(BATCH)
)
_KINDS = Prepared(sa.select(reports.c.kind).where(reports.c.unsent == sa.true()).distinct())
_TRENDS = (
    sa.select(reports)
    .filter_by(kind=TREND)
    .order_by(reports.c.received, reports.c.revision)
    .limit(sa.bindparam("most"))
)
_ANY = Prepared(sa.select(reports.c.key).where(reports.c.kind == sa.bindparam("kind")).limit(1))

_LATEST = (
    sa.select(reports.c.origin, reports.c.kind, reports.c.key, reports.c.body, reports.c.received)
    .where(reports.c.kind == sa.bindparam("kind"))
    .order_by(reports.c.origin, reports.c.key)
)

_LATEST_OF_KEY = _LATEST.where(reports.c.key == sa.bindparam("key"))
_MOST_NAMED = 2000
# The remainder keeps the sum from overflowing, whatever revisions the nodes give.
_FINGERPRINT = Prepared(
    sa.select(
        sa.func.count(), sa.func.sum(reports.c.revision % 2**30), sa.func.max(reports.c.received)
    ).where(reports.c.kind == sa.bindparam("kind"), reports.c.key == sa.bindparam("key"))
)


class Posted(Settings):
    """A report on the wire. `origin` is a region's gateway, or None for the sender's own."""

    origin: Name | None = None
    kind: Name
    key: Text
    revision: Count
    body: dict[str, Any]

    @field_validator("body")
    @classmethod
    def _is_small_json(cls, body: dict[str, Any]) -> dict[str, Any]:
        if _is_too_deep(body):
            raise ValueError(f"a report's body may nest {DEEPEST} levels at most")
        if _size_bytes(body) > MAX_BODY_BYTES:
            raise ValueError(f"a report's body may be {MAX_BODY_BYTES} bytes at most")
        return body


@dataclass(frozen=True)
class Report:
    """A report as a node stores it. `report_types` parses its body."""

    origin: str
    """`region/gateway`, a child's name, or empty for the node's own."""
    kind: str
    key: str
    body: dict[str, Any]
    received: float


def send(db: Connection, key: str, report: Body) -> None:
    """Queue a report for the cloud, in place of the last of its kind and key."""
    post(db, report.KIND, key, report.to_json())


def post(db: Connection, kind: str, key: str, body: dict[str, Any]) -> None:
    """Queue a body that is already JSON."""
    now = time.time()
    # The clock keeps revisions rising after a restore from backup; +1 does when the clock is wrong.
    revision = max((_REVISION.scalar(db, _key(kind, "", key)) or 0) + 1, int(now * 1e3))
    _store(db, [_row("", Posted(kind=kind, key=key, revision=revision, body=body), now)])


def heartbeat(status: dict[str, Any]) -> Posted:
    """Return a node's status as a report. It is not queued: the next one replaces it so soon."""
    return Posted(kind=STATUS, key=heartbeats.KEY, revision=int(time.time() * 1e3), body=status)


def receive(db: Connection, child: str, batch: Iterable[Posted], now: float) -> None:
    rows = []
    for report in batch:
        is_heartbeat = (report.kind, report.key) == (STATUS, heartbeats.KEY)
        if is_heartbeat and not report.origin:
            heartbeats.store(db, child, report.revision, report.body, now)
        else:
            row = _row(f"{child}/{report.origin}" if report.origin else child, report, now)
            rows.append(row | heartbeats.relayed(report.body, now) if is_heartbeat else row)
    _store(db, rows)


def latest(
    db: Connection, kind: str, key: str | None = None, region: str | None = None
) -> list[Report]:
    """Return the reports of a kind. `key` and `region` narrow them, the latter as `in_region`."""
    query = _LATEST if key is None else _LATEST_OF_KEY
    if region is not None:
        query = query.where(in_region(reports.c.origin, region))
    return [Report(*row) for row in db.execute(query, {"kind": kind, "key": key})]


def fingerprint(db: Connection, kind: str, key: str) -> tuple[Any, ...]:
    """Return a value that changes whenever the reports of a kind and key do."""
    return tuple(_FINGERPRINT.rows(db, {"kind": kind, "key": key})[0])


def sent_by(db: Connection, kind: str, origins: Collection[str]) -> list[Report]:
    """Return the reports of a kind that came from these origins."""
    query = _LATEST.where(reports.c.origin.in_(origins)) if len(origins) < _MOST_NAMED else _LATEST
    return [Report(*row) for row in db.execute(query, {"kind": kind}) if row.origin in origins]


def stating(db: Connection, kind: str, field: str, stated: bool = True) -> list[Report]:
    """Return the reports of a kind in which a field, at any depth, holds text, or else the rest.

    It looks at the stored text, so that the other bodies need not be parsed.
    """
    is_stated = sa.cast(reports.c.body, sa.Text).contains(f'"{field}": "', autoescape=True)
    query = _LATEST.where(is_stated if stated else ~is_stated)
    return [Report(*row) for row in db.execute(query, {"kind": kind})]


def region_of(origin: str) -> str:
    """Return the region that a node is below, which is empty if it calls this service itself."""
    return origin.rpartition("/")[0]


def in_region(origin: sa.ColumnElement[str], region: str) -> sa.ColumnElement[bool]:
    """Return the condition that `region_of(origin)` is `region`."""
    if not region:
        return ~origin.contains("/")
    return sa.func.substr(origin, 1, len(region) + 1) == f"{region}/"  # SQLite's LIKE ignores case


def since(db: Connection, kind: str, revision: int) -> Sequence[sa.Row]:
    """Return the `key`, `revision` and `body` of the node's own reports after a revision."""
    query = sa.select(reports.c.key, reports.c.revision, reports.c.body)
    return db.execute(
        query.filter_by(kind=kind, origin="").where(reports.c.revision > revision)
    ).all()


def unsent_kinds(db: Connection) -> set[str]:
    return set(_KINDS.scalars(db))


def unsent(db: Connection) -> list[Posted]:
    """Return the next batch to send, incidents first."""
    return list(map(_posted, _UNSENT.rows(db)))


def unsent_trends(db: Connection, most: int, most_bytes: float) -> tuple[list[Posted], int]:
    """Return the oldest batches of trends, until they reach `most_bytes`, and their size."""
    found, size = [], 0
    if not holds(db, TREND):
        return [], 0
    with db.execute(_TRENDS, {"most": most}) as rows:
        for row in rows:
            if size >= most_bytes:
                break
            found.append(_posted(row))
            size += _size_bytes(row.body)
    return found, size


def holds(db: Connection, kind: str) -> bool:
    return _ANY.scalar(db, {"kind": kind}) is not None


def _posted(row: sa.Row) -> Posted:
    origin = row.origin or None
    return Posted(origin=origin, kind=row.kind, key=row.key, revision=row.revision, body=_aged(row))


def _aged(row: sa.Row) -> dict[str, Any]:
    """Return a report's body. A heartbeat that waited at a region must not pass for a new one."""
    if row.kind != STATUS or not row.origin:
        return row.body
    aged = row.body | {"age_s": round(max(0.0, time.time() - row.received), 1)}
    return aged if _size_bytes(aged) <= MAX_BODY_BYTES else {"age_s": aged["age_s"]}


def _size_bytes(body: dict[str, Any]) -> int:
    return len(json.dumps(body, allow_nan=False, ensure_ascii=False).encode())


def mark_sent(db: Connection, batch: Iterable[Posted]) -> None:
    for report in batch:
        key = _key(report.kind, report.origin or "", report.key)
        if report.kind == TREND:
            _DELETE.run(db, key)
        else:
            _MARK_SENT.run(db, key | {"sent": report.revision})


def mark_all_unsent(db: Connection) -> None:
    db.execute(reports.update().values(unsent=True))
    # A tally may have brought an older heartbeat at the parent up to this revision.
    db.execute(reports.update().filter_by(kind=STATUS).values(revision=reports.c.revision + 1))


def body_of(db: Connection, kind: str, origin: str, key: str) -> dict[str, Any] | None:
    return _BODY.scalar(db, _key(kind, origin, key))


def drop_sent(database: Database, kind: str) -> None:
    """Delete the reports of a kind that the parent has. This only reads if there are none."""
    sent = (reports.c.kind == kind) & (reports.c.unsent == sa.false())
    with database.read() as db:
        found = db.scalar(sa.select(reports.c.key).where(sent).limit(1))
    if found:
        with database.write() as db:
            db.execute(reports.delete().where(sent))


def forget(db: Connection, kind: str, child: str) -> None:
    """Drop a child's reports of one kind, and those that it relayed."""
    theirs = (reports.c.origin == child) | in_region(reports.c.origin, child)
    db.execute(reports.delete().where(reports.c.kind == kind, theirs))


def _is_too_deep(value: Any, levels: int = DEEPEST) -> bool:
    if not isinstance(value, dict | list):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_too_deep(inner, levels - 1) for inner in inside)


def _key(kind: str, origin: str, key: str) -> dict[str, Any]:
    return {"of_kind": kind, "of_origin": origin, "of_key": key}


def _row(origin: str, report: Posted, now: float) -> dict[str, Any]:
    return vars(report) | {"origin": origin, "received": now, "unsent": True}


def _store(db: Connection, rows: Sequence[dict[str, Any]]) -> None:
    upsert_newer(db, reports, rows, "revision")
