"""A gateway's notifications: those of every node, and a topic on its own broker."""

from collections.abc import Sequence

import sqlalchemy as sa
from pydantic import Field

from spanwise.errors import BadInput
from spanwise.monitoring.settings import Grades
from spanwise.mqtt import Broker, Publisher
from spanwise.node.store.database import Database
from spanwise.node.web.address import Listen
from spanwise.notifications.events import Event, queue
from spanwise.notifications.senders import Send
from spanwise.notifications.service import Notifications
from spanwise.notifications.settings import NotificationSettings
from spanwise_edge.archive import Archive
from spanwise_edge.schema import metadata

_TIMEOUT_S = 10

deliveries = sa.Table(  # where 0.1.0 queued its events
    "deliveries",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("target", sa.Text, nullable=False, index=True),
    sa.Column("event_id", sa.Text, nullable=False),
    sa.Column("structure", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sqlite_autoincrement=True,
)


class IncidentSettings(NotificationSettings):
    topic: str = Field("spanwise-incidents", pattern=r"^[^+#\x00]*$", max_length=200)
    """Events go to `topic/STRUCTURE` on the gateway's broker. Empty sends none."""


def gateway_notifications(
    name: str,
    settings: IncidentSettings,
    archive: Archive,
    broker: Broker | None,
    grades: Grades,
    listen: Listen | None,
) -> Notifications:
    for each in (*settings.webhooks, *settings.notify, *settings.maintenance):
        if each.owners:
            raise BadInput("[incidents]: only the cloud knows `owners`; use `structures` here")
        if unknown := set(each.levels or ()) - set(grades.levels):
            known = ", ".join(grades.levels)
            raise BadInput(f"[incidents]: the level {min(unknown)!r} is not one of {known}")
    _adopt_deliveries(archive.database)
    local = {"mqtt": _to_broker(broker, settings.topic)} if broker and settings.topic else {}
    return Notifications(name, settings, archive.database, archive.clock, grades, listen, local)


def _to_broker(broker: Broker, topic: str) -> Send:
    def send(events: Sequence[Event]) -> None:
        with Publisher(broker, timeout_s=_TIMEOUT_S) as publisher:
            for event in events:
                body = event.model_dump_json().encode()
                publisher.publish(f"{topic}/{event.incident['structure']}", body)

    return send


def _adopt_deliveries(database: Database) -> None:
    """Move the events that 0.1.0 left waiting into the queue."""
    with database.write() as db:
        for row in db.execute(deliveries.select().order_by("number")).all():
            key = Event.model_validate_json(row.body).key
            db.execute(queue.insert(), {"target": row.target, "incident": key, "body": row.body})
            db.execute(deliveries.delete().filter_by(number=row.number))
