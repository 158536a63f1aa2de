"""The one `system` incident that the cloud opens for a silent gateway or region, and its routes.

It is stored as if the node had reported it, so the node's owner sees it among the others.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Body, Response

from spanwise.errors import Conflict, NotFound
from spanwise.federation import reports
from spanwise.federation.contact import Contact, Contacts
from spanwise.federation.report_types import StructureReport
from spanwise.node.access import accounts
from spanwise.node.access.accounts import Account
from spanwise.node.pages import logins
from spanwise.node.pages.formatting import when
from spanwise.node.pages.logins import Fields
from spanwise.node.pages.page_set import PageSet, go_to
from spanwise.node.store import schema
from spanwise.node.store.database import Clock, Connection, Database, insert_new
from spanwise.node.web.auth import Orderer

PREFIX = "silent-"
"""The start of each such incident's id."""
_CHECK_S = 5.0
_LONGEST_GRACE_S = 900.0
"""After an outage of its parent, a node has its expected silence to call again, but no more."""

_stored = schema.reports
_OWN = _stored.select().where(_stored.c.kind == reports.URGENT, _stored.c.key.startswith(PREFIX))
_ACTIVE = _OWN.where(sa.cast(_stored.c.body, sa.Text).contains(json.dumps({"active": True})[1:-1]))
Note = Annotated[str, Body(embed=True, max_length=4000)]
Step = Literal["acknowledge", "close"]


class SilentNodes:
    """Opens an incident for each overdue node, and closes it when the node is heard again."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._checked = clock()
        self._listening_since = {"": self._checked}
        """When the cloud, or a region, was last unable to hear its children."""

    def step(self) -> float:
        now = self._clock()
        if now - self._checked > _LONGEST_GRACE_S / 10:  # the cloud or its database was away
            self._listening_since[""] = now
        with self._database.read() as db:
            contacts = Contacts(db, now)
            raised = db.execute(_ACTIVE).all()
            known = {row.origin for row in raised}
            new = [
                _incident(db, contacts, node, now)
                for node in self._overdue(contacts, now)
                if node not in known
            ]
            new = [row for row in new if not db.execute(_OWN.filter_by(key=row["key"])).first()]
        self._checked = now
        ended = [row for row in raised if not ((its := contacts.of(row.origin)) and its.overdue)]
        if new or ended:
            with self._database.write() as db:
                for each in new:
                    insert_new(db, _stored, each)
                for row in ended:
                    _change(db, row, now, {"status": "closed", "active": False}, "cleared")
        return _CHECK_S

    def _overdue(self, contacts: Contacts, now: float) -> Iterator[str]:
        """Yield the overdue nodes whose parents were there to hear them."""
        for node in contacts.heartbeats:
            own, region = contacts.of(node), node.rpartition("/")[0]
            relay = (contacts.of(region) if region else None) or Contact(0)
            if not relay.in_contact:
                self._listening_since[region] = now
            since = max(self._listening_since[""], self._listening_since.get(region, 0))
            if (
                own
                and own.overdue
                and own.silent_s - relay.silent_s > own.expected_s
                and now - since > min(own.expected_s, _LONGEST_GRACE_S)
            ):
                yield node


def _incident(db: Connection, contacts: Contacts, node: str, now: float) -> dict[str, Any]:
    """Return the row of a node's incident. Every replica gives one silence the same id."""
    heard = contacts.heartbeats[node].received
    key = PREFIX + hashlib.sha256(f"{node} {heard}".encode()).hexdigest()[:10]
    theirs = (_stored.c.origin == node) | _stored.c.origin.startswith(f"{node}/", autoescape=True)
    query = _stored.select().where(_stored.c.kind == StructureReport.KIND, theirs).order_by("key")
    watched = [row.key for row in db.execute(query) if not row.body.get("retired")]
    named = ", ".join(watched[:5]) + (f" and {len(watched) - 5} more" if watched[5:] else "")
    body = {
        "id": key,
        "structure": node[-200:],
        "structures": watched,
        "cause": "node-silent",
        "kind": "system",
        "source": "system",
        "level": "warning",
        "status": "open",
        "active": True,
        "since": heard,
        "opened": now,
        "latest": now,
        "summary": f"{node} has not been heard since {when(heard)}"
        + (f", so nothing is known of {named}" if watched else ""),
        "channels": [],
        "evidence": [],
        "history": [{"at": now, "event": "opened", "by": None, "note": ""}],
    }
    row = {"kind": reports.URGENT, "origin": node, "key": key, "body": body}
    return row | {"revision": 1, "received": now, "unsent": True}


def _change(
    db: Connection,
    row: sa.Row[Any],
    now: float,
    fields: dict[str, Any],
    event: str,
    by: str | None = None,
    note: str = "",
) -> dict[str, Any]:
    step = {"at": now, "event": event, "by": by, "note": note}
    earlier = given[-99:] if isinstance(given := row.body.get("history"), list) else []
    body: dict[str, Any] = row.body | fields | {"history": [*earlier, step]}
    same = _stored.update().filter_by(kind=row.kind, origin=row.origin, key=row.key)
    db.execute(same.values(body=body, received=now, unsent=True))
    return body


def act(
    db: Connection, who: Account, key: str, step: Step, note: str, now: float
) -> dict[str, Any]:
    """Acknowledge an incident, or close that of a node which will not come back."""
    status = "closed" if step == "close" else "acknowledged"
    sees = accounts.visible_to(db, who)
    rows = db.execute(_OWN.filter_by(key=key).with_for_update()).all() if key.isprintable() else []
    for row in rows:
        if sees(row.origin):
            if row.body.get("status") == "closed":
                raise Conflict(f"incident {key} is closed already")
            fields = {"status": status, "active": status != "closed"}
            return _change(db, row, now, fields, status, who.name, note) | {"gateway": row.origin}
    raise NotFound(f"there is no incident {key[:40]!r}")


def router(database: Database, clock: Clock) -> APIRouter:
    """Return routes that must come before those of the incidents that gateways report."""
    routes = APIRouter(prefix="/v1/incidents", tags=["fleet"])

    @routes.post(f"/{PREFIX}{{key}}/{{step}}")
    def act_on_silence(who: Orderer, key: str, step: Step, note: Note = "") -> dict[str, Any]:
        """Acknowledge a node's silence, or close it to stop waiting for the node."""
        with database.write() as db:
            return act(db, who, PREFIX + key, step, note, clock())

    return routes


def add_pages(site: PageSet, database: Database, clock: Clock) -> None:
    @site.routes.post(f"/incidents/{PREFIX}{{key}}/{{step}}")
    def act_on_silence(who: logins.Orderer, fields: Fields, key: str, step: Step) -> Response:
        with database.write() as db:
            act(db, who, PREFIX + key, step, fields.get("note", ""), clock())
        return go_to("/incidents/{}", PREFIX + key)
