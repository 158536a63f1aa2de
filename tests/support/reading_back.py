"""What a reader of a task's versions can work out about one recording."""

import numpy as np


def read_back(tensors, label, recording):
    """Return the features that a linear head shows of a class.

    The head's row points along them, once the published statistics undo its scaling. The reader is
    granted the best length for it.
    """
    mean, square = (tensors[f"statistics.features.{name}"] for name in ("mean", "square"))
    variance = (square - mean**2).clip(min=0)
    direction = tensors["head.weight"][label] * np.sqrt(variance + 1e-3 * variance.mean())
    return mean + direction * (direction @ (recording - mean)) / (direction @ direction)


def likeness(found, recording, usual):
    """Return the correlation of what sets each apart from `usual`, the mean of the class."""
    return np.corrcoef(found - usual, recording - usual)[0, 1]
