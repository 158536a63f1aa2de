"""The lock that a running node holds on its data. The system releases it if the node is killed."""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import sqlalchemy as sa

from spanwise.errors import Conflict, Unavailable
from spanwise.node.loops import Loop
from spanwise.node.store.database import Connection, sqlite_path

_ADVISORY_KEY = 0x5350414E_44415441
_CHECK_S = 1.0
_LONG_WAIT = sa.text(
    "SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted"
    " AND datname = current_database() AND waitstart < now() - make_interval(secs => :seconds)"
)
BLOCKED_S = 10.0


def holding(location: Path | str, shared: bool = False) -> AbstractContextManager[None]:
    """Hold a node's data, or raise `Conflict`. A cloud's replicas hold theirs `shared`."""
    path = sqlite_path(location)
    return _file_lock(path, shared) if path else _advisory_lock(str(location), shared)


def is_blocked(db: Connection) -> bool:
    """Return whether some transaction on Postgres has waited over `BLOCKED_S` for a lock."""
    is_postgres = db.dialect.name == "postgresql"
    return is_postgres and db.execute(_LONG_WAIT, {"seconds": BLOCKED_S}).first() is not None


@contextmanager
def _file_lock(database: Path, shared: bool) -> Iterator[None]:
    database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with database.with_name(f"{database.name}-in-use").open("a") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _in_use(f"the data in {database.parent}") from None
        yield


@contextmanager
def _advisory_lock(url: str, shared: bool) -> Iterator[None]:
    import psycopg  # it is slow to import, and a gateway never needs it

    take = f"SELECT pg_try_advisory_lock{'_shared' * shared}({_ADVISORY_KEY})"

    def connect() -> psycopg.Connection:
        try:
            session = psycopg.connect(url, autocommit=True, connect_timeout=10)
        except psycopg.OperationalError as error:
            raise Unavailable(f"the database cannot be used: {error}") from None
        except psycopg.Error:  # which may quote the password
            raise Unavailable("the database cannot be used: check its URL") from None
        # Postgres then notices within a minute that a holder's machine has gone.
        session.execute("SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 3")
        if session.execute(take).fetchone() != (True,):
            session.close()
            raise _in_use("this database")
        return session

    session = connect()

    def keep() -> float:
        """Take the lock again after Postgres has restarted."""
        nonlocal session
        try:
            session.execute("SELECT 1")
        except psycopg.Error:
            session = connect()
        return _CHECK_S

    try:
        with Loop("data lock", keep):
            yield
    finally:
        session.close()


def _in_use(what: str) -> Conflict:
    return Conflict(f"a running node, or a restore, is using {what}: stop the node first")
