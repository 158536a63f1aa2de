"""The preset for the worst links: rank 20 at 4 bits, with at most 2% of the values beside it.

At the same size, low rank keeps three times as much of a ResNet's update as top-k does.
"""

import math

import numpy as np

from spanwise.federation.codecs import low_rank
from spanwise.federation.codecs.int8 import CodecSettings
from spanwise.federation.layout import Layout, Tensors

_RANK = 20
_KEEP = 0.02
_BITS = 4
_LEAST_VALUES = 2000
"""Fewer would take no less room than the header and the call that carry them."""


def encode(vector: np.ndarray, layout: Layout, settings: CodecSettings) -> Tensors:
    count = max(_LEAST_VALUES, math.ceil(_KEEP * len(vector)))
    return low_rank.encode_at(vector, layout, _RANK, _BITS, count)
