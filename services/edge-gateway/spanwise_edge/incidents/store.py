"""Incidents in the database."""

from typing import Any

import sqlalchemy as sa

from spanwise.errors import NotFound
from spanwise.node.store.database import Connection
from spanwise_edge.incidents.incident import Incident
from spanwise_edge.schema import metadata

incidents = sa.Table(
    "incidents",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("structure", sa.Text, nullable=False),
    sa.Column("cause", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("current", sa.Boolean, nullable=False, index=True),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("incidents_by_cause", "structure", "cause"),
)

_NEWEST = sa.select(incidents.c.body).order_by(incidents.c.number.desc())


def listed(db: Connection, limit: int | None, offset: int = 0, **where: Any) -> list[Incident]:
    query = _NEWEST.filter_by(**{key: value for key, value in where.items() if value is not None})
    return list(map(Incident.model_validate_json, db.scalars(query.limit(limit).offset(offset))))


def latest(db: Connection, structure: str, cause: str) -> Incident | None:
    return next(iter(listed(db, 1, structure=structure, cause=cause)), None)


def get(db: Connection, incident_id: str) -> Incident:
    for incident in listed(db, 1, id=incident_id):
        return incident
    raise NotFound(f"there is no incident {incident_id[:40]!r}")


def store(db: Connection, incident: Incident) -> None:
    row = incident.model_dump(include={"id", "structure", "cause", "kind", "status"})
    row["current"] = incident.active or incident.status != "closed"
    row["body"] = incident.model_dump_json()
    if not db.execute(incidents.update().filter_by(id=incident.id).values(row)).rowcount:
        db.execute(incidents.insert(), row)
