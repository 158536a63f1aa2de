"""Small JSON values that a node keeps across restarts."""

from typing import Any

import sqlalchemy as sa

from spanwise.node.store.database import Connection, upsert
from spanwise.node.store.prepared import Prepared
from spanwise.node.store.schema import state

_GET = Prepared(sa.select(state.c.value).where(state.c.key == sa.bindparam("key")))


def get(db: Connection, key: str, default: Any = None) -> Any:
    value = _GET.scalar(db, {"key": key})
    return default if value is None else value


def put(db: Connection, key: str, value: Any) -> None:
    upsert(db, state, {"key": key, "value": value})
