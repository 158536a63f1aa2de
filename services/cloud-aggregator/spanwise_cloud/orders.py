"""Orders at the cloud: placing them, settling them from gateways' results, and reading them back.

Routes and pages call these functions. Each takes the person who asks, and keeps to what that
person may see.
"""

import base64
import secrets
import zlib
from typing import Any

import sqlalchemy as sa

from spanwise.durations import DAY_S
from spanwise.errors import BadInput, Conflict, Forbidden, NotFound, TooLarge
from spanwise.federation import office, reports
from spanwise.federation.aggregator.order_notifier import OrderNotifier
from spanwise.federation.contact import Contacts
from spanwise.federation.orders import site, store
from spanwise.federation.orders.messages import (
    MOST_WAITING,
    RECORD_ACTIONS,
    Order,
    OrderResult,
    RecordPiece,
    switch_for,
)
from spanwise.federation.orders.store import orders as table
from spanwise.federation.report_types import IncidentReport, StructureReport
from spanwise.node.access import accounts, audit
from spanwise.node.access.accounts import Account
from spanwise.node.loops import Loop
from spanwise.node.store.database import Clock, Connection, Database
from spanwise.node.store.schema import reports as stored
from spanwise.notifications.events import incident_key
from spanwise.notifications.service import stop_reminders
from spanwise.settings import Settings
from spanwise_cloud import incidents

EXPIRES_S = 14 * DAY_S
"""By default. It outlasts a week's outage."""
RECORDS_KEPT_S = 30 * DAY_S
_POLL_S = 0.5
_SWEEP_EVERY_S = 3600.0
_MOST_UNPACKED_BYTES = 100 << 20

Json = dict[str, Any]


class Orders(Loop):
    """The cloud's orders. While it is entered, it settles them and wakes their gateways."""

    def __init__(self, database: Database, clock: Clock) -> None:
        super().__init__("orders", self.step)
        self.database = database
        self.clock = clock
        self.notifier = OrderNotifier(database)
        self._swept = 0.0

    def place(
        self,
        who: Account,
        gateway: str,
        action: str,
        subject: str,
        body: Settings,
        expires_s: float = EXPIRES_S,
    ) -> Json:
        """Queue an order durably, and return it.

        One that the gateway is known not to take is kept as refused, and raises Conflict.
        """
        sent = _sendable(body)
        if who.role not in accounts.ACTING_ROLES:
            raise Forbidden(f"only an admin or an engineer can give orders, not {who.name}")
        with self.database.write() as db:
            store.note_change(db)
            _check_room(db, who, gateway)
            now, number = self.clock(), (db.scalar(sa.func.max(table.c.number)) or 0) + 1
            named = {"gateway": gateway, "action": action, "subject": subject, "by": who.name}
            times = {"number": number, "created": now, "expires": now + expires_s}
            order = Order.model_validate(
                named | times | {"id": secrets.token_hex(12), "body": sent}
            )
            store.add(db, order)
            audit.record(db, who.name, f"order: {action}", subject, order=order.id, gateway=gateway)
            if refusal := _obstacle(db, order):
                _settle(db, order, "refused", {"error": "Conflict", "detail": refusal}, now)
            elif action in ("acknowledge", "close"):
                stop_reminders(db, incident_key(gateway, subject))
            placed = get(db, who, order.id)
        if refusal:
            raise Conflict(refusal)
        self.wake()
        return placed

    def step(self) -> float:
        now = self.clock()
        late = table.select().where(table.c.status == "waiting", table.c.expires <= now)
        with self.database.read() as db:
            has_work = reports.latest(db, OrderResult.KIND) or db.execute(late.limit(1)).first()
        if has_work:
            with self.database.write() as db:
                store.note_change(db)
                for report in reports.latest(db, OrderResult.KIND):
                    _take_result(db, report, now)
                for row in db.execute(late).mappings().all():
                    detail = "the gateway did not answer before the order expired"
                    _settle(db, Order(**row), "expired", {"detail": detail}, now)
        self.notifier.refresh()
        if abs(now - self._swept) > _SWEEP_EVERY_S:
            self._swept, old = now, stored.c.received < now - RECORDS_KEPT_S
            with self.database.write() as db:
                db.execute(stored.delete().where(stored.c.kind == RecordPiece.KIND, old))
        return _POLL_S


def _sendable(body: Settings) -> Json:
    """Return a body as JSON. One that could not travel would hold up its region's other orders."""
    try:
        sent = body.model_dump(mode="json", by_alias=True, exclude_unset=True)
        if site.size_bytes(sent) > site.MOST_BYTES:
            raise TooLarge(f"an order may take {site.MOST_BYTES:,} bytes as JSON")
        return reports.Posted(kind="order", key="body", revision=0, body=sent).body
    except ValueError:
        raise BadInput("the order nests too deeply, or holds text that is not Unicode") from None


def _check_room(db: Connection, who: Account, gateway: str) -> None:
    if not accounts.visible_to(db, who)(gateway):
        raise NotFound(f"there is no gateway {gateway[:200]!r}")
    own = {"status": "waiting", "child": gateway.partition("/")[0], "gateway": gateway}
    if len(db.execute(sa.select(table.c.id).filter_by(**own)).all()) >= MOST_WAITING:
        raise Conflict(f"{MOST_WAITING} orders wait for {gateway}: let it answer them first")


def _obstacle(db: Connection, order: Order) -> str | None:
    if accounts.is_revoked(db, child := order.gateway.partition("/")[0]):
        return f"{child} was revoked, so no order can reach it"
    return office.why_off(db, order.gateway, switch_for(order.action))


def _take_result(db: Connection, report: reports.Report, now: float) -> None:
    """Settle an order by its own gateway's word, even if that comes after it has expired."""
    db.execute(stored.delete().filter_by(kind=report.kind, origin=report.origin, key=report.key))
    own = table.select().filter_by(id=report.key, gateway=report.origin)
    row = db.execute(own.where(table.c.status.in_(("waiting", "expired")))).mappings().first()
    if row is None or (result := OrderResult.read(report.body)) is None:
        return
    order = Order(**row)
    if order.action == "close" and result.error == NotFound.__name__:
        incidents.close_copy(db, order.gateway, order.subject, order.body["verdict"])
        detail = "the gateway no longer knows this incident, so the cloud closed its own copy"
        result = OrderResult(status="done", detail=detail)
    _settle(db, order, result.status, result.model_dump(exclude={"status"}), now)


def _settle(db: Connection, order: Order, status: str, outcome: Json, now: float) -> None:
    change = {"status": status, "outcome": outcome | {"settled": now}}
    db.execute(table.update().filter_by(id=order.id).values(change))
    about = {"order": order.id, "gateway": order.gateway, "reason": outcome["detail"]}
    audit.record(db, order.by, f"order {status}: {order.action}", order.subject, **about)


def listed(
    db: Connection, who: Account, limit: int = 100, offset: int = 0, **where: str | None
) -> list[Json]:
    """Return orders, newest first, by `id`, `status`, `gateway`, `subject` or `action`."""
    query = table.select().filter_by(**{k: v for k, v in where.items() if v is not None})
    if who.owner:
        gateways = db.scalars(query.with_only_columns(table.c.gateway).distinct()).all()
        own = filter(accounts.visible_to(db, who), gateways)
        query = query.where(table.c.gateway.in_(list(own)))
    rows = db.execute(query.order_by(table.c.number.desc()).limit(limit).offset(offset))
    unsettled: Json = {"error": None, "detail": "", "result": {}, "settled": None}
    return [
        Order(**row).model_dump() | {"status": row["status"]} | unsettled | (row["outcome"] or {})
        for row in rows.mappings()
    ]


def get(db: Connection, who: Account, order_id: str) -> Json:
    for order in listed(db, who, id=order_id):
        return order
    raise NotFound(f"there is no order {order_id[:40]!r}")


def record(db: Connection, who: Account, order_id: str) -> tuple[bytes, str]:
    """Return the waveform or frame that an order brought, and its media type."""
    order = get(db, who, order_id)
    if order["action"] not in RECORD_ACTIONS or order["status"] != "done":
        raise Conflict(f"that order to {order['action']} is {order['status']}, and has no record")
    data = bytearray()
    try:
        for number in range(order["result"]["pieces"]):
            body = reports.body_of(db, RecordPiece.KIND, order["gateway"], f"{order_id}/{number}")
            data += base64.b64decode((body or {})["data"])
        if order["action"] == "frame":
            return bytes(data), "image/jpeg"
        return zlib.decompressobj(wbits=31).decompress(data, _MOST_UNPACKED_BYTES), "text/csv"
    except (KeyError, TypeError, ValueError, zlib.error):
        days = RECORDS_KEPT_S / DAY_S
        raise NotFound(
            f"the record is not whole, or is over {days:g} days old: ask again"
        ) from None


def gateway_of_incident(
    db: Connection, who: Account, now: float, incident: str, gateway: str | None = None
) -> str:
    return _reporter(db, who, now, IncidentReport.KIND, incident, gateway)


def gateway_of_structure(
    db: Connection, who: Account, now: float, structure: str, gateway: str | None = None
) -> str:
    return _reporter(db, who, now, StructureReport.KIND, structure, gateway)


def gateway_named(db: Connection, who: Account, name: str) -> str:
    """Return the full name of a gateway, which may be given without its region."""
    heard = db.scalars(sa.select(stored.c.origin).filter_by(kind=reports.STATUS)).all()
    regions = {account.name for account in accounts.every(db) if account.role == "region"}
    fitting = [each for each in heard if name in (each, each.partition("/")[2])]
    found = [each for each in filter(accounts.visible_to(db, who), fitting) if each not in regions]
    if not found:
        raise NotFound(f"no gateway {name[:200]!r} has called the cloud")
    return name if name in found else _only(found, f"several gateways are named {name}")


def _reporter(
    db: Connection, who: Account, now: float, kind: str, key: str, gateway: str | None
) -> str:
    """Return the gateway that reports something. Of several, one that is in contact is meant."""
    sees = accounts.visible_to(db, who)
    found = [
        report.origin
        for report in reports.latest(db, kind, key)
        if sees(report.origin)
        and gateway in (None, report.origin, report.origin.partition("/")[2])
        and not report.body.get("retired")
    ]
    if not found:
        raise NotFound(f"no gateway has reported the {kind} {key[:200]!r}")
    if len(found) > 1:
        contacts = Contacts(db, now)
        found = [name for name in found if (c := contacts.of(name)) and c.in_contact] or found
    return _only(found, f"several gateways report {key}")


def _only(gateways: list[str], problem: str) -> str:
    if len(gateways) > 1:
        raise BadInput(f"{problem}: give `gateway`, one of {', '.join(gateways)}")
    return gateways[0]
