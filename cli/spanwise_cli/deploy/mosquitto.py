"""Mosquitto's password file and access list."""

import base64
import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

_ROUNDS = 101
"""Mosquitto's own default. The passwords are 256 random bits, so they need no stretching."""


@dataclass(frozen=True)
class BrokerAccount:
    name: str
    password: str
    reads: Iterable[str] = ()
    writes: Iterable[str] = ()


def password_file(accounts: Iterable[BrokerAccount]) -> str:
    return "".join(f"{account.name}:{_hashed(account.password)}\n" for account in accounts)


def access_list(accounts: Iterable[BrokerAccount]) -> str:
    lines = []
    for account in accounts:
        lines.append(f"user {account.name}")
        lines += [f"topic read {topic}" for topic in account.reads]
        lines += [f"topic write {topic}" for topic in account.writes]
    return "".join(f"{line}\n" for line in lines)


def _hashed(password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ROUNDS)
    return f"$7${_ROUNDS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"
