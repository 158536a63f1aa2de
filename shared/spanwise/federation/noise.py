"""Random numbers that protect data. They come from the operating system, never from a seed."""

import os

import numpy as np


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
