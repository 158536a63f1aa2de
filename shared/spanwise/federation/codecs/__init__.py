"""Lossy codecs: a float32 vector to a few small arrays, and back.

Decoding needs no settings, takes memory in proportion to the model whatever it is sent, and gives
the same bits on every machine, since a version is its parent plus a decoded step.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spanwise.federation.codecs import int8, low_rank, sparse, tight
from spanwise.federation.codecs.int8 import CodecSettings
from spanwise.federation.layout import Layout, Tensors


class Codec(NamedTuple):
    """A codec's two functions, and whether it keeps every value."""

    encode: Callable[[np.ndarray, Layout, CodecSettings], Tensors]
    decode: Callable[[Tensors, Layout], np.ndarray]
    faithful: bool = False
    """Every value arrives nearly as it was, so sites can be compared value by value."""


CODECS = {
    "int8": Codec(int8.encode, int8.decode, faithful=True),
    "top-k": Codec(sparse.top_k, sparse.decode),
    "threshold": Codec(sparse.threshold, sparse.decode),
    "low-rank": Codec(low_rank.encode, low_rank.decode),
    "tight": Codec(tight.encode, low_rank.decode),
}
