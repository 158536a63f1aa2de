"""Gauges' expected bands, each structure's daily grades in one row, and each incident's day."""

from itertools import groupby

import sqlalchemy as sa
from alembic import op

revision = "node_6"
down_revision = "node_5"

_TONES = ("alarm", "warning", "watch", "unknown", "good", "retired")


def upgrade() -> None:
    op.create_table(
        "trend_bands",
        sa.Column("channel", sa.Integer(), nullable=False),
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("si_unit", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("channel", "day"),
    )
    grades = op.create_table(
        "daily_grades",
        sa.Column("gateway", sa.Text(), nullable=False),
        sa.Column("structure", sa.Text(), nullable=False),
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("last", sa.Integer(), nullable=False),
        sa.Column("worst", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("gateway", "structure"),
    )
    op.create_table(
        "incident_days",
        sa.Column("gateway", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("day", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("gateway", "key"),
    )
    op.create_index("incidents_by_day", "incident_days", ["kind", "day", "gateway"])
    old = "SELECT gateway, structure, day, worst, last FROM structure_tones ORDER BY 1, 2, 3"
    rows = []
    for key, changes in groupby(op.get_bind().execute(sa.text(old)), lambda row: row[:2]):
        worst, day, last = b"", 0, 0
        for each in changes:
            between = bytes([last]) * (each.day - day - 1) if worst else b""
            worst += between + bytes([_TONES.index(each.worst)])
            day, last = each.day, _TONES.index(each.last)
        named = {"gateway": key[0], "structure": key[1]}
        rows.append(named | {"day": day, "last": last, "worst": worst})
    op.bulk_insert(grades, rows)
    op.drop_table("structure_tones")
