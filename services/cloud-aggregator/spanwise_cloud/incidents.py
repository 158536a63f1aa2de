"""The fleet's incidents and structures, as gateways last reported them, and their routes.

Bodies are served as they were stored, so that a newer gateway's fields pass an older cloud. The
pages and the metrics parse them, in `reported`.
"""

import json
import time
from collections.abc import Callable
from dataclasses import fields
from itertools import islice
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Query

from spanwise.durations import DAY_S
from spanwise.errors import NotFound
from spanwise.federation import bulletins, reports
from spanwise.federation.contact import Contact, Contacts
from spanwise.federation.report_types import ClimateReport, StructureReport
from spanwise.monitoring.findings import IncidentQuery
from spanwise.node.access import accounts, audit
from spanwise.node.access.accounts import Account
from spanwise.node.pages.formatting import ago, duration
from spanwise.node.retention import is_over
from spanwise.node.store.database import Clock, Connection, Database
from spanwise.node.store.schema import reports as stored
from spanwise.node.web.auth import Reader, Viewer
from spanwise_cloud import site_settings

STALE_S = 2 * DAY_S
"""A gateway repeats each report daily, so an older one is not the present, even with heartbeats."""
_OVER = {"status": "closed", "active": False}


def incidents(
    db: Connection,
    key: str | None = None,
    sees: Callable[[str], bool] = lambda origin: True,
    limit: int | None = None,
    region: str | None = None,
    **where: Any,
) -> list[dict[str, Any]]:
    """Return the incidents of the gateways that `sees` allows, the most recently changed first."""
    query = sa.select(*(stored.c[field.name] for field in fields(reports.Report)))
    query = query.filter_by(kind=reports.URGENT).order_by(stored.c.received.desc())
    if key is not None:
        query = query.filter_by(key=key)
    if region is not None:
        query = query.where(reports.in_region(stored.c.origin, region))
    if (gateway := where.get("gateway")) is not None:
        query = query.filter_by(origin=gateway)
    # The database passes by those that are long over, or another structure's. It looks at the text
    # because Postgres's JSON operators would fail the whole query on one body with a NUL in it.
    text = sa.cast(stored.c.body, sa.Text)
    if where.get("current"):
        query = query.where(~text.contains(json.dumps(_OVER)[1:-1]))
    if (structure := where.get("structure")) is not None:
        query = query.where(text.contains(json.dumps(structure), autoescape=True))
    wanted = {name: value for name, value in where.items() if value is not None}
    with db.execute(query) as result:  # bodies are parsed only until there are enough
        found = (reports.Report(*row) for row in result if sees(row.origin))
        rows = (_shown(r) | {"id": r.key, "current": not is_over(r.body)} for r in found)
        fitting = (row for row in rows if all(row.get(k) == v for k, v in wanted.items()))
        return list(islice(fitting, limit))


def structures(
    db: Connection, now: float, name: str | None = None, region: str | None = None
) -> list[dict[str, Any]]:
    """Return the structures. One that is not heard from is never healthy, but keeps a bad grade."""
    found, rows = reports.latest(db, StructureReport.KIND, name, region), []
    contacts = Contacts(db, now, {report.origin for report in found})
    places = site_settings.places(db, name, region)
    for report in found:
        if report.body.get("retired"):
            continue
        contact = contacts.of(report.origin, report.received)
        assert contact
        is_old = now - report.received > max(STALE_S, contact.lapse_s)
        stale = is_old or not contact.in_contact
        row = _shown(report) | {"structure": report.key, "stale": stale}
        if place := places.get((report.origin, report.key)):
            row |= place.to_json()
        age_s = now - report.received if contact.in_contact else contact.silent_s
        rows.append(_lapsed(row, contact, age_s) if stale else row)
    return rows


def _lapsed(row: dict[str, Any], contact: Contact, age_s: float) -> dict[str, Any]:
    """Return a structure whose report is no longer the present, with what was last known of it."""
    known = {"state": row.get("state"), "grade": row.get("grade"), "age_s": age_s}
    why = "was revoked" if contact.revoked else f"has not reported for {duration(age_s)}"
    if contact.expected_s >= max(age_s, DAY_S):
        why += f", and may be offline for {duration(contact.expected_s)}"
    text = f"its gateway {why}; last known: {known['grade'] or known['state']}, {ago(age_s)}"
    told = given if isinstance(given := row.get("reasons"), list) else []
    reasons = [{"text": text, "level": None, "incident": None}, *told]
    row = row | {"reasons": reasons, "last_known": known}
    if row.get("state") != "changed":
        row["state"] = "no data"
    if row.get("rank") == 0:
        row["grade"] = row["rank"] = None
    return row


def retire_if_gone(db: Connection, who: Account, name: str, act: dict[str, Any]) -> bool:
    """Retire a structure for its gateways that are gone, and return whether there were any.

    Whatever one of them reports later replaces this.
    """
    rows = _for(db, who, structures(db, act["at"], name))
    gone = [row["gateway"] for row in rows if row["stale"] and row["last_known"]["age_s"] > STALE_S]
    for gateway in gone:
        _amend(db, StructureReport.KIND, gateway, name, {"retired": act})
    for report in reports.latest(db, reports.URGENT):
        body = report.body
        if report.origin in gone and body.get("structure") == name and not is_over(body):
            _amend(db, report.kind, report.origin, report.key, body | _OVER)
    if gone:
        audit.record(db, who.name, "retire", name, reason=act["reason"])
    return bool(gone)


def close_copy(db: Connection, gateway: str, incident: str, verdict: str) -> None:
    """Close the cloud's copy of an incident that its gateway lost, as in a restore."""
    if (body := reports.body_of(db, reports.URGENT, gateway, incident)) is not None:
        _amend(db, reports.URGENT, gateway, incident, body | _OVER | {"verdict": verdict})


def _amend(db: Connection, kind: str, origin: str, key: str, body: dict[str, Any]) -> None:
    change = sa.update(stored).filter_by(kind=kind, origin=origin, key=key)
    db.execute(change.values(body=body, unsent=True))


def _shown(report: reports.Report) -> dict[str, Any]:
    return report.body | {"gateway": report.origin, "received": report.received}


def _for(db: Connection, who: Account, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    visible = accounts.visible_to(db, who)
    return [row for row in rows if visible(row["gateway"])]


def router(database: Database, clock: Clock = time.time) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["fleet"])

    @routes.get("/incidents")
    def list_incidents(who: Viewer, asked: Annotated[IncidentQuery, Query()]) -> dict[str, Any]:
        """List incidents' summaries."""
        with database.read() as db:
            rows = incidents(
                db, None, accounts.visible_to(db, who), asked.offset + asked.limit, **asked.where
            )
        return {"incidents": rows[asked.offset :]}

    @routes.get("/incidents/{incident}")
    def get_incident(who: Viewer, incident: str) -> dict[str, Any]:
        with database.read() as db:
            sees = accounts.visible_to(db, who)
            rows = incidents(db, incident, sees) if incident.isprintable() else []
        if not rows:
            raise NotFound(f"no gateway has reported an incident {incident[:40]!r}")
        return rows[0]

    @routes.get("/structures")
    def list_structures(
        who: Viewer, region: Annotated[str | None, Query(max_length=200)] = None
    ) -> dict[str, Any]:
        """List the structures: all, or those of one region's gateways."""
        with database.read() as db:
            return {"structures": _for(db, who, structures(db, clock(), region=region))}

    @routes.get("/structures/{structure}")
    def get_structure(who: Viewer, structure: str) -> dict[str, Any]:
        """Return a structure, as the gateway that grades it worst has reported it."""
        with database.read() as db:
            rows = structures(db, clock(), structure) if structure.isprintable() else []
            rows = _for(db, who, rows)
        if not rows:
            raise NotFound(f"no gateway has reported a structure {structure[:200]!r}")
        return max(rows, key=lambda row: row["rank"] if isinstance(row.get("rank"), int) else 0.5)

    @routes.get("/climate")
    def get_climate(who: Reader) -> dict[str, Any]:
        """Return the fleet's temperature behaviour, as shares of a frequency."""
        with database.read() as db:
            return bulletins.get(db, ClimateReport.KIND) or {"terms": {}}

    return routes
