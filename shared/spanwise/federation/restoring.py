"""What a restore must not take back: revocations, versions, orders, what a parent was told."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from spanwise.federation import reports, task_store
from spanwise.federation.orders import store as orders
from spanwise.node.access import accounts
from spanwise.node.access.accounts import Credential
from spanwise.node.store import schema
from spanwise.node.store.database import Connection, upsert


@contextmanager
def carried_over(db: Connection, configured: Iterable[Credential]) -> Iterator[None]:
    """Keep, across the restore that runs inside, what the replaced database knew better."""
    known = {row["name"]: dict(row) for row in db.execute(accounts.accounts.select()).mappings()}
    owners, suspended = accounts.owners_by_node(db), accounts.suspended(db)
    published = {state.name: state.progress.published for state in task_store.every(db)}
    with orders.kept_across_restore(db):
        yield
    _keep_accounts(db, known, suspended, {each.token_sha256 for each in configured})
    for node, owner in owners.items():
        accounts.assign_owner(db, node, owner)
    for state in task_store.every(db):
        state.progress.published = max(state.progress.published, published.get(state.name, 0))
        task_store.save(db, state)
    _report_incidents_again(db)


def _keep_accounts(
    db: Connection, known: dict[str, dict], suspended: list[str], configured: set[str]
) -> None:
    """Prefer the replaced database's accounts, and suspend those that nothing vouches for."""
    restored = db.execute(accounts.accounts.select()).all()
    revoked = {row.token_sha256 for row in restored if row.revoked}
    for row in known.values():
        upsert(
            db,
            accounts.accounts,
            row | {"revoked": row["revoked"] or row["token_sha256"] in revoked},
        )
    doubtful = [
        row.name
        for row in restored
        if row.name not in known and not row.revoked and row.token_sha256 not in configured
    ]
    earlier = [name for name in accounts.suspended(db) if name not in known]
    accounts.suspend(db, [*suspended, *earlier, *doubtful])


def _report_incidents_again(db: Connection) -> None:
    """Give the node's own incidents a revision that replaces whatever its parent heard since."""
    now_ms, table = int(time.time() * 1e3), schema.reports
    own = sa.update(table).filter_by(kind=reports.URGENT, origin="")
    db.execute(own.where(table.c.revision < now_ms).values(revision=now_ms, unsent=True))
