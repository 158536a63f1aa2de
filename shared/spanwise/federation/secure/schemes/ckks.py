"""CKKS (Cheon et al., 2017) through TenSEAL. The aggregator adds; only the key holder can decrypt.

Integers are encrypted, and the holder rounds what it decrypts. So the sum is exact, and the
ciphertext's noise, from which the secret key could be worked out, never leaves the holder.
The last slot of each ciphertext carries a tag, by which the holder knows whose sum it has.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from spanwise.errors import BadInput, Forbidden
from spanwise.federation.layout import digest
from spanwise.federation.secure import messages, ring
from spanwise.federation.secure.messages import Opening
from spanwise.federation.secure.schemes.scheme import HeldScheme, Hide, Holder, Open
from spanwise.federation.tasks.privacy import Secure

_DEGREE = 8192
_PRIME_BITS = [60, 60]
"""Nothing is multiplied, so one prime holds the data. SEAL keeps the last for itself."""
_SCALE = 2.0**26
"""Leaves room for ±2³² below the prime, and puts the noise near a thousandth."""
_VALUES = _DEGREE // 2 - 1
_MOST_NOISE = 0.25


class Ckks(HeldScheme):
    """The scheme in which members encrypt to the key holder, and ciphertexts are added."""

    window = 8 * _VALUES

    @staticmethod
    def holders_needed(settings: Secure) -> tuple[int, int]:
        return 1, 1

    def hider(self, name: str, secret: bytes) -> Hide:
        context = self._public_context()

        def hide(piece: int, integers: np.ndarray) -> bytes:
            tag = _tag(self.roster.id, name, piece)
            rows = ([*integers[part].tolist(), tag] for part in ring.pieces(len(integers), _VALUES))
            return messages.bundle(
                [library().ckks_vector(context, row, _SCALE).serialize() for row in rows]
            )

        return hide

    def check(self, piece: bytes, size: int) -> None:
        _load(self._public_context(), messages.unbundle(piece), size)

    def opener(self, holders: Mapping[int, Holder]) -> Open:
        context = self._public_context()

        def decrypt(request: Opening, pieces: Iterable[bytes]) -> np.ndarray:
            loaded = (_load(context, messages.unbundle(piece), request.size) for piece in pieces)
            totals = next(loaded)
            with _refusing("the ciphertexts cannot be added"):
                for vectors in loaded:
                    for total, vector in zip(totals, vectors, strict=True):
                        total.add_(vector)
            answer = holders[0].open(request, [total.serialize() for total in totals])
            return messages.integers(answer, request.size)

        return decrypt

    @staticmethod
    def new_keys() -> tuple[bytes, bytes]:
        tenseal = library()
        context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, _DEGREE, -1, _PRIME_BITS, n_threads=1)
        context.global_scale = _SCALE
        unused = {"save_galois_keys": False, "save_relin_keys": False}
        return context.serialize(save_secret_key=True, **unused), context.serialize(**unused)

    @staticmethod
    def answer(secret: bytes, request: Opening, parts: Sequence[bytes]) -> bytes:
        tag = sum(_tag(request.cohort, name, request.piece) for name in request.survivors)
        rows = []
        for vector in _load(_context(secret), parts, request.size):
            with _refusing("a ciphertext cannot be decrypted"):
                values = np.array(vector.decrypt())
            row = np.rint(values)
            if row[-1] != tag or not np.abs(values - row).max() <= _MOST_NOISE:
                raise Forbidden("that is not the sum of those survivors' updates, under this key")
            rows.append(row[:-1])
        total = np.concatenate(rows)
        ring.check_sum(total)
        return total.astype("<i4").tobytes()

    def _public_context(self) -> Any:
        context = _context(self.holder_keys[0])
        if context.is_private():
            raise BadInput("the key holder's public key has its secret key in it")
        return context


def library() -> ModuleType:
    try:
        import tenseal
    except ImportError:
        raise BadInput("CKKS needs TenSEAL: pip install 'spanwise[ckks]'") from None
    return tenseal


@lru_cache(maxsize=4)
def _context(key: bytes) -> Any:
    with _refusing("the CKKS key cannot be read"):
        return library().context_from(key, n_threads=1)


def _load(context: Any, parts: Sequence[bytes], size: int) -> list[Any]:
    with _refusing("a ciphertext cannot be read"):
        vectors = [library().ckks_vector_from(context, part) for part in parts]
        found = [(vector.size(), len(vector.ciphertext())) for vector in vectors]
    if found != [(part.stop - part.start + 1, 1) for part in ring.pieces(size, _VALUES)]:
        raise BadInput(f"the ciphertexts do not hold {size} values")
    return vectors


def _tag(cohort: str, name: str, piece: int) -> int:
    return int(digest(f"{cohort}/{name}/{piece}".encode())[:5], 16) + 1


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, TypeError, IndexError) as error:
        raise BadInput(f"{what}: {error}") from None
