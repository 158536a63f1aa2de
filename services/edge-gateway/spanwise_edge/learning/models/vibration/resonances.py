"""Finds a structure's resonances, and measures how a record departs from the healthy ones.

Temperature moves all frequencies by about one factor, so spectra are compared on a logarithmic
axis, after sliding them into line.

Each departure is given twice. Against its expected error, it says whether something changed. As a
plain fraction, it says by how much. The error is what each record's own spectrum implies, corrected
by the healthy scatter as records add up, so a handful of them already make a reference.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from spanwise.signals.peaks import find_peaks

STEP = 0.004
"""The step of the frequency axis, in natural logarithms."""
MOST_MODES = 8

_FIRST_LINE = 12  # fewer cycles than this give no frequency worth having
_LARGEST_SLIDE = round(0.2 / STEP)
_SMOOTHING = 0.012 / STEP
_BACKGROUND = 0.25 / STEP
_LEAST_PROMINENCE = 0.8
_HALF_WIDTH = 0.02
_REACH = 0.1
_LEAST_RESTORING = 0.35

COUNT = 23
_PRIOR_RECORDS = 3
"""What is expected of a scatter counts for as much as this many healthy records."""
_VARIANCE_INFLATION = 2.0
"""Healthy records vary by about this many times the variance that their spectra imply."""
_SEASONAL_SCATTER = 0.015
"""The scatter that is expected of the shift that all frequencies share."""
_LEAST_SHIFT = 5e-4
_SMALL = 0.01
"""A shift or a turn that is just worth noticing."""
_SHRINKAGE = 0.02
_USUAL_DISTANCE2 = 0.6


@dataclass(frozen=True)
class Lines:
    """A record's Fourier transform, as (channels, lines). A dead channel is all zeros."""

    hz: np.ndarray
    values: np.ndarray

    def outline(self, axis: np.ndarray) -> np.ndarray:
        """Return log power on an axis of log hertz, less its broad trend."""
        power = (np.abs(self.values) ** 2).sum(0)
        edges = np.exp(np.append(axis, axis[-1] + STEP) - STEP / 2)
        total = np.interp(edges, self.hz + self.hz[1] / 2, np.cumsum(power))
        density = np.maximum(np.diff(total), 1e-13 * total[-1]) / np.diff(edges)
        logs = np.log(gaussian_filter1d(density, _SMOOTHING, mode="nearest"))
        return logs - gaussian_filter1d(logs, _BACKGROUND, mode="reflect")


class Measured(NamedTuple):
    """One record's resonances. Records stack along a first axis."""

    log_hz: np.ndarray
    frequency_stderr: np.ndarray
    """The standard error of each mode's `log_hz`."""
    shapes: np.ndarray
    """The mode shapes (modes, channels), of unit length and either sign."""
    shape_stderr: np.ndarray
    """The standard error of each mode's shape, from noise and other modes."""
    misfit: np.ndarray
    """The misfit of the whole outline, once it is shifted into line."""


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
    """Return the log hertz of the most prominent peaks, in rising order. There is always one."""
    places, prominences = find_peaks(template, prominence=_LEAST_PROMINENCE, distance=0.05 / STEP)
    if not len(places):
        return axis[[template.argmax()]]
    return axis[np.sort(places[np.argsort(-prominences)[:MOST_MODES]])]


def measure(lines: Lines, axis: np.ndarray, template: np.ndarray, peaks: np.ndarray) -> Measured:
    outline = lines.outline(axis)
    slide = _slide(outline, template)
    gaps = np.diff(peaks, prepend=-np.inf, append=np.inf)
    reaches = np.minimum(_REACH, np.minimum(gaps[:-1], gaps[1:]) / 2)
    found = [_resonance(lines, p + slide * STEP, r) for p, r in zip(peaks, reaches, strict=True)]
    log_hz, frequency_stderr, shapes, shape_stderr = map(np.array, zip(*found, strict=True))
    return Measured(
        log_hz, frequency_stderr, shapes, shape_stderr, np.std(_slid(outline, slide) - template)
    )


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
    restoring = max(1 - 4 * pulls @ (1 - closeness), _LEAST_RESTORING)
    frequency_stderr = np.linalg.norm(pulls * (log_hz - centre)) / restoring
    # As in weighted least squares, with the power that the shape leaves over as the noise.
    noise = np.sum(strengths[1:] ** 2) / (2 * closeness.sum())
    shape_stderr = np.sqrt(noise / own.sum() * (own @ closeness) / own.sum())
    return float(centre), float(frequency_stderr), shapes[:, 0], float(shape_stderr + 1e-6)


def departures(record: Measured, healthy: Measured, live: np.ndarray) -> np.ndarray:
    """Return a record's features, against other `healthy` records, on the `live` channels."""
    misfit = np.log((record.misfit + 1e-6) / (np.median(healthy.misfit) + 1e-6))
    context = [1 / len(record.log_hz), 1 / live.sum()]
    found = [*_shapes(record, healthy, live), *_frequencies(record, healthy), misfit, *context]
    return np.array(found, np.float32)


def _shapes(record: Measured, healthy: Measured, live: np.ndarray) -> list[float]:
    """Temperature leaves mode shapes nearly alone. Damage turns them."""
    turns, errors, distance2 = _turns(record, healthy, live)
    logs, excess = np.log1p(distance2), turns * np.sqrt(1 - 1 / np.maximum(distance2, 1))
    sharpest, sharp = _shares(errors**-2), _shares(1 / (errors**2 + _SMALL**2))
    sizes = [sharpest @ excess, sharp @ excess, np.sqrt(sharp @ excess**2), sharpest @ errors]
    return [
        logs.mean(),
        logs.max(),
        np.median(logs),
        sharpest @ logs,
        sharp @ logs,
        np.arcsinh((logs.mean() - _USUAL_DISTANCE2) * np.sqrt((live.sum() - 1) * len(logs))),
        *np.arcsinh(np.array(sizes) / _SMALL),
        np.mean(np.log(record.shape_stderr / np.median(healthy.shape_stderr, axis=0))),
    ]


def _turns(record: Measured, healthy: Measured, live: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each mode: how far its shape is from the usual one, how far chance would put it, and the
    squared Mahalanobis distance for each direction in which it can turn."""
    shapes = np.vstack([healthy.shapes, record.shapes[None]])[:, :, live]
    shapes /= np.linalg.norm(shapes, axis=2, keepdims=True) + 1e-12
    variances = healthy.shape_stderr**2
    weights = _shares(1 / (variances + 0.2 * np.median(variances, axis=0)))
    usual = np.linalg.svd((shapes[:-1] * np.sqrt(weights)[..., None]).swapaxes(0, 1), False)[2][
        :, 0
    ]
    along = np.einsum("rmc,mc->rm", shapes, usual)[..., None]
    across = shapes * np.sign(along) - np.abs(along) * usual
    # Other modes leak in along their own shapes, so the error is far from round.
    scaled, ways = across[:-1] / healthy.shape_stderr[..., None], max(live.sum() - 1, 1)
    round_ = np.eye(live.sum()) / ways
    spread = _pooled(
        np.einsum("rmc,rmd->mcd", scaled, scaled), len(scaled), _VARIANCE_INFLATION * round_
    )
    spread *= (record.shape_stderr**2 + np.sum(weights**2 * variances, axis=0))[:, None, None]
    variance = np.trace(spread, axis1=1, axis2=2)
    spread += _SHRINKAGE * variance[:, None, None] * round_
    distance2 = np.sum(across[-1] * np.linalg.solve(spread, across[-1, ..., None])[..., 0], axis=1)
    return np.linalg.norm(across[-1], axis=1), np.sqrt(variance), distance2 / ways


def _frequencies(record: Measured, healthy: Measured) -> list[float]:
    """Temperature moves the modes together. Damage lowers them, and by unlike amounts."""
    centre, typical = healthy.log_hz.mean(axis=0), np.mean(healthy.frequency_stderr**2, axis=0)
    shifts, shift = healthy.log_hz - centre, record.log_hz - centre
    # One record tells its own error only roughly, so it is met half way.
    implied = (
        np.vstack([healthy.frequency_stderr, record.frequency_stderr]) ** 2 + typical
    ) / 2 + _LEAST_SHIFT**2
    seasons = shifts @ _shares(1 / implied[:-1].mean(axis=0))
    # Each mode follows the common shift in its own measure, if the records can show that.
    prior = 20 * implied[:-1].mean()
    follows = (seasons @ shifts + prior) / (seasons @ seasons + prior)
    unsure_centre = 1 + 1 / len(shifts)
    squares = (shifts - np.outer(seasons, follows)) ** 2 / implied[:-1]
    variances = (
        _pooled(squares.sum(0), len(shifts), _VARIANCE_INFLATION) * implied[-1] * unsure_centre
    )
    weights = _shares(1 / variances)
    common = weights @ (follows * shift) / (weights @ follows**2)
    apart = shift - common * follows
    scores = apart / np.sqrt(variances)
    swing = np.sqrt(_pooled(seasons @ seasons, len(shifts), _SEASONAL_SCATTER**2) * unsure_centre)
    sizes = [
        common / 2,
        common - seasons.min(),
        2 * np.sqrt(weights @ apart**2),
        2 * np.sqrt(weights @ variances),
        apart[0],
    ]
    return [
        np.log1p(scores @ scores / max(len(scores) - 1, 1)),
        *np.arcsinh([scores.min(), scores.max(), common / swing]),
        *np.arcsinh(np.array(sizes) / _SMALL),
    ]


def _pooled(squares: np.ndarray, records: int, expected: np.ndarray | float) -> np.ndarray:
    """A variance, from the sum of squares about these records' centre and what is expected."""
    return (squares + _PRIOR_RECORDS * expected) / (records - 1 + _PRIOR_RECORDS)


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=0)
