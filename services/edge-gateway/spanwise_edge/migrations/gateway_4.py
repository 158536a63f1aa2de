"""Which hours of each stream have changed since they were sent to the cloud."""

import sqlalchemy as sa
from alembic import op

revision = "gateway_4"
down_revision = "gateway_3"


def upgrade() -> None:
    op.create_table(
        "changed_days",
        sa.Column("stream", sa.Integer(), nullable=False),
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("hours", sa.Integer(), nullable=False),
        sa.Column("taken", sa.Integer(), nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "day"),
    )
    op.create_index(
        "changed_days_waiting", "changed_days", ["day"], sqlite_where=sa.text("hours + taken > 0")
    )
