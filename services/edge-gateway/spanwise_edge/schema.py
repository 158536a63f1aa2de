"""A gateway's database: the tables of every node, and its own.

Each table is declared in the module or package that uses it.
"""

from pathlib import Path

import sqlalchemy as sa

from spanwise.node.store.database import Database

metadata = sa.MetaData()

MIGRATIONS = Path(__file__).parent / "migrations"
PAGE_BYTES = 1024
"""A commit writes each page that it touches, whole, so small pages spare the flash."""


def open_database(path: Path | None) -> Database:
    """None opens one in memory."""
    return Database(path, [MIGRATIONS], PAGE_BYTES)
