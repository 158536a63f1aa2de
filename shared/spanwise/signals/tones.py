"""Finds the steady tones of machines among spectral lines, and cuts them out."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import gammainccinv

FALSE_TONE_CHANCE = 1e-4
TONE_DAMPING = 0.0005  # no structure is damped so lightly
STEADY_CYCLES = 300  # over fewer, a lightly damped mode keeps its level too
STEADY_QUARTILE_RATIO = 1.35  # a mode's Rayleigh envelope has 2.2
TAPER = 0.03  # of the record, at each end
LEAK_LINES = 12  # how far most of a tone leaks to each side


class Tone(NamedTuple):
    """A tone's place and half width, in spectral lines, and its complex amplitudes."""

    line: float
    half_width: float
    shape: np.ndarray
    prominence_db: float


def is_steady(lines: np.ndarray, line: float, half_width: float) -> bool:
    """Whether a signal's envelope stays level near a line. A mode's swells and fades."""
    reach = max(4 * half_width, LEAK_LINES)
    envelope = np.abs(np.fft.ifft(lines[max(round(line - reach), 1) : round(line + reach) + 1]))
    low, high = np.percentile(envelope, [25, 75])
    return bool(line > STEADY_CYCLES and high < STEADY_QUARTILE_RATIO * low)


def cut_tones(lines: np.ndarray, first: int, last: int, duty: float) -> list[Tone]:
    """Return the tones from line `first` to `last`, and lower their lines to those around them.

    `lines` is (channels, lines), and is changed in place. `duty` is the share of the record that
    its energy fills: the less, the more alike neighbouring lines are.
    """
    width = max(3, round(2 * TONE_DAMPING * first)) | 1
    window = max(4 * LEAK_LINES, 16 * width, min(round(24 / duty), first)) | 1
    start = max(first - window, 1)
    band = lines[:, start : last + window]
    scales = np.maximum(np.median(np.abs(band), axis=1, keepdims=True), 1e-300)
    power = np.sum(np.abs(band / scales) ** 2, axis=0)
    smooth = ndimage.uniform_filter1d(power, width)
    around = ndimage.median_filter(smooth, window, mode="mirror")
    # A mean of independent lines is gamma distributed.
    averages = max(0.8 * width * duty, 1)
    chance = 1.5 * gammainccinv(averages, FALSE_TONE_CHANCE / len(power)) / averages
    tops = (smooth == ndimage.maximum_filter1d(smooth, window // 2)) & (smooth > chance * around)
    tones = []
    for at in np.flatnonzero(tops).tolist():
        if not max(first, STEADY_CYCLES) <= start + at < last:
            continue
        near = np.arange(max(at - window // 4, 0), min(at + window // 4 + 1, len(power)))
        excess = np.maximum(power[near] - 2 * around[at], 0)
        low, high = near[np.searchsorted(np.cumsum(excess), excess.sum() * np.array([0.2, 0.8]))]
        line = start + np.average(near, weights=excess**2)
        vector = np.linalg.svd(band[:, low : high + 1] / scales, False)[0][:, 0]
        half_width = (high - low) / 2
        narrow = max(half_width, 1) < TONE_DAMPING * line
        if narrow or is_steady((vector.conj() / scales[:, 0]) @ lines, line, half_width):
            prominence_db = 10 * np.log10(smooth[at] / around[at])
            tones.append(Tone(line, half_width, vector * scales[:, 0], prominence_db))
            away = np.abs(np.arange(len(power)) - at) + 0.5
            leak = excess.sum() / (np.pi * away * np.maximum((2 * TAPER * away) ** 2 - 1, 1)) ** 2
            _cut(band, at, np.flatnonzero((smooth < 2 * around[at]) & (smooth > 3 * leak)), width)
    return tones


def _cut(band: np.ndarray, at: int, quiet: np.ndarray, margin: int) -> None:
    """Replace the loud lines around one by the mirror images of those beside them."""
    low = max(quiet[quiet < at].max(initial=0) - margin, 0)
    high = min(quiet[quiet > at].min(initial=band.shape[1]) + margin, band.shape[1])
    places = np.arange(low, high)
    mirrored = np.where(places < at, 2 * low - 1 - places, 2 * high - 1 - places)
    inside = (mirrored >= 0) & (mirrored < band.shape[1])
    # Fresh phases keep the copy from correlating with its original.
    turns = np.exp(2j * np.pi * np.random.default_rng(at).random(len(places)))
    band[:, places] = band[:, mirrored.clip(0, band.shape[1] - 1)] * turns * inside
