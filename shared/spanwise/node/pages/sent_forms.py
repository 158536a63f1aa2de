"""Remembers the forms that were sent, so that one sent twice acts once, at any replica."""

import time

import sqlalchemy as sa

from spanwise.errors import Conflict
from spanwise.node.store.database import Database, insert_new
from spanwise.node.store.schema import metadata

sent_forms = sa.Table(
    "sent_forms",
    metadata,
    sa.Column("sha256", sa.Text, primary_key=True),
    sa.Column("sent", sa.Double, nullable=False, index=True),
    sa.Column("led_to", sa.Text),  # None while it is being acted on
)

_KEPT_S = 7 * 86_400
_POLLS, _POLL_S = 100, 0.1


class AlreadySent(Exception):
    """A form that was acted on before. `led_to` is the page that followed it."""

    def __init__(self, led_to: str) -> None:
        self.led_to = led_to


def claim(database: Database, sha256: str) -> None:
    """Take a form to act on, or raise AlreadySent once its first sending has been answered."""
    for _ in range(_POLLS):
        with database.write() as db:
            db.execute(sent_forms.delete().where(sent_forms.c.sent < time.time() - _KEPT_S))
            if insert_new(db, sent_forms, {"sha256": sha256, "sent": time.time()}):
                return
            led_to = db.scalar(sa.select(sent_forms.c.led_to).filter_by(sha256=sha256))
        if led_to:
            raise AlreadySent(led_to)
        time.sleep(_POLL_S)
    raise Conflict("this form was sent already: reload the page to see what came of it")


def settle(database: Database, sha256: str, led_to: str | None) -> None:
    """Note where a claimed form led. One that was refused, with None, may be sent again."""
    with database.write() as db:
        change = sent_forms.update().values(led_to=led_to) if led_to else sent_forms.delete()
        db.execute(change.filter_by(sha256=sha256))
