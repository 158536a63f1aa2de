"""An event, which is one step of an incident, and the table in which events wait."""

import secrets
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from spanwise.node.store.schema import metadata

ALERTS = ("opened", "worsened", "recurred")
"""The events that call for a person."""
REMINDER, TEST = "unacknowledged", "test"

queue = sa.Table(
    "notifications",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("target", sa.Text, nullable=False, index=True),
    sa.Column("incident", sa.Text, nullable=False, index=True),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("remind_at", sa.Double),  # set on a reminder, which an acknowledgement deletes
    sa.Column("leased_at", sa.Double),  # set while a replica is sending it
    sa.Column("failed", sa.Boolean, nullable=False, default=False),
    sa.Column("error", sa.Text),
    sqlite_autoincrement=True,
)


class Event(BaseModel):
    """An event, as a webhook receives it."""

    id: str = Field(default_factory=lambda: secrets.token_hex(12))
    event: str
    at: float
    gateway: str
    by: str | None = None
    incident: dict[str, Any]
    owner: str | None = None
    link: str | None = None
    time_zone: str | None = None
    """The structure's, in which messages give their times."""

    @property
    def key(self) -> str:
        return incident_key(self.gateway, self.incident["id"])

    @property
    def structures(self) -> list[str]:
        """Its structure and, for a silent node, those that the node watches."""
        return [self.incident["structure"], *self.incident.get("structures", ())]

    @property
    def needs_someone(self) -> bool:
        """Whether it waits for an acknowledgement. A structure's does even once it has cleared."""
        incident = self.incident
        lasts = incident["active"] or incident["kind"] == "structure"
        return bool(incident["status"] == "open" and lasts)


def incident_key(gateway: str, incident_id: str) -> str:
    """Return an incident's name in the queue. No gateway can name another's."""
    return f"{gateway}#{incident_id}"
