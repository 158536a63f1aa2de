"""Masks from AES-256 in counter mode, added in the ring of 32-bit integers."""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from spanwise.secure import ring

_BLOCK = 1 << 16
"""Values masked at a time: few enough to stay in the processor's cache."""
_ZEROS = memoryview(bytes(4 * _BLOCK))
_AES_BYTES = 16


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
        """In place. `start`, a multiple of 4, is where these integers lie in the whole vector."""
        for stream, _ in self._streams:
            stream.reset_nonce((4 * start // _AES_BYTES).to_bytes(_AES_BYTES))
        drawn = np.frombuffer(self._buffer, "<i4")
        for block in ring.pieces(len(integers), _BLOCK):
            part = integers[block]
            for stream, operation in self._streams:
                stream.update_into(_ZEROS[: part.nbytes], self._buffer)
                operation(part, drawn[: len(part)], out=part)
        return integers
