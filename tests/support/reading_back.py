"""What a reader of a task's versions can work out about one recording."""

import numpy as np


def read_back(tensors, label, recording):
    """Return the features that a linear head shows of a class.

    The head's row points along them, from the published mean. The reader is granted the best length
    for it.
    """
    mean, direction = tensors["statistics.features.mean"], tensors["head.weight"][label]
    return mean + direction * (direction @ (recording - mean)) / (direction @ direction)


def likeness(found, recording, usual):
    """Return the correlation of what sets each apart from `usual`, the mean of the class."""
    return np.corrcoef(found - usual, recording - usual)[0, 1]
