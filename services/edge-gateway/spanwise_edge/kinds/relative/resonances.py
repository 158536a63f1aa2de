"""Finds a structure's resonances in its healthy records, and measures them in any other.

Temperature moves all frequencies by about one factor, so spectra are compared on a logarithmic
axis, after sliding them into line.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

STEP = 0.004
"""Of the frequency axis, in natural logarithms."""
MOST_MODES = 8

_FIRST_LINE = 12  # fewer cycles than this give no frequency worth having
_LARGEST_SLIDE = round(0.2 / STEP)
_SMOOTHING = 0.012 / STEP
_BACKGROUND = 0.25 / STEP
_LEAST_PROMINENCE = 0.8
_HALF_WIDTH = 0.02
_REACH = 0.1
_LEAST_GRIP = 0.35


@dataclass(frozen=True)
class Lines:
    """A record's Fourier transform, as (channels, lines). A dead channel is all zeros."""

    hz: np.ndarray
    values: np.ndarray

    def outline(self, axis: np.ndarray) -> np.ndarray:
        """Log power on an axis of log hertz, less its broad trend."""
        power = (np.abs(self.values) ** 2).sum(0)
        edges = np.exp(np.append(axis, axis[-1] + STEP) - STEP / 2)
        total = np.interp(edges, self.hz + self.hz[1] / 2, np.cumsum(power))
        density = np.maximum(np.diff(total), 1e-13 * total[-1]) / np.diff(edges)
        logs = np.log(gaussian_filter1d(density, _SMOOTHING, mode="nearest"))
        return logs - gaussian_filter1d(logs, _BACKGROUND, mode="reflect")


@dataclass(frozen=True)
class Measured:
    """One record's resonances. Records stack along a first axis."""

    log_hz: np.ndarray
    wobble: np.ndarray
    """For each mode: the standard error of `log_hz`."""
    shapes: np.ndarray
    """(modes, channels), of unit length and either sign."""
    blur: np.ndarray
    """For each mode: the standard error of its shape, through noise and other modes."""
    misfit: np.ndarray
    """Of the whole outline, once it is slid into line."""


def axis_for(duration_s: float, top_hz: float) -> np.ndarray:
    return np.arange(np.log(min(_FIRST_LINE / duration_s, top_hz / 4)), np.log(top_hz), STEP)


def template_of(outlines: Sequence[np.ndarray]) -> np.ndarray:
    template = np.mean(outlines, axis=0)
    for _ in range(3):
        slides = np.array([_slide(outline, template) for outline in outlines])
        slides -= round(np.median(slides))
        template = np.mean([_slid(o, s) for o, s in zip(outlines, slides, strict=True)], axis=0)
    return template


def peaks_of(template: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The log hertz of the most prominent, in rising order. There is always one."""
    from scipy.signal import find_peaks  # slow to import, and only relative features need it

    places, about = find_peaks(template, prominence=_LEAST_PROMINENCE, distance=0.05 / STEP)
    if not len(places):
        return axis[[template.argmax()]]
    return axis[np.sort(places[np.argsort(-about["prominences"])[:MOST_MODES]])]


def measure(lines: Lines, axis: np.ndarray, template: np.ndarray, peaks: np.ndarray) -> Measured:
    outline = lines.outline(axis)
    slide = _slide(outline, template)
    gaps = np.diff(peaks, prepend=-np.inf, append=np.inf)
    reaches = np.minimum(_REACH, np.minimum(gaps[:-1], gaps[1:]) / 2)
    found = [_resonance(lines, p + slide * STEP, r) for p, r in zip(peaks, reaches, strict=True)]
    log_hz, wobble, shapes, blur = map(np.array, zip(*found, strict=True))
    return Measured(log_hz, wobble, shapes, blur, np.std(_slid(outline, slide) - template))


def _slide(outline: np.ndarray, template: np.ndarray) -> int:
    """By how many steps the outline's peaks lie above the template's."""
    fits = np.correlate(np.pad(outline, _LARGEST_SLIDE), np.maximum(template, 0), "valid")
    return int(fits.argmax()) - _LARGEST_SLIDE


def _slid(outline: np.ndarray, steps: int) -> np.ndarray:
    return outline[np.clip(np.arange(len(outline)) + steps, 0, len(outline) - 1)]


def _resonance(lines: Lines, near: float, reach: float) -> tuple[float, float, np.ndarray, float]:
    """Climbs to the centre of the power near a frequency, and takes the shape that rules there."""
    first, last = np.searchsorted(lines.hz, np.exp([near - reach, near + reach]))
    first = min(max(first, 1), len(lines.hz) - 3)
    band = slice(first, max(last, first + 3))
    log_hz, values = np.log(lines.hz[band]), lines.values[:, band]
    power = (np.abs(values) ** 2).sum(0) + 1e-300
    centre = np.average(log_hz, weights=power)
    for _ in range(6):
        closeness = 1 / (1 + ((log_hz - centre) / _HALF_WIDTH) ** 2)
        centre = np.average(log_hz, weights=power * closeness**2)
    weighted = values * np.sqrt(closeness)
    shapes, strengths, _ = np.linalg.svd(np.hstack([weighted.real, weighted.imag]), False)
    own = closeness * (np.abs(shapes[:, 0] @ values) ** 2 + 1e-300)
    pulls = own * closeness / (own @ closeness)
    # The window follows the centre, so the broader the peak, the further a chance pull carries it.
    grip = max(1 - 4 * pulls @ (1 - closeness), _LEAST_GRIP)
    wobble = np.linalg.norm(pulls * (log_hz - centre)) / grip
    # As in weighted least squares, with the power that the shape leaves over as the noise.
    noise = np.sum(strengths[1:] ** 2) / (2 * closeness.sum())
    blur = np.sqrt(noise / own.sum() * (own @ closeness) / own.sum())
    return float(centre), float(wobble), shapes[:, 0], float(blur + 1e-6)
