"""How a record's resonances depart from the healthy ones, as a fixed list of pure numbers.

Each departure is given twice. Against its expected error, it says whether something changed. As a
plain fraction, it says by how much. The error is what each record's own spectrum implies, corrected
by the healthy scatter as records add up, so a handful of them already make a reference.
"""

import numpy as np

from spanwise_edge.kinds.relative.resonances import Measured

COUNT = 23

_PRIOR_RECORDS = 3
"""What is expected of a scatter counts for as much as this many healthy records."""
_OPTIMISM = 2.0
"""Healthy records vary by about this many times the variance that their spectra imply."""
_SEASONS = 0.015
"""The scatter that is expected of the shift that all frequencies share."""
_LEAST_SHIFT = 5e-4
_SMALL = 0.01
"""A shift or a turn that is just worth noticing."""
_SHRINKAGE = 0.02
_USUAL_SURPRISE = 0.6


def departures(record: Measured, healthy: Measured, live: np.ndarray) -> np.ndarray:
    """`healthy` stacks other records than this one. `live` marks the channels to compare."""
    misfit = np.log((record.misfit + 1e-6) / (np.median(healthy.misfit) + 1e-6))
    context = [1 / len(record.log_hz), 1 / live.sum()]
    found = [*_shapes(record, healthy, live), *_frequencies(record, healthy), misfit, *context]
    return np.array(found, np.float32)


def _shapes(record: Measured, healthy: Measured, live: np.ndarray) -> list[float]:
    """Temperature leaves mode shapes nearly alone. Damage turns them."""
    turns, errors, surprise = _turns(record, healthy, live)
    logs, excess = np.log1p(surprise), turns * np.sqrt(1 - 1 / np.maximum(surprise, 1))
    sharpest, sharp = _shares(errors**-2), _shares(1 / (errors**2 + _SMALL**2))
    sizes = [sharpest @ excess, sharp @ excess, np.sqrt(sharp @ excess**2), sharpest @ errors]
    return [
        logs.mean(),
        logs.max(),
        np.median(logs),
        sharpest @ logs,
        sharp @ logs,
        np.arcsinh((logs.mean() - _USUAL_SURPRISE) * np.sqrt((live.sum() - 1) * len(logs))),
        *np.arcsinh(np.array(sizes) / _SMALL),
        np.mean(np.log(record.blur / np.median(healthy.blur, axis=0))),
    ]


def _turns(record: Measured, healthy: Measured, live: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each mode: how far its shape is from the usual one, how far chance would put it, and the
    squared Mahalanobis distance for each direction in which it can turn."""
    shapes = np.vstack([healthy.shapes, record.shapes[None]])[:, :, live]
    shapes /= np.linalg.norm(shapes, axis=2, keepdims=True) + 1e-12
    variances = healthy.blur**2
    trust = _shares(1 / (variances + 0.2 * np.median(variances, axis=0)))
    usual = np.linalg.svd((shapes[:-1] * np.sqrt(trust)[..., None]).swapaxes(0, 1), False)[2][:, 0]
    along = np.einsum("rmc,mc->rm", shapes, usual)[..., None]
    across = shapes * np.sign(along) - np.abs(along) * usual
    # Other modes leak in along their own shapes, so the error is far from round.
    scaled, ways = across[:-1] / healthy.blur[..., None], max(live.sum() - 1, 1)
    round_ = np.eye(live.sum()) / ways
    spread = _pooled(np.einsum("rmc,rmd->mcd", scaled, scaled), len(scaled), _OPTIMISM * round_)
    spread *= (record.blur**2 + np.sum(trust**2 * variances, axis=0))[:, None, None]
    variance = np.trace(spread, axis1=1, axis2=2)
    spread += _SHRINKAGE * variance[:, None, None] * round_
    surprise = np.sum(across[-1] * np.linalg.solve(spread, across[-1, ..., None])[..., 0], axis=1)
    return np.linalg.norm(across[-1], axis=1), np.sqrt(variance), surprise / ways


def _frequencies(record: Measured, healthy: Measured) -> list[float]:
    """Temperature moves the modes together. Damage lowers them, and by unlike amounts."""
    centre, typical = healthy.log_hz.mean(axis=0), np.mean(healthy.wobble**2, axis=0)
    shifts, shift = healthy.log_hz - centre, record.log_hz - centre
    # One record tells its own error only roughly, so it is met half way.
    implied = (np.vstack([healthy.wobble, record.wobble]) ** 2 + typical) / 2 + _LEAST_SHIFT**2
    seasons = shifts @ _shares(1 / implied[:-1].mean(axis=0))
    # Each mode follows the common shift in its own measure, if the records can show that.
    prior = 20 * implied[:-1].mean()
    follows = (seasons @ shifts + prior) / (seasons @ seasons + prior)
    unsure_centre = 1 + 1 / len(shifts)
    squares = (shifts - np.outer(seasons, follows)) ** 2 / implied[:-1]
    variances = _pooled(squares.sum(0), len(shifts), _OPTIMISM) * implied[-1] * unsure_centre
    weights = _shares(1 / variances)
    common = weights @ (follows * shift) / (weights @ follows**2)
    apart = shift - common * follows
    scores = apart / np.sqrt(variances)
    swing = np.sqrt(_pooled(seasons @ seasons, len(shifts), _SEASONS**2) * unsure_centre)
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
