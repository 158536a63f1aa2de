"""Adding, listing and revoking the accounts of one service."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request

from spanwise.node.access import accounts, audit
from spanwise.node.store.database import Connection, Database
from spanwise.node.web.auth import Admin, Bearer, Reader, token_of
from spanwise.settings import Name, Settings, Text
from spanwise.signals.values import Sha256

Revoke = Callable[[Connection, str], None]
"""What else a service undoes in the transaction that revokes an account."""


class NewAccount(Settings):
    """The body of a request to add an account."""

    name: Name
    role: accounts.Role
    owner: Name | None = None


class Invitation(Settings):
    """The body of a request to invite a node."""

    name: Name
    role: Literal["gateway", "region"] = "gateway"


class NewToken(Settings):
    """The body of a request to replace one's own token."""

    token_sha256: Sha256


class Ownership(Settings):
    """The body of a request to set a node's owner."""

    node: Text
    """As `status` names it: `region-1/gateway-2`, or a whole region."""
    owner: Name | None


def router(database: Database, forget: Revoke) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["accounts"])

    @contextmanager
    def ending_token(request: Request, name: str) -> Iterator[Connection]:
        """Open the transaction in which an account's token, if it has one, stops working."""
        with database.write() as db:
            ended = accounts.token_hash(db, name)
            yield db
        if ended and (revocations := request.app.state.revocations):
            revocations.add([ended])

    @routes.get("/accounts")
    def list_accounts(who: Reader) -> dict[str, Any]:
        with database.read() as db:
            listed = [asdict(account) for account in accounts.every(db)]
            owners, suspended = accounts.owners_by_node(db), accounts.suspended(db)
            return {"accounts": listed, "owners": owners, "suspended": suspended}

    @routes.post("/accounts", status_code=201)
    def add_account(account: NewAccount, who: Admin) -> dict[str, str]:
        """Add an account. Its token is shown this once."""
        with database.write() as db:
            token = accounts.create(db, account.name, account.role, time.time(), account.owner)
            audit.record(db, who.name, "add", account.name, role=account.role, owner=account.owner)
        return {"name": account.name, "role": account.role, "token": token}

    @routes.delete("/accounts/{name}")
    def revoke_account(name: Name, request: Request, who: Admin) -> dict[str, str]:
        with ending_token(request, name) as db:
            forget(db, name)
            accounts.revoke(db, name)
            audit.record(db, who.name, "revoke", name)
        return {"revoked": name}

    @routes.post("/accounts/{name}/resume")
    def resume_account(name: Name, who: Admin) -> dict[str, str]:
        """Let a token work again that a restore suspended."""
        with database.write() as db:
            accounts.resume(db, name)
            audit.record(db, who.name, "resume", name)
        return {"resumed": name}

    @routes.post("/invitations", status_code=201)
    def invite(invitation: Invitation, request: Request, who: Admin) -> dict[str, str]:
        """Return a token that serves once, within a day, for `PUT /v1/token`."""
        with ending_token(request, invitation.name) as db:
            code = accounts.invite(db, invitation.name, invitation.role, time.time())
            audit.record(db, who.name, "invite", invitation.name, role=invitation.role)
        return invitation.model_dump() | {"token": code}

    @routes.put("/token")
    def rotate_token(new: NewToken, request: Request, who: Bearer) -> dict[str, str]:
        """Replace the caller's own token by the one that has this hash."""
        with ending_token(request, who.name) as db:
            accounts.rotate(db, who.name, token_of(request.headers), new.token_sha256)
            audit.record(db, who.name, "join" if who.invited_until else "rotate", who.name)
        return {"name": who.name, "role": who.role}

    @routes.get("/token")
    async def whose_token(who: Bearer) -> dict[str, str | None]:
        return {"name": who.name, "role": who.role, "owner": who.owner}

    @routes.put("/owners")
    def set_owner(ownership: Ownership, who: Admin) -> dict[str, Any]:
        with database.write() as db:
            accounts.assign_owner(db, ownership.node, ownership.owner)
            audit.record(db, who.name, "own", ownership.node, owner=ownership.owner)
            return {"owners": accounts.owners_by_node(db)}

    @routes.get("/audit")
    def audit_log(
        who: Reader, limit: Annotated[int, Query(ge=1, le=10_000)] = 100
    ) -> dict[str, Any]:
        with database.read() as db:
            return {"entries": audit.entries(db, limit)}

    return routes
