"""Updates as 32-bit integers, scaled so that no cohort's sum can wrap round.

Each member states a peak that none of its values passes. The scales share `ROOM` out among those
peaks, so headroom is known before anything is sent, and no value is ever clipped to fit.
"""

import math
from collections.abc import Sequence

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.layout import STATISTICS, Layout

ROOM = 2**30
_ROOM_AFTER_ROUNDING = ROOM + 2**10
LEAST_PEAK, MOST_PEAK = 2.0**-60, 2.0**70


def spans(layout: Layout) -> list[slice]:
    """Return the spans that are scaled as one: all that is trained, then each statistic."""
    statistics = [span for name, span in layout.spans.items() if name.startswith(STATISTICS)]
    return [slice(0, layout.trained), *statistics]


def pieces(size: int, window: int) -> list[slice]:
    return [slice(start, min(start + window, size)) for start in range(0, size, window)]


def coarse(value: float, steps_an_octave: int = 1) -> float:
    """Round up coarsely, so that little is given away."""
    steps = math.ceil(steps_an_octave * math.log2(max(value, LEAST_PEAK)))
    return 2.0 ** (steps / steps_an_octave)


def peak(values: np.ndarray) -> float:
    return coarse(float(max(values.max(initial=0), -values.min(initial=0))))


def unit(factors: Sequence[float], peaks: Sequence[float]) -> float:
    """Return what 1 stands for in Σ factor · value. A member's scale is its factor over this."""
    return float(np.dot(factors, peaks)) / ROOM


def check_headroom(scales: Sequence[float], peaks: Sequence[float]) -> None:
    if len(scales) != len(peaks) or np.multiply(scales, peaks).max() > _ROOM_AFTER_ROUNDING:
        raise BadInput("the cohort's scales would overflow the ring")


def check_sum(total: np.ndarray) -> None:
    """Refuse a sum in the half of the ring that no sum can reach, which shows unseen damage."""
    if total.max() > _ROOM_AFTER_ROUNDING or total.min() < -_ROOM_AFTER_ROUNDING:
        raise BadInput("the sum is beyond what the members' peaks allow")


def quantise(
    values: np.ndarray, piece: slice, layout: Layout, scales: Sequence[float]
) -> np.ndarray:
    """Turn `values`, which are that piece of the vector, into integers of the ring."""
    scaled = np.empty(len(values), "<f4")
    for span, scale in zip(spans(layout), scales, strict=True):
        part = slice(max(span.start - piece.start, 0), max(span.stop - piece.start, 0))
        np.multiply(values[part], np.float32(scale), out=scaled[part])
    integers = scaled.view("<i4")  # fresh memory would cost more than the arithmetic
    np.copyto(integers, np.rint(scaled, out=scaled), casting="unsafe")
    return integers
