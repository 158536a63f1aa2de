"""Follows a vibration channel's level at rest, which does not depend on the size of blocks."""

from collections import deque
from functools import cache

import numpy as np

_SETTLED_S, _WINDOW_S = 20, 60
"""A Hann window of 20 s lets under 3% of a sway at 0.1 Hz or more into the mean."""


@cache
def _weights(count: int) -> np.ndarray:
    window = np.hanning(count + 2)[1:-1]
    return window / window.sum()


class Rest:
    """Follows one channel through an unbroken run of samples."""

    def __init__(self, rate_hz: float) -> None:
        self._size = max(round(rate_hz), 1)
        self._means: deque[float] = deque(maxlen=_WINDOW_S)
        self._part_sum, self._part_count = 0.0, 0
        self._level: float | None = None
        self._origin, self._count, self._sum, self._squares = 0.0, 0, 0.0, 0.0
        self._low = self._high = 0.0

    def follow(self, values: np.ndarray) -> tuple[np.ndarray, dict[int, float]]:
        """Return each sample's distance from rest, and each whole second's mean by its last sample.

        Rest is the weighted mean of the minute before the sample's second.
        """
        distances, means, at = np.empty(values.size), {}, 0
        while at < values.size:
            part = values[at : at + self._size - self._part_count]
            far = self._unsettled(part) if self._level is None else np.abs(part - self._level)
            distances[at : at + part.size] = far
            at += part.size
            self._part_sum += float(part.sum())
            self._part_count += part.size
            if self._part_count == self._size:
                means[at - 1] = self._part_sum / self._size
                self._means.append(means[at - 1])
                self._part_sum, self._part_count = 0.0, 0
                if len(self._means) >= _SETTLED_S:
                    self._level = float(_weights(len(self._means)) @ np.array(self._means))
        return distances, means

    def unfinished_mean(self) -> float | None:
        """Return the mean of the samples since the last whole second, if there are any."""
        return self._part_sum / self._part_count if self._part_count else None

    def _unsettled(self, part: np.ndarray) -> np.ndarray:
        """Return distances while the mean may still hold part of a sway.

        Half the range so far is a sway's amplitude, wherever rest lies. The distance from the mean
        so far is a jolt's size. It is cut by variance over half range, which is nearly nothing for
        a jolt, and more than the mean's error for a sway.
        """
        if not self._count:
            self._origin = float(part[0])
        values = part - self._origin
        counts = self._count + np.arange(1, values.size + 1)
        sums, squares = self._sum + values.cumsum(), self._squares + (values**2).cumsum()
        low = np.minimum(np.minimum.accumulate(values), self._low)
        high = np.maximum(np.maximum.accumulate(values), self._high)
        before = np.maximum(counts - 1, 1)
        mean = (sums - values) / before
        variance = np.maximum((squares - values**2) / before - mean**2, 0)
        half = (high - low) / 2
        jolt = np.abs(values - mean) - variance / np.maximum(half, np.finfo(float).tiny)
        self._count, self._sum, self._squares = int(counts[-1]), sums[-1], squares[-1]
        self._low, self._high = low[-1], high[-1]
        is_extreme = (values == low) | (values == high)
        return np.maximum(jolt, half * is_extreme)
