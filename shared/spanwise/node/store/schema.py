"""The tables that every node has, and their migration.

A table is declared in the module or package that uses it. `reports` is here because both the
federation and `retention` use it.
"""

from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa
from alembic import command, util
from alembic.config import Config

from spanwise.errors import BadInput

metadata = sa.MetaData()

MIGRATIONS = Path(__file__).parent / "migrations"
_POSTGRES_MIGRATION_LOCK = 0x5350414E

reports = sa.Table(
    "reports",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("origin", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("body", sa.JSON, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("received", sa.Double, nullable=False),
    sa.Column("unsent", sa.Boolean, nullable=False, index=True),
)

blobs = sa.Table(
    "blobs",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("stop", sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Column("file", sa.Text),  # the file that holds the bytes in place of `data`
    sa.Index("blobs_in_files", "file", "start", "stop"),
)

state = sa.Table(
    "state",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.JSON, nullable=False),
)


def alembic_config(db: sa.Connection, migrations: Sequence[Path] = ()) -> Config:
    config = Config(attributes={"connection": db})
    folders = "\n".join(str(folder) for folder in (MIGRATIONS / "versions", *migrations))
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", folders.replace("%", "%%"))
    return config


def migrate(db: sa.Connection, migrations: Sequence[Path] = ()) -> None:
    if db.dialect.name == "postgresql":  # replicas start together
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_MIGRATION_LOCK)))
    try:
        command.upgrade(alembic_config(db, migrations), "heads")
    except util.CommandError as error:
        raise BadInput(
            f"the database belongs to another kind of node or a newer Spanwise ({error})"
        ) from None
