"""Replaces the numbers that loggers write for no value with NaN."""

import math

import numpy as np

from spanwise.signals.files.block import Block
from spanwise.signals.files.source import Source
from spanwise.signals.units import quantity, si_unit

_WRITTEN = [
    *(-999, -999.9, -999.99, -999.999, -9999, -9999.9, -9999.99, -99999, -99999.9, -999999),
    *(-9999999, -888.88, -888.888, -6999, -7999, -32768, -2147483648, 9999, 99999, 999999, 9.9e37),
]
_THERMOMETERS_WRITE = [-99, -99.9, -99.99, -127, -273.15]
_MARKS, _THERMOMETER_MARKS = (
    np.unique([marks, np.array(marks, dtype=np.float32)])
    for marks in (_WRITTEN, _WRITTEN + _THERMOMETERS_WRITE)
)


def blank_marks(block: Block, source: Source) -> None:
    """Blank infinity, the user's mark, and each usual mark that stands apart from its channel."""
    samples, given = block.samples, source.options.missing
    samples[np.isinf(samples)] = np.nan
    if given is not None:
        if math.isnan(given):
            return
        samples[samples == given] = np.nan
    peaks = np.fmax(np.fmax.reduce(samples, axis=1), -np.fmin.reduce(samples, axis=1))
    for row in np.flatnonzero(peaks >= np.abs(_THERMOMETER_MARKS).min()):
        if si_unit(block.units[row]) == "counts":
            continue  # a converter gives every number, and clips at -32768
        values = samples[row]
        marks = _THERMOMETER_MARKS if quantity(block.units[row]) == "temperature" else _MARKS
        marked = np.isin(values, marks[np.abs(marks) <= peaks[row]])
        for mark in np.unique(values[marked]):
            # A gauge that really reads the number has other readings near it.
            if not (np.abs(values[~marked] / mark - 1) < 0.25).any():
                values[values == mark] = np.nan
                source.notice(
                    f"{mark:.10g} in {block.channels[row]!r} is read as no value; "
                    "--missing nan keeps such numbers",
                    f"mark {mark}",
                )
