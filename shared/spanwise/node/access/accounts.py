"""Users and child nodes, with their tokens and owners. Only a token's hash is stored."""

import hashlib
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Literal, Self

import sqlalchemy as sa
from pydantic import model_validator

from spanwise.errors import Conflict, NotFound, Unauthenticated
from spanwise.node.store import state
from spanwise.node.store.database import Connection, insert_new, upsert
from spanwise.node.store.prepared import Prepared
from spanwise.node.store.schema import metadata
from spanwise.settings import Name, Settings, parse
from spanwise.signals.values import Sha256

accounts = sa.Table(
    "accounts",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("token_sha256", sa.Text, nullable=False, unique=True),
    sa.Column("revoked", sa.Boolean, nullable=False),
    sa.Column("seen", sa.Double, nullable=False),  # or created, until it first calls
    sa.Column("owner", sa.Text),
    sa.Column("invited_until", sa.Double),  # set while the token is a one-time code
)

ownerships = sa.Table(
    "ownerships",
    metadata,
    sa.Column("node", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
)

Role = Literal["admin", "engineer", "reader", "region", "gateway", "peer", "camera"]
USER_ROLES = ("admin", "engineer", "reader")
ACTING_ROLES = ("admin", "engineer")
"""Those that may act on incidents, structures and site settings."""
NODE_ROLES = ("region", "gateway")
_INVITATION_S = 86_400
_SUSPENDED = "accounts/suspended"

_REVOKED = Prepared(sa.select(accounts.c.revoked).where(accounts.c.name == sa.bindparam("account")))
_CHANGE = accounts.update().where(accounts.c.name == sa.bindparam("account"))
_MARK_SEEN = Prepared(_CHANGE)


class Credential(Settings):
    """An account as a config file states it. It is created once: a revocation outlasts the file."""

    name: Name
    role: Role
    token_sha256: Sha256
    owner: Name | None = None
    """Confines a reader or an engineer to that owner's sites."""

    @model_validator(mode="after")
    def _can_be_confined(self) -> Self:
        if self.owner and self.role not in ("reader", "engineer"):
            raise ValueError("only a reader or an engineer can be confined to an owner")
        return self


@dataclass(frozen=True)
class Account:
    """A user or a child node that may call this service."""

    name: str
    role: Role
    seen: float = 0.0
    revoked: bool = False
    owner: str | None = None
    invited_until: float | None = None


_ALL = sa.select(*(accounts.c[field.name] for field in fields(Account)))
_BY_TOKEN = Prepared(_ALL.where(accounts.c.token_sha256 == sa.bindparam("token_sha256")))


def new_token() -> str:
    return f"sw_{secrets.token_urlsafe(32)}"


def hash_token(token: str) -> str:
    """Return a token's hash. Tokens hold 256 random bits, so a fast unsalted one is enough."""
    return hashlib.sha256(token.encode()).hexdigest()


def authenticate(db: Connection, token: str, enrolling: bool = False) -> Account:
    return by_hash(db, hash_token(token), enrolling)


def by_hash(db: Connection, token_sha256: str, enrolling: bool = False) -> Account:
    row = _BY_TOKEN.first(db, {"token_sha256": token_sha256})
    if row is None or row.revoked:
        raise Unauthenticated("the token is unknown or revoked")
    if row.invited_until is not None and not (enrolling and time.time() < row.invited_until):
        raise Unauthenticated(
            "that is a one-time code, which serves only to join, and only for a day"
        )
    return Account(*row)


def ensure(db: Connection, credentials: Iterable[Credential], now: float) -> None:
    for credential in credentials:
        _insert(db, credential, now)


def create(db: Connection, name: str, role: Role, now: float, owner: str | None = None) -> str:
    """Create an account and return its token, which cannot be read again."""
    token = new_token()
    stated = {"name": name, "role": role, "token_sha256": hash_token(token), "owner": owner}
    if not _insert(db, parse(Credential, stated, "account"), now):
        raise Conflict(f"the name {name!r} is taken")
    return token


def invite(db: Connection, name: str, role: Role, now: float) -> str:
    """Return a one-time code for a new node, or to replace a lost or revoked token."""
    known = next((account for account in every(db) if account.name == name), None)
    if known and known.role != role:
        raise Conflict(f"the name {name!r} is taken by a {known.role}")
    code = new_token() if known else create(db, name, role, now)
    change = {"token_sha256": hash_token(code), "invited_until": now + _INVITATION_S}
    db.execute(_CHANGE, change | {"account": name, "revoked": False})
    _end_suspension(db, name)
    return code


def rotate(db: Connection, name: str, old_token: str, token_sha256: str) -> None:
    """Replace a token. Its holder makes the new one, so no lost reply can lock it out."""
    if _BY_TOKEN.first(db, {"token_sha256": token_sha256}):
        raise Conflict("that token is in use: make a new one")
    change = {"account": name, "token_sha256": token_sha256, "invited_until": None}
    held = _CHANGE.where(accounts.c.token_sha256 == hash_token(old_token))
    if not db.execute(held, change).rowcount:  # two holders of one code came at once
        raise Unauthenticated("the token has just been replaced")


def revoke(db: Connection, name: str) -> None:
    if [a.name for a in every(db) if a.role == "admin" and not a.revoked] == [name]:
        raise Conflict("that would leave no admin: add another first")
    disable(db, name)


def disable(db: Connection, name: str) -> None:
    """Revoke an account, even if it is the last admin."""
    if not db.execute(_CHANGE, {"account": name, "revoked": True}).rowcount:
        raise NotFound(f"there is no node or user {name!r}")
    _end_suspension(db, name)


def suspended(db: Connection) -> list[str]:
    """Return the accounts that a restore left revoked, since they may have been revoked before."""
    return state.get(db, _SUSPENDED, [])


def suspend(db: Connection, names: list[str]) -> None:
    """Revoke these accounts, and make them the ones that `resume` can bring back."""
    for name in names:
        db.execute(_CHANGE, {"account": name, "revoked": True})
    state.put(db, _SUSPENDED, sorted(set(names)))


def resume(db: Connection, name: str) -> None:
    if name not in suspended(db):
        raise Conflict(f"{name!r} was not suspended by a restore: invite a revoked node again")
    db.execute(_CHANGE, {"account": name, "revoked": False})
    _end_suspension(db, name)


def _end_suspension(db: Connection, name: str) -> None:
    if name in (names := suspended(db)):
        state.put(db, _SUSPENDED, [other for other in names if other != name])


def token_hash(db: Connection, name: str) -> str | None:
    return db.scalar(sa.select(accounts.c.token_sha256).filter_by(name=name))


def is_revoked(db: Connection, name: str) -> bool:
    return bool(_REVOKED.scalar(db, {"account": name}))


def mark_seen(db: Connection, name: str, now: float) -> None:
    _MARK_SEEN.run(db, {"account": name, "seen": now})


def every(db: Connection) -> list[Account]:
    return [Account(*row) for row in db.execute(_ALL.order_by(accounts.c.name))]


def _insert(db: Connection, credential: Credential, now: float) -> bool:
    return insert_new(db, accounts, credential.model_dump() | {"revoked": False, "seen": now})


def assign_owner(db: Connection, node: str, owner: str | None) -> None:
    if owner is None:
        db.execute(ownerships.delete().where(ownerships.c.node == node))
    else:
        upsert(db, ownerships, {"node": node, "owner": owner})


def owners_by_node(db: Connection) -> dict[str, str]:
    return {row.node: row.owner for row in db.execute(sa.select(ownerships))}


def visible_to(db: Connection, who: Account) -> Callable[[str], bool]:
    """Return a test of which origins `who` may see. A gateway with no owner has its region's."""
    if who.owner is None:
        return lambda origin: True
    owned = owners_by_node(db)
    return lambda origin: owned.get(origin, owned.get(origin.split("/")[0])) == who.owner
