"""The keys, sealing and masks that the schemes share. A secret is 32 bytes."""

from collections.abc import Sequence

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from spanwise.errors import BadInput
from spanwise.federation.secure import ring

BYTES = 32
SEAL_BYTES = 48
"""What sealing adds: a public key and a tag."""

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)

_BLOCK = 1 << 15
"""Values masked at a time: few enough to stay in the processor's cache."""
_ZEROS = memoryview(bytes(4 * _BLOCK))
_AES_BYTES = 16
_BEFORE_GCM = 8
"""The values that counters 0 and 1 give. GCM's stream begins at counter 2."""


def derive(secret: bytes, purpose: str) -> bytes:
    return HKDF(hashes.SHA256(), BYTES, None, f"spanwise/{purpose}".encode()).derive(secret)


def public(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def agree(secret: bytes, other: bytes, purpose: str) -> bytes:
    try:
        theirs = X25519PublicKey.from_public_bytes(other)
        return derive(X25519PrivateKey.from_private_bytes(secret).exchange(theirs), purpose)
    except ValueError:
        raise BadInput("a public key is not a usable X25519 key") from None


def check(key: bytes) -> None:
    agree(bytes(BYTES), key, "check")


def seal(recipient: bytes, text: bytes, context: str) -> bytes:
    """Encrypt a message, which opens only with the recipient's secret and in the same context."""
    return _SUITE.encrypt(text, X25519PublicKey.from_public_bytes(recipient), context.encode())


def unseal(secret: bytes, sealed: bytes, context: str) -> bytes:
    try:
        return _SUITE.decrypt(sealed, X25519PrivateKey.from_private_bytes(secret), context.encode())
    except (InvalidTag, ValueError):
        raise BadInput(f"what was sealed as {context} does not open with this key") from None


class Mask:
    """The AES-256-CTR streams of some 32-byte keys, less those of others.

    They are drawn through GCM, which with a nonce of zeros encrypts by the same stream, and for
    which OpenSSL has wider code. GCM cannot seek, so pieces are cheapest in order.
    """

    def __init__(self, added: Sequence[bytes], subtracted: Sequence[bytes]) -> None:
        self._keys = [algorithms.AES256(key) for key in (*added, *subtracted)]
        self._operations = [np.add] * len(added) + [np.subtract] * len(subtracted)
        self._buffer = bytearray(4 * _BLOCK + _AES_BYTES)
        self._place = _BEFORE_GCM
        self._rewind()

    def apply(self, integers: np.ndarray, start: int) -> np.ndarray:
        """Mask integers in place. `start` is their place in the whole vector."""
        first, rest = np.split(integers, [max(_BEFORE_GCM - start, 0)])
        if len(first):
            streams = self._start(modes.CTR(bytes(_AES_BYTES)))
            self._skip(streams, start)
            self._add(streams, first)
        if (start := max(start, _BEFORE_GCM)) < self._place:
            self._rewind()
        self._skip(self._streams, start - self._place)
        self._add(self._streams, rest)
        self._place = start + len(rest)
        return integers

    def _rewind(self) -> None:
        self._streams = self._start(modes.GCM(bytes(12)))
        self._place = _BEFORE_GCM

    def _start(self, mode: modes.CTR | modes.GCM) -> list[CipherContext]:
        return [Cipher(key, mode).encryptor() for key in self._keys]

    def _skip(self, streams: Sequence[CipherContext], count: int) -> None:
        for block in ring.pieces(count, _BLOCK):
            for stream in streams:
                stream.update_into(_ZEROS[: 4 * (block.stop - block.start)], self._buffer)

    def _add(self, streams: Sequence[CipherContext], integers: np.ndarray) -> None:
        for block in ring.pieces(len(integers), _BLOCK):
            part = integers[block]
            zeros, drawn = _ZEROS[: part.nbytes], np.frombuffer(self._buffer, "<i4", len(part))
            for stream, operation in zip(streams, self._operations, strict=True):
                stream.update_into(zeros, self._buffer)
                operation(part, drawn, out=part)
