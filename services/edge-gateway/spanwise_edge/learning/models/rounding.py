"""Frozen weights as small whole numbers, so that a task's first model is a fifth of the size.

A rounded tensor NAME is int8, and NAME.step holds what one unit is worth in each of its rows.
"""

from collections.abc import Collection

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.layout import Tensors

STEP = ".step"
_STEPS_PER_RMS = 16
"""This changes weights by 2%, and leaves 6 bits of each after compression. Its effect on accuracy
is in docs/results/solving.md."""
_MOST_STEPS = np.iinfo(np.int8).max


def rounded(tensors: Tensors, names: Collection[str]) -> Tensors:
    """Return the tensors, with those that are named rounded."""
    found = dict(tensors)
    for name in names:
        weight = tensors[name]
        within_row = tuple(range(1, weight.ndim))
        rms = np.sqrt(np.square(weight).mean(within_row, keepdims=True))
        peak = np.abs(weight).max(within_row, keepdims=True)
        step = np.maximum(rms / _STEPS_PER_RMS, peak / _MOST_STEPS).clip(np.finfo("f4").tiny)
        found[name], found[name + STEP] = np.rint(weight / step).astype(np.int8), step
    return found


def as_floats(tensors: Tensors) -> Tensors:
    """Return the tensors, with any that were rounded as float32 again."""
    found = dict(tensors)
    for name, values in tensors.items():
        if values.dtype == np.int8 and name + STEP in tensors:
            step = found.pop(name + STEP)
            if step.shape != values.shape[:1] + (1,) * (values.ndim - 1):
                raise BadInput(f"tensor {name + STEP!r} needs one value for each row")
            found[name] = values * step
    return found
