"""A node's whole state as one SQLite file, whichever database it runs on."""

import json
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

import sqlalchemy as sa

from spanwise.errors import BadInput, Conflict
from spanwise.node.store import state
from spanwise.node.store.blobs import CHUNK_BYTES
from spanwise.node.store.database import Connection, Database, files_of
from spanwise.node.store.disk import sync
from spanwise.node.store.schema import blobs
from spanwise.node.store.scratch import scratch_folder

CarryOver = Callable[[Connection], AbstractContextManager[object]]
"""Reads what must outlast a restore on entering, and writes it back on leaving."""

_RESTORED = "backup/restored"
_ROLE = "backup/role"
_ROWS_AT_ONCE = 1000
_BINARY_ROWS_AT_ONCE = 8  # one may hold 4 MiB
_INSERT_CHUNK = "INSERT INTO blobs (name, start, stop, data) VALUES (?, ?, ?, ?)"


def back_up(database: Database, file: Path, role: str) -> None:
    """Write one consistent snapshot of a node that may be running."""
    if file.exists():
        raise Conflict(f"{file} exists: choose another name")
    if not file.parent.is_dir():
        raise BadInput(f"there is no folder {file.parent}")
    with database.write() as db:
        state.put(db, _ROLE, role)
    with scratch_folder(file.parent) as folder:
        draft = folder / "backup"
        if database.is_sqlite:
            _copy_sqlite(database, draft)
        else:
            with (
                closing(Database(draft)) as copy,
                database.read() as source,
                copy.write() as target,
            ):
                _copy(source, target)
        draft.chmod(0o600)
        sync(draft)
        draft.rename(file)
    sync(file.parent)


def restore(
    file: Path,
    database: Database,
    role: str,
    migrations: Sequence[Path],
    replace: bool,
    carry_over: CarryOver = lambda db: nullcontext(),
) -> None:
    """Restore a backup, wholly or not at all. One from an older Spanwise is migrated."""
    _check(file, role)
    with scratch_folder(scratch_parent(database)) as folder:
        copy = Path(shutil.copyfile(file, folder / "backup"))
        backup = Database(copy, migrations)
        with closing(backup), backup.read() as source, database.write() as target:
            tables = _tables(target)
            if not replace and any(target.execute(t.select().limit(1)).first() for t in tables):
                raise Conflict("this node has data: give --replace to overwrite it")
            with carry_over(target):
                for table in reversed(tables):
                    target.execute(table.delete())
                _copy(source, target)
            state.put(target, _RESTORED, time.time())


def scratch_parent(database: Database) -> Path:
    """Return where to keep a copy: beside the database, since /tmp may be a little of memory."""
    return database.path.parent if database.path else Path(tempfile.gettempdir())


def restored_at(db: Connection) -> float | None:
    return state.get(db, _RESTORED)


def _copy_sqlite(database: Database, draft: Path) -> None:
    with database.read() as source, closing(sqlite3.connect(draft)) as copy:
        mapped = []
        if files := files_of(source):
            # The snapshot starts under the write lock, so none of its files can go unmapped.
            with database.write():
                rows = source.execute(blobs.select().where(blobs.c.file.is_not(None))).all()
                mapped = [(r.name, r.start, files.view(r.file, r.stop - r.start)) for r in rows]
        source.connection.driver_connection.backup(copy)  # type: ignore[union-attr]
        with copy:
            copy.execute("DELETE FROM blobs WHERE file IS NOT NULL")
            for name, start, data in mapped:
                for at in range(0, len(data), CHUNK_BYTES):
                    chunk = data[at : at + CHUNK_BYTES]
                    copy.execute(_INSERT_CHUNK, (name, start + at, start + at + len(chunk), chunk))


def _check(file: Path, role: str) -> None:
    try:
        with closing(sqlite3.connect(f"{file.resolve().as_uri()}?immutable=1", uri=True)) as db:
            found = db.execute("SELECT value FROM state WHERE key = ?", [_ROLE]).fetchone()
            if found and (theirs := json.loads(found[0])) != role:
                raise BadInput(f"{file} is the backup of a {theirs}, not of a {role}")
            if db.execute("SELECT 1 FROM blobs WHERE file IS NOT NULL").fetchone():
                raise BadInput(f"{file} is a node's own database, without its large models")
            verdict = db.execute("PRAGMA integrity_check").fetchone()[0]
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise BadInput(f"{file} is not a sound backup: {verdict}")


def _tables(db: Connection) -> list[sa.Table]:
    found = sa.MetaData()
    found.reflect(db)
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def _copy(source: Connection, target: Connection) -> None:
    sources = {table.name: table for table in _tables(source)}
    for table in _tables(target):
        is_binary = any(isinstance(column.type, sa.LargeBinary) for column in table.columns)
        at_once = _BINARY_ROWS_AT_ONCE if is_binary else _ROWS_AT_ONCE
        query = sources[table.name].select().execution_options(yield_per=at_once)
        for rows in source.execute(query).mappings().partitions():
            target.execute(table.insert(), [dict(row) for row in rows])
        serial = table.autoincrement_column
        if target.dialect.name == "postgresql" and serial is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
            target.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
