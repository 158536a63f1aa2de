"""The tables of tasks and versions, which aggregators and uplinks share."""

import sqlalchemy as sa

from spanwise.node.store.schema import metadata

tasks = sa.Table(
    "tasks",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("definition", sa.Text, nullable=False),
    sa.Column("progress", sa.Text, nullable=False),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("publisher", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("hash", sa.Text, nullable=False),
    sa.Column("position", sa.BigInteger, nullable=False),  # in the order that this node met them
    sa.Column("stored", sa.Boolean, nullable=False),  # false once its weights are pruned
    sa.Column("record", sa.JSON, nullable=False),
    sa.Index("versions_stored", "task", "stored", "position"),
)

steps = sa.Table(
    "steps",
    metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("target", sa.Text, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("bytes", sa.BigInteger, nullable=False),
    sa.Column("position", sa.BigInteger, nullable=False),
)

revision = sa.Table(
    "revision",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("count", sa.BigInteger, nullable=False),
)
