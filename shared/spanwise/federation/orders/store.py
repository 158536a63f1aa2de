"""Orders in the database: all of them at the cloud, and at a region those that still wait."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from spanwise.federation.layout import digest
from spanwise.federation.orders.messages import MOST_WAITING, Order, Waiting
from spanwise.node.store import state
from spanwise.node.store.database import Connection, upsert
from spanwise.node.store.schema import metadata

orders = sa.Table(
    "orders",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False, index=True),
    sa.Column("child", sa.Text, nullable=False),  # the gateway, or its region
    sa.Column("gateway", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False, index=True),
    sa.Column("body", sa.JSON, nullable=False),
    sa.Column("by", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("outcome", sa.JSON),
    sa.Index("orders_waiting", "status", "child"),
)

_CHANGED = "orders/changed"
_WAITING_IDS = sa.select(orders.c.id).filter_by(status="waiting").order_by("number", "id")


def note_change(db: Connection) -> None:
    """Call this first in a transaction that changes orders. It is also the lock among replicas."""
    state.put(db, _CHANGED, secrets.token_hex(8))


def last_change(db: Connection) -> str:
    return state.get(db, _CHANGED, "")


def add(db: Connection, order: Order) -> None:
    child = order.gateway.partition("/")[0]
    upsert(db, orders, order.model_dump() | {"child": child, "status": "waiting"})


def waiting_ids(db: Connection) -> list[str]:
    return list(db.scalars(_WAITING_IDS))


def marks(db: Connection) -> dict[str, str]:
    """Return, for each child with orders waiting, a short text that changes whenever they do."""
    ids = defaultdict(list)
    for order_id, child in db.execute(_WAITING_IDS.add_columns(orders.c.child)):
        ids[child].append(order_id)
    return {child: digest("".join(own).encode())[:16] for child, own in ids.items()}


def waiting_for(db: Connection, child: str, held: Collection[str], now: float) -> Waiting:
    """Return a child's orders that have not expired, with gateways named as the child would."""
    ids = list(db.scalars(_WAITING_IDS.filter_by(child=child).where(orders.c.expires > now)))
    lacking = [order_id for order_id in ids if order_id not in held][:MOST_WAITING]
    rows = db.execute(orders.select().where(orders.c.id.in_(lacking)).order_by("number", "id"))
    named = (row._asdict() | {"gateway": row.gateway.rpartition("/")[2]} for row in rows)
    return Waiting(ids=ids, orders=[Order(**row) for row in named])


def copy(db: Connection, waiting: Waiting) -> None:
    """Make a region's orders those that wait at the cloud."""
    note_change(db)
    for order_id in set(waiting_ids(db)).difference(waiting.ids):
        db.execute(orders.delete().filter_by(id=order_id))
    for order in waiting.orders:
        add(db, order)


@contextmanager
def kept_across_restore(db: Connection) -> Iterator[None]:
    """Keep the orders of the database that a restore replaces, with their results."""
    known: Iterable[sa.RowMapping] = db.execute(orders.select()).mappings().all()
    yield
    for row in known:
        upsert(db, orders, dict(row))
    note_change(db)
