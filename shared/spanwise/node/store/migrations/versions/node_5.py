"""The forms that pages have acted on."""

import sqlalchemy as sa
from alembic import op

revision = "node_5"
down_revision = "node_4"


def upgrade() -> None:
    op.create_table(
        "sent_forms",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("sent", sa.Double(), nullable=False),
        sa.Column("led_to", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_index("ix_sent_forms_sent", "sent_forms", ["sent"])
