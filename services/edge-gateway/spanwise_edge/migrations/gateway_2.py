"""The archive's tiers: compressed rows, summaries, pinned ranges, and the units that were sent.

No stored row is rewritten. The running gateway summarises old blocks, a batch at a time.
"""

import sqlalchemy as sa
from alembic import op

revision = "gateway_2"
down_revision = "gateway_1"


def upgrade() -> None:
    op.add_column("streams", sa.Column("sent_units", sa.Text()))
    op.add_column("streams", sa.Column("steps_s", sa.Text()))
    op.add_column("streams", sa.Column("removed", sa.Boolean()))
    for table in ("blocks", "readings", "frames"):
        op.add_column(table, sa.Column("packed", sa.Boolean()))
    op.drop_index("readings_by_time", "readings")
    op.create_table(
        "summaries",
        sa.Column("stream", sa.Integer(), nullable=False),
        sa.Column("channel", sa.Integer(), nullable=False),
        sa.Column("hour", sa.Integer(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "channel", "hour"),
    )
    op.create_table(
        "pinned_ranges",
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("start", sa.Float(), nullable=False),
        sa.Column("end", sa.Float(), nullable=False),
        sa.Column("structure", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("holder", "start"),
    )
