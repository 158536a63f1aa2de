import sqlalchemy as sa

from spanwise.store.schema import metadata

outboxes = sa.Table(
    "outboxes",
    metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
)
