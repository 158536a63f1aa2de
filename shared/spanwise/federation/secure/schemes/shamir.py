"""Shamir's sharing (1979) of whole updates among servers.

Each value is the constant of its own random polynomial over a prime field, and server k gets the
polynomials at k. Sums of shares are shares of the sum. The shares pass through the gateway's own
aggregator, each sealed to its server, so a gateway needs no other link or account.
"""

import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from spanwise.errors import BadInput, SpanwiseError
from spanwise.federation.secure import messages, primitives
from spanwise.federation.secure.messages import Opening
from spanwise.federation.secure.schemes.scheme import HeldScheme, Hide, Holder, Open
from spanwise.federation.tasks.privacy import Secure

PRIME = 2**32 - 5


def split(integers: np.ndarray, needed: int, servers: int) -> list[np.ndarray]:
    secret = (integers.astype(np.int64) % PRIME).astype(np.uint64)
    coefficients = [_uniform(len(secret)) for _ in range(needed - 1)]
    shares = []
    for x in range(1, servers + 1):
        share = coefficients[0]
        for coefficient in (*coefficients[1:], secret):
            share = (share * np.uint64(x) + coefficient) % PRIME
        shares.append(share.astype("<u4"))
    return shares


def combine(shares: Mapping[int, np.ndarray]) -> np.ndarray:
    """Rebuild a secret by Lagrange's interpolation at 0. Keys are the servers' numbers, from 1."""
    total = np.zeros(len(next(iter(shares.values()))), np.uint64)
    for x, share in shares.items():
        weight = 1
        for other in shares.keys() - {x}:
            weight = weight * other * pow(other - x, -1, PRIME) % PRIME
        total = (total + share * np.uint64(weight)) % PRIME
    signed = total.astype(np.int64)
    return np.where(signed > PRIME // 2, signed - PRIME, signed).astype("<i4")


class Shamir(HeldScheme):
    """The scheme in which each server holds one share of every update."""

    window = 1 << 16

    @staticmethod
    def holders_needed(settings: Secure) -> tuple[int, int]:
        return settings.servers_needed, settings.servers

    def hider(self, name: str, secret: bytes) -> Hide:
        for key in self.holder_keys:
            primitives.check(key)

        def hide(piece: int, integers: np.ndarray) -> bytes:
            shares = split(integers, self.settings.servers_needed, len(self.holder_keys))
            context = _context(self.roster.id, name, piece)
            return b"".join(
                primitives.seal(key, share.tobytes(), context)
                for key, share in zip(self.holder_keys, shares, strict=True)
            )

        return hide

    def check(self, piece: bytes, size: int) -> None:
        if len(piece) != len(self.holder_keys) * _sealed_bytes(size):
            raise BadInput("the piece does not hold one share for each server")

    def opener(self, holders: Mapping[int, Holder]) -> Open:
        answering = dict(holders)

        def rebuild(request: Opening, pieces: Iterable[bytes]) -> np.ndarray:
            held, each = list(pieces), _sealed_bytes(request.size)
            sums: dict[int, np.ndarray] = {}
            for place, holder in list(answering.items()):
                if len(sums) == self.settings.servers_needed:
                    break
                try:
                    answer = holder.open(
                        request, [p[place * each : (place + 1) * each] for p in held]
                    )
                    sums[place + 1] = messages.integers(answer, request.size).view("<u4")
                except SpanwiseError:
                    del answering[place]
                    if len(answering) < self.settings.servers_needed:
                        raise
            return combine(sums)

        return rebuild

    @staticmethod
    def new_keys() -> tuple[bytes, bytes]:
        secret = os.urandom(primitives.BYTES)
        return secret, primitives.public(secret)

    @staticmethod
    def answer(secret: bytes, request: Opening, parts: Sequence[bytes]) -> bytes:
        if len(parts) != len(request.survivors):
            raise BadInput("a sum needs one share from each survivor")
        total = np.zeros(request.size, np.uint64)
        for name, sealed in zip(request.survivors, parts, strict=True):
            share = primitives.unseal(secret, sealed, _context(request.cohort, name, request.piece))
            total += messages.integers(share, request.size).view("<u4")
        return (total % PRIME).astype("<u4").tobytes()


def _uniform(size: int) -> np.ndarray:
    values = np.frombuffer(os.urandom(4 * size), "<u4").astype(np.uint64)
    if (beyond := values >= PRIME).any():
        values[beyond] = _uniform(int(beyond.sum()))
    return values


def _sealed_bytes(size: int) -> int:
    return 4 * size + primitives.SEAL_BYTES


def _context(cohort: str, name: str, piece: int) -> str:
    return f"share/{cohort}/{name}/{piece}"
