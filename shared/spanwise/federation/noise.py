"""Noise that protects data. It comes from the operating system, never from a seed."""

import os
from bisect import bisect

import numpy as np

MOST_SEPARATION = 20.0
"""Far past that of any ε that a task may state, and within what Opacus can solve."""
_SEPARATION_STEP = 1e-12


def uniform(size: int) -> np.ndarray:
    """Return uniform values strictly between 0 and 1."""
    bits = np.frombuffer(os.urandom(8 * size), np.uint64) >> np.uint64(12)
    return (bits + 0.5) / 2.0**52


def gaussian(size: int) -> np.ndarray:
    """Return standard normal values, in float64.

    Add it in float64 and round the sum to float32, so that the gaps
    between floating-point numbers tell nothing of what was under it.
    """
    from scipy.special import ndtri  # slow to import, and most aggregators never need it

    return ndtri(uniform(size))


def separation(epsilon: float, delta: float) -> float:
    """Return μ: how many spreads of Gaussian noise one unit may move a release, under (ε, δ).

    This solves the exact bound of Balle and Wang (2018), and rounds down. It does so by bisection,
    since an aggregator's image leaves out SciPy's solvers.
    """
    from scipy.special import ndtr

    def excess(mu: float) -> float:
        return ndtr(mu / 2 - epsilon / mu) - np.exp(epsilon) * ndtr(-mu / 2 - epsilon / mu) - delta

    steps = range(1, round(MOST_SEPARATION / _SEPARATION_STEP))
    return _SEPARATION_STEP * bisect(steps, 0.0, key=lambda step: excess(_SEPARATION_STEP * step))
