"""Who changed what, written in the transaction that changed it."""

import time
from typing import Any

import sqlalchemy as sa

from spanwise.node.store.database import Connection
from spanwise.node.store.schema import metadata

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("t", sa.Double, nullable=False),
    sa.Column("who", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("detail", sa.JSON, nullable=False),
)


def record(db: Connection, who: str, action: str, subject: str, **detail: Any) -> None:
    entry = {"t": time.time(), "who": who, "action": action, "subject": subject, "detail": detail}
    db.execute(audit.insert(), entry)


def entries(db: Connection, limit: int) -> list[dict[str, Any]]:
    """Return the latest entries, the newest first."""
    return [
        row._asdict()
        for row in db.execute(sa.select(audit).order_by(audit.c.id.desc()).limit(limit))
    ]
