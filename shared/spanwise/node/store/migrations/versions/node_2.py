"""The queue of incidents' events and messages."""

import sqlalchemy as sa
from alembic import op

revision = "node_2"
down_revision = "node_1"


def upgrade() -> None:
    op.create_table(
        "notifications",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("incident", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("remind_at", sa.Double(), nullable=True),
        sa.Column("leased_at", sa.Double(), nullable=True),
        sa.Column("failed", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("number"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_notifications_target", "notifications", ["target"])
    op.create_index("ix_notifications_incident", "notifications", ["incident"])
