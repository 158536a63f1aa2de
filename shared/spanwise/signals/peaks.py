"""Finds a curve's peaks as SciPy's `find_peaks` does. Importing that costs a gateway 38 MB."""

import math

import numpy as np


def find_peaks(
    curve: np.ndarray, prominence: float, distance: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the places and prominences of the peaks that have at least `prominence`.

    A flat peak is placed at its middle. Of peaks under `distance` apart, the highest is kept.
    """
    starts = np.flatnonzero(np.append(True, curve[1:] != curve[:-1]))[: len(curve)]
    levels = curve[starts]
    runs = 1 + np.flatnonzero((levels[1:-1] > levels[:-2]) & (levels[1:-1] > levels[2:]))
    places, heights = (starts[runs] + starts[runs + 1] - 1) // 2, levels[runs]
    if not len(places):
        return places, heights
    valleys = np.minimum.reduceat(curve, np.append(0, places))
    left, right = _bases(heights, valleys[:-1]), _bases(heights[::-1], valleys[:0:-1])[::-1]
    prominences = heights - np.maximum(left, right)
    kept = _apart(places, heights, math.ceil(distance)) & (prominences >= prominence)
    return places[kept], prominences[kept]


def _bases(heights: np.ndarray, valleys: np.ndarray) -> np.ndarray:
    """Return the lowest point since the last higher peak, given the valley before each peak."""
    bases: list[float] = []
    higher: list[tuple[float, float]] = []
    for height, base in zip(heights.tolist(), valleys.tolist(), strict=True):
        while higher and higher[-1][0] <= height:
            base = min(base, higher.pop()[1])
        higher.append((height, base))
        bases.append(base)
    return np.array(bases)


def _apart(places: np.ndarray, heights: np.ndarray, distance: int) -> np.ndarray:
    kept = np.ones(len(places), bool)
    for peak in np.argsort(heights)[::-1] if distance > 1 else ():
        if kept[peak]:
            kept[np.abs(places - places[peak]) < distance] = False
            kept[peak] = True
    return kept
