"""Spectrum estimators: the tapered transform, the periodogram and Welch's method.

Time is the last axis of every array. A taper is a function from a length to a window, such as
`hann`, `tukey` or `numpy.hanning`.
"""

from collections.abc import Callable

import numpy as np

FIRST_BIN = 6  # below it, drift leaks through the window

Taper = Callable[[int], np.ndarray]


def hann(length: int) -> np.ndarray:
    """Return the periodic Hann window, whose half-overlapping copies sum to one."""
    return np.hanning(length + 1)[:-1]


def tukey(length: int, share: float = 0.1) -> np.ndarray:
    """Return a flat window with a cosine taper over this share of it at each end."""
    from_end = 0.5 - np.abs(np.linspace(-0.5, 0.5, length))
    return np.sin(np.pi / 2 * np.minimum(from_end / share, 1)) ** 2  # SciPy's is slow to import


def bridged(values: np.ndarray) -> np.ndarray:
    """Return one channel with straight lines across its gaps (NaN), or zeros if it has no value."""
    known = np.flatnonzero(np.isfinite(values))
    if len(known) in (0, len(values)):
        return np.array(values, float) if len(known) else np.zeros(len(values))
    return np.interp(np.arange(len(values)), known, values[known])


def transform(
    samples: np.ndarray, taper: Taper | None = None, length: int | None = None
) -> np.ndarray:
    """Return the complex spectral lines of tapered samples, padded with zeros to `length`."""
    return np.fft.rfft(samples * taper(samples.shape[-1]) if taper else samples, length)


def periodogram(samples: np.ndarray, rate_hz: float, taper: Taper = hann) -> np.ndarray:
    """Return the two-sided power density, in units² per Hz, of samples less their mean."""
    window = taper(samples.shape[-1])
    centred = samples - samples.mean(axis=-1, keepdims=True, dtype=np.float64)
    return np.abs(transform(centred * window)) ** 2 / (rate_hz * (window @ window))


def welch(samples: np.ndarray, rate_hz: float, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies and one-sided power density of one channel, by Welch's method.

    Segments that hold a gap (NaN) are left out. If every one does, both arrays are empty.
    """
    segments = np.lib.stride_tricks.sliding_window_view(samples, length)[:: length // 2]
    if not len(whole := segments[np.isfinite(segments).all(axis=1)]):
        return np.empty(0), np.empty(0)
    density = periodogram(whole, rate_hz).mean(axis=0)
    density[1 : (length + 1) // 2] *= 2
    return np.fft.rfftfreq(length, 1 / rate_hz), density
