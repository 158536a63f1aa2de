"""Transactions on SQLite or Postgres. What `write` commits survives a power cut."""

import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from spanwise.errors import BadInput, Unavailable
from spanwise.node.store.blob_files import BlobFiles
from spanwise.node.store.prepared import Prepared
from spanwise.node.store.schema import blobs, migrate

Connection = sa.Connection
Clock = Callable[[], float]
"""Unix seconds. Services pass `time.time`; tests and experiments pass a virtual clock."""
_UNUSABLE = (
    sa.exc.OperationalError,
    sa.exc.InternalError,  # as when Postgres has ended a transaction that sat idle
    sa.exc.TimeoutError,
    sqlite3.OperationalError,
)
# Postgres would otherwise let a frozen replica hold its locks for as long as it lives.
_POSTGRES_OPTIONS = (
    "-c idle_in_transaction_session_timeout=60s -c lock_timeout=90s -c tcp_user_timeout=60s"
)
_BUSY_S = 60
_IDLE_CONNECTIONS = 4
_PRAGMAS = (
    f"busy_timeout={_BUSY_S * 1000}",
    "journal_mode=WAL",
    "foreign_keys=ON",
    "secure_delete=FAST",
    "journal_size_limit=134217728",
)


class WriterLock:
    """The turn to write to a SQLite file, among all threads and processes.

    SQLite frees its own write lock before the checkpoint that follows a commit. Before 3.51.3,
    another connection that commits just then can corrupt the file (sqlite.org/wal.html, "The
    WAL-reset bug"). This lock is held until the checkpoint is over. It is an empty SQLite file,
    which locks alike on every system and is freed when its holder dies.
    """

    def __init__(self, database: Path) -> None:
        self._path = f"{database.resolve()}-lock"
        self._file: sqlite3.Connection | None = None
        # SQLite waits for a lock by sleeping, so the threads of one process queue here first.
        self._threads = threading.Lock()

    def __enter__(self) -> None:
        self._threads.acquire()
        try:
            if self._file is None:
                self._file = sqlite3.connect(
                    self._path, _BUSY_S, isolation_level=None, check_same_thread=False
                )
                self._file.execute("PRAGMA journal_mode=MEMORY")
            self._file.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            self._threads.release()
            raise Unavailable(f"the database cannot be used: {error}") from error

    def __exit__(self, *_: object) -> None:
        try:
            if self._file:
                self._file.rollback()
        finally:
            self._threads.release()

    def close(self) -> None:
        if self._threads.acquire(blocking=False):  # a thread that is left behind may be writing
            if self._file:
                self._file.close()
            self._file = None
            self._threads.release()


class Database:
    """A node's database, whose schema is brought up to date on opening.

    `location` is a SQLite file, a `postgresql://` or `sqlite:///` URL, or None for memory.
    `migrations` adds a service's own folders. `page_bytes` is the page size of a new SQLite file.
    """

    def __init__(
        self, location: Path | str | None, migrations: Sequence[Path] = (), page_bytes: int = 16384
    ) -> None:
        self.path = sqlite_path(location)
        self.blob_files = BlobFiles(self.path) if self.path else None
        self._engine = _connect(self.path or location, tuple(migrations), page_bytes)
        self._engine.update_execution_options(blob_files=self.blob_files)
        self.is_sqlite = self._engine.dialect.name == "sqlite"
        self._writer: AbstractContextManager[Any] = (
            WriterLock(self.path) if self.path else nullcontext()
        )
        # A database in memory is one connection, so there readers take turns too.
        self._turn: AbstractContextManager[Any] = nullcontext() if location else threading.RLock()
        self._idle: list[Connection] = []
        self._is_closed = False
        if location is not None:
            with self.write() as db:
                if not db.in_transaction():
                    db.begin()  # or Alembic would begin and commit a transaction of its own
                migrate(db, migrations)
                if self.blob_files:
                    self.blob_files.sweep(set(db.scalars(sa.select(blobs.c.file))))

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[Connection]:
        """Open a transaction that writes.

        Work that would simply be done again need not be `durable`. Its commit does not wait for the
        disk, and a power cut before the next durable one may undo it, whole. A crash cannot.
        """
        begin = (f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}", "BEGIN IMMEDIATE")
        with self._writer:
            committed: bool | None = False
            try:
                with self._transaction(begin, "READ COMMITTED") as db:
                    yield db
                    committed = None
                committed = True
            finally:
                if self.blob_files:
                    self.blob_files.settle(committed, durable)

    def read(self) -> AbstractContextManager[Connection]:
        """Open one consistent snapshot, which blocks no writer."""
        return self._transaction(("BEGIN",), "REPEATABLE READ")

    def checkpoint(self) -> None:
        """Copy what a SQLite file's log holds into the file, so that the log can be used again."""
        with self._writer, self._transaction(("PRAGMA wal_checkpoint",), ""):
            pass

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().close()
        self._engine.dispose()
        if isinstance(self._writer, WriterLock):
            self._writer.close()

    def _transaction(
        self, sqlite_begin: Sequence[str], postgres_level: str
    ) -> AbstractContextManager[Connection]:
        return self._kept(sqlite_begin) if self.path else self._pooled(sqlite_begin, postgres_level)

    @contextmanager
    def _kept(self, begin: Sequence[str]) -> Iterator[Connection]:
        """Use a SQLite file on the connection that was used last, whose cache is still valid. The
        pool would cost more than a short transaction."""
        with _Usable():
            try:
                db = self._idle.pop()
            except IndexError:
                db = self._engine.connect()
            driver = db.connection.dbapi_connection
            assert isinstance(driver, sqlite3.Connection)
            try:
                for statement in begin:
                    driver.execute(statement).fetchall()
                yield db
                db.commit()
                driver.commit()
            except BaseException:
                db.close()
                raise
            if len(self._idle) < _IDLE_CONNECTIONS and not self._is_closed:
                self._idle.append(db)
            else:
                db.close()

    @contextmanager
    def _pooled(self, sqlite_begin: Sequence[str], postgres_level: str) -> Iterator[Connection]:
        with _Usable(), self._turn, self._engine.connect() as db:
            if not self.is_sqlite:
                db.execution_options(isolation_level=postgres_level)
            with db.begin():
                for statement in sqlite_begin if self.is_sqlite else ():
                    db.connection.cursor().execute(statement).fetchall()
                yield db


class _Usable:
    """Turns an error that is the database's fault, and not the statement's, into `Unavailable`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
        is_damaged = type(cause) is sqlite3.DatabaseError
        if is_damaged or isinstance(error, _UNUSABLE):
            raise Unavailable(f"the database cannot be used: {cause}") from error


def files_of(db: Connection) -> BlobFiles | None:
    """Return the database's blob files, or None unless it is a SQLite file."""
    return db.get_execution_options()["blob_files"]


def upsert(db: Connection, table: sa.Table, row: Mapping[str, Any]) -> None:
    """Insert `row`, or overwrite these columns of the row that has its primary key."""
    _upsert_statement(db.dialect.name, table, tuple(row)).run(db, row)


def upsert_newer(
    db: Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]], counter: str
) -> None:
    """Insert `rows` in order. Each overwrites only a row in which the column `counter` is lower."""
    if rows:
        _upsert_statement(db.dialect.name, table, tuple(rows[0]), counter).run_each(db, rows)


def insert_new(db: Connection, table: sa.Table, row: Mapping[str, Any]) -> bool:
    """Insert `row` unless it repeats a unique key, and say whether it was new."""
    return _upsert_statement(db.dialect.name, table, ()).first(db, row) is not None


@cache
def _upsert_statement(
    dialect: str, table: sa.Table, columns: tuple[str, ...], counter: str = ""
) -> Prepared:
    insert: Any = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    if not columns:
        return Prepared(insert.on_conflict_do_nothing().returning(sa.literal_column("1")))
    changes = {name: insert.excluded[name] for name in columns}
    is_newer = insert.excluded[counter] > table.c[counter] if counter else None
    keys = table.primary_key.columns
    return Prepared(insert.on_conflict_do_update(index_elements=keys, set_=changes, where=is_newer))


def sqlite_path(location: Path | str | None) -> Path | None:
    if not isinstance(location, str):
        return location
    if location.startswith(("postgresql://", "postgres://")):
        return None
    if not location.startswith("sqlite:///"):
        raise BadInput("a database URL starts with postgresql:// or sqlite:///")
    return Path(location.removeprefix("sqlite:///"))


def _connect(
    location: Path | str | None, migrations: tuple[Path, ...], page_bytes: int
) -> sa.Engine:
    if location is None:
        memory = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        _empty_database(migrations).backup(memory)
        return sa.create_engine("sqlite://", creator=lambda: memory, poolclass=sa.StaticPool)
    if isinstance(location, str):
        try:
            url = sa.make_url(location).set(drivername="postgresql+psycopg")
        except (ValueError, sa.exc.ArgumentError):  # which may quote the password
            raise BadInput(
                "a database URL reads postgresql://USER:PASSWORD@HOST:PORT/NAME"
            ) from None
        options = " ".join((_POSTGRES_OPTIONS, *url.normalized_query.get("options", ())))
        url = url.update_query_dict({"options": options})
        return sa.create_engine(url, pool_size=10, max_overflow=30, pool_pre_ping=True)
    path = location
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    log_pages = _log_pages(path, page_bytes)

    def open_file() -> sqlite3.Connection:
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        for pragma in (f"page_size={page_bytes}", f"wal_autocheckpoint={log_pages}", *_PRAGMAS):
            with closing(connection.execute(f"PRAGMA {pragma}")):
                pass
        return connection

    return sa.create_engine(
        "sqlite://", creator=open_file, poolclass=sa.QueuePool, max_overflow=-1, pool_use_lifo=True
    )


def _log_pages(path: Path, page_bytes: int) -> int:
    """Return how long a SQLite file's log grows before it is copied into the file.

    Each copy waits for the disk twice, so small pages get more than SQLite's usual 1,000: 4 MiB of
    them, unless that is over a hundredth of the disk.
    """
    return max(1000, min(4 << 20, shutil.disk_usage(path.parent).total // 100) // page_bytes)


@cache
def _empty_database(migrations: tuple[Path, ...]) -> sqlite3.Connection:
    """Return a migrated database to copy, since an experiment opens one for every node."""
    memory = sqlite3.connect(":memory:", check_same_thread=False)
    engine = sa.create_engine("sqlite://", creator=lambda: memory, poolclass=sa.StaticPool)
    with engine.begin() as db:
        migrate(db, migrations)
    return memory
