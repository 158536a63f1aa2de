"""A browser's login, and the route parameters that give its account and its form."""

import hmac
import secrets
import time
from typing import Annotated
from urllib.parse import parse_qsl

import sqlalchemy as sa
from fastapi import Depends, Request, Response
from starlette.concurrency import run_in_threadpool

from spanwise.errors import BadInput, Forbidden, Unauthenticated
from spanwise.node.access import accounts, audit
from spanwise.node.access.accounts import Account, hash_token
from spanwise.node.pages import sent_forms
from spanwise.node.store.database import Connection
from spanwise.node.store.schema import metadata

logins = sa.Table(
    "logins",
    metadata,
    sa.Column("cookie_sha256", sa.Text, primary_key=True),
    sa.Column("token_sha256", sa.Text, nullable=False, index=True),
    sa.Column("expires", sa.Double, nullable=False),
)

LIFE_S = 7 * 86_400
MOST_PER_TOKEN = 100

_MOST_FIELDS = 20


def new_cookie() -> str:
    return secrets.token_urlsafe(32)


def begin(db: Connection, token: str, now: float) -> str:
    """Start a login and return its cookie, which opens the pages and nothing else."""
    who = accounts.authenticate(db, token)
    if who.role not in accounts.USER_ROLES:
        raise Forbidden(f"that is the token of a {who.role}: sign in with a person's own")
    cookie, own = new_cookie(), logins.c.token_sha256 == hash_token(token)
    newest = sa.select(logins.c.cookie_sha256).where(own).order_by(logins.c.expires.desc())
    surplus = own & logins.c.cookie_sha256.not_in(newest.limit(MOST_PER_TOKEN - 1))
    db.execute(logins.delete().where(surplus | (logins.c.expires <= now)))
    hashes = {"cookie_sha256": hash_token(cookie), "token_sha256": hash_token(token)}
    db.execute(logins.insert(), hashes | {"expires": now + LIFE_S})
    audit.record(db, who.name, "sign in", who.name)
    return cookie


def account(db: Connection, cookie: str, now: float) -> Account:
    row = db.execute(logins.select().filter_by(cookie_sha256=hash_token(cookie))).first()
    if row is None or row.expires <= now:
        raise Unauthenticated("sign in first")
    return accounts.by_hash(db, row.token_sha256)


def end(db: Connection, cookie: str) -> None:
    db.execute(logins.delete().filter_by(cookie_sha256=hash_token(cookie)))


def cookie(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def set_cookie(request: Request, response: Response, value: str) -> None:
    response.set_cookie(
        _cookie_name(request),
        value,
        max_age=LIFE_S,
        secure=_is_https(request),
        httponly=True,
        samesite="lax",
    )


def form_key(cookie_value: str) -> str:
    """Return the key that every form carries. Another site cannot read or work it out."""
    return hmac.new(cookie_value.encode(), b"form", "sha256").hexdigest()


def _is_https(request: Request) -> bool:
    """Return whether the browser uses TLS. A false header only makes a cookie stricter."""
    told = (request.headers.get(name, "") for name in ("x-forwarded-proto", "origin"))
    return any(each.lower().startswith("https") for each in (request.url.scheme, *told))


def _cookie_name(request: Request) -> str:
    # Browsers share cookies among a host's ports, and one host may run several services.
    return f"spanwise_{hash_token(request.headers.get('host', ''))[:8]}"


def visitor(request: Request) -> Account:
    with request.app.state.database.read() as db:
        request.state.who = who = account(db, cookie(request), time.time())
    return who


Visitor = Annotated[Account, Depends(visitor)]


def _orderer(who: Visitor) -> Account:
    if who.role not in accounts.ACTING_ROLES:
        raise Forbidden(f"{who.name} is a reader: only an admin or an engineer can change anything")
    return who


Orderer = Annotated[Account, Depends(_orderer)]
"""An admin or an engineer, who may be confined to an owner: check `accounts.visible_to`."""


def _operator(who: Orderer) -> Account:
    if who.owner:
        raise Forbidden(f"{who.name} is confined to an owner, and acts through the cloud")
    return who


Operator = Annotated[Account, Depends(_operator)]


def _administrator(who: Visitor) -> Account:
    if who.role != "admin":
        raise Forbidden(f"{who.name} has the role {who.role}: only an admin can change this")
    return who


Administrator = Annotated[Account, Depends(_administrator)]


async def read_fields(request: Request) -> dict[str, str]:
    """Return the fields that were filled in, from a form that one of our own pages showed.

    Each showing of a form has its own `once`, so the same body again is the same act again.
    """
    try:
        text = (await request.body()).decode()
        fields = dict(parse_qsl(text, errors="strict", max_num_fields=_MOST_FIELDS))
    except ValueError as error:
        raise BadInput(f"the form cannot be read: {error}") from None
    held, sent = cookie(request), fields.pop("form_key", "")
    if not (held and hmac.compare_digest(sent.encode(), form_key(held).encode())):
        raise Forbidden("this form has expired or came from another site: reload it and try again")
    request.state.typed_note = fields.get("note")
    if fields.pop("once", None) and hasattr(request.state, "who"):
        sha256 = hash_token(f"{request.url.path}?{request.url.query} {text}")
        await run_in_threadpool(sent_forms.claim, request.app.state.database, sha256)
        request.state.sent_form = sha256
    return fields


Fields = Annotated[dict[str, str], Depends(read_fields)]
