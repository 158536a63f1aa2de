"""The keys, sealing and masks that the schemes share. A secret is 32 bytes."""

from collections.abc import Sequence

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from spanwise.errors import BadInput
from spanwise.federation.secure import ring

BYTES = 32
SEAL_BYTES = 48
"""What sealing adds: a public key and a tag."""

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)

_BLOCK = 1 << 16
"""Values masked at a time: few enough to stay in the processor's cache."""
_ZEROS = memoryview(bytes(4 * _BLOCK))
_AES_BYTES = 16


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
    """The streams of some 32-byte keys, less those of others."""

    def __init__(self, added: Sequence[bytes], subtracted: Sequence[bytes]) -> None:
        self._streams = [
            (Cipher(algorithms.AES256(key), modes.CTR(bytes(_AES_BYTES))).encryptor(), operation)
            for keys, operation in ((added, np.add), (subtracted, np.subtract))
            for key in keys
        ]
        self._buffer = bytearray(4 * _BLOCK + _AES_BYTES)

    def apply(self, integers: np.ndarray, start: int) -> np.ndarray:
        """Mask integers in place. `start`, a multiple of 4, is their place in the whole vector."""
        for stream, _ in self._streams:
            stream.reset_nonce((4 * start // _AES_BYTES).to_bytes(_AES_BYTES))
        drawn = np.frombuffer(self._buffer, "<i4")
        for block in ring.pieces(len(integers), _BLOCK):
            part = integers[block]
            for stream, operation in self._streams:
                stream.update_into(_ZEROS[: part.nbytes], self._buffer)
                operation(part, drawn[: len(part)], out=part)
        return integers
