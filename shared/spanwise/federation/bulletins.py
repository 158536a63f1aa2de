"""Small documents that the cloud posts and every node keeps a copy of."""

import json
from typing import Any

from spanwise.federation import task_store
from spanwise.federation.layout import digest
from spanwise.node.store import state
from spanwise.node.store.database import Connection


def post(db: Connection, key: str, body: dict[str, Any]) -> None:
    if get(db, key) != body:
        task_store.advance_revision(db)  # first, since it is also the lock among replicas
        replace(db, every(db) | {key: body})


def get(db: Connection, key: str) -> dict[str, Any] | None:
    return every(db).get(key)


def every(db: Connection) -> dict[str, dict[str, Any]]:
    return state.get(db, "bulletins", {})


def replace(db: Connection, bulletins: dict[str, dict[str, Any]]) -> None:
    state.put(db, "bulletins", bulletins)
    state.put(db, "bulletins/hash", digest(json.dumps(bulletins, sort_keys=True).encode()))


def fingerprint(db: Connection) -> str:
    return state.get(db, "bulletins/hash", "")
