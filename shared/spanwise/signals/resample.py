"""Band-limited resampling at any ratio and phase, with a Kaiser-windowed sinc.

Frequencies up to 0.4 of the lower rate pass unchanged; those that would alias are 75 dB down.
Arrays are (channels, time), and what is NaN stays NaN without spreading.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spanwise.signals.spectra import bridged
from spanwise.signals.types import Record

HALF_WIDTH = 26
"""How far the filter reaches to each side, in samples of the lower rate."""
_KAISER_BETA = 8.0
_PHASES = 8192
_WORKING_VALUES = 1 << 18
_CLOCK_ERROR = 1.03
"""Up to this ratio the two rates are the same one, by different clocks, and nothing is cut."""


def resample(record: Record, rate_hz: float) -> Record:
    """Return the record at another rate, with the same start and duration."""
    if rate_hz == record.rate_hz:
        return record
    step = record.rate_hz / rate_hz
    count = round(record.samples.shape[1] / step)
    return replace(record, rate_hz=rate_hz, samples=sample_at(record.samples, 0.0, step, count))


def sample_at(samples: np.ndarray, first: float, step: float, count: int) -> np.ndarray:
    """Return the signal at the sample positions `first + step * k`, for k below `count`."""
    result = np.empty((len(samples), count), np.result_type(samples, np.float32))
    if not count:
        return result
    missing = np.isnan(samples)
    kernel = _kernel(round(step, 3) if step > _CLOCK_ERROR else 1.0).astype(result.dtype)
    phases, taps = len(kernel), kernel.shape[1]
    positions = np.clip(first + step * np.arange(count), -1, samples.shape[1])
    whole, phase = np.divmod(np.rint(positions * phases).astype(np.int64), phases)
    # Odd reflection continues level and slope, so gravity or drift does not ring at the ends.
    margin = taps // 2 + 1
    if missing.any():
        samples = np.array([bridged(row) for row in samples], result.dtype)
    padded = np.pad(samples, [(0, 0), (margin, margin)], "reflect", reflect_type="odd")
    windows = sliding_window_view(padded, taps, axis=1)
    stride = max(1, _WORKING_VALUES // (taps * len(samples)))
    for at in range(0, count, stride):
        part = slice(at, at + stride)
        result[:, part] = np.vecdot(windows[:, whole[part] + 2], kernel[phase[part]])
    if missing.any():
        result[_touches(missing, positions, step)] = np.nan
    return result


def fill_short_gaps(samples: np.ndarray, longest: int) -> np.ndarray:
    """Interpolate inner gaps of up to `longest` samples in place, and return a mask of them."""
    missing = np.isnan(samples)
    filled = np.zeros_like(missing)
    for channel in np.flatnonzero(missing.any(axis=1)):
        known = np.flatnonzero(~missing[channel])
        holes = np.flatnonzero(missing[channel])
        after = np.searchsorted(known, holes)
        inner = (after > 0) & (after < len(known))
        holes, after = holes[inner], after[inner]
        holes = holes[known[after] - known[after - 1] <= longest + 1]
        if len(holes):
            samples[channel, holes] = np.interp(holes, known, samples[channel, known])
            filled[channel, holes] = True
    return filled


def _touches(missing: np.ndarray, positions: np.ndarray, step: float) -> np.ndarray:
    """Whether any of the samples that each position stands for is missing."""
    before = np.pad(np.cumsum(missing, axis=1), [(0, 0), (1, 0)])
    length = missing.shape[1]
    low = np.clip(np.rint(positions - max(step - 1, 0) / 2), 0, length - 1).astype(int)
    high = np.clip(np.rint(positions + max(step - 1, 0) / 2), 0, length - 1).astype(int)
    return before[:, high + 1] > before[:, low]


@lru_cache(maxsize=16)
def _kernel(step: float) -> np.ndarray:
    """Return the weights, (phases, taps), of the samples around each fractional position."""
    half = int(np.ceil(HALF_WIDTH * step))
    phases = max(1, int(_PHASES / step))
    distance = np.arange(1 - half, half + 1) - np.arange(phases)[:, None] / phases
    cutoff = 0.5 if step == 1 else 0.45 / step
    window = np.i0(_KAISER_BETA * np.sqrt(1 - (distance / half) ** 2))
    weights = np.sinc(2 * cutoff * distance) * window
    return weights / weights.sum(axis=1, keepdims=True)
