"""Finds the channels on stays and hangers, whose modes no other sensor shares.

Two sensors share a mode if they are coherent at its peak. Equal frequencies are not enough: twin
stays have them, and yet one can slacken alone.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from spanwise.monitoring import tracking
from spanwise.monitoring.channels import sensor_of
from spanwise.monitoring.tracking import Track
from spanwise.signals.peaks import find_peaks
from spanwise.signals.spectra import FIRST_BIN, hann, transform
from spanwise.signals.types import Record

_SEGMENTS = 32
"""The fewest segments that are averaged, so that coherence can be told from chance."""
_CLEAR_PEAK = 8
"""A peak's least height, as a multiple of the spectrum around it."""
_MOST_PEAKS = 8
_SHARED = 0.5
"""The coherence from which a peak is shared."""
_MOST_AXES = 3


def shared_peaks(records: Sequence[Record], candidates: Collection[str]) -> dict[str, list[float]]:
    """Return those candidates whose peaks are mostly their own, with the frequencies of the rest.

    The records have the same channels. The axes of one sensor do not count as sharing.
    """
    names = records[0].channels
    axes = Counter(map(sensor_of, names))
    places = np.array([sensor_of(n) if axes[sensor_of(n)] <= _MOST_AXES else n for n in names])
    if len(set(places)) < 2:
        return {}
    length = _segment_length(records)
    lines = np.concatenate([_lines(record, length) for record in records], axis=1)
    power = np.maximum((np.abs(lines) ** 2).mean(axis=1), 1e-300)
    found = {}
    for row, name in enumerate(names):
        if name not in candidates or not (peaks := _peaks(power[row]))[0].size:
            continue
        bins, heights = peaks
        others = np.flatnonzero(places != places[row])
        at_peaks = lines[:, :, bins]
        cross = (at_peaks[others] * at_peaks[row].conj()).mean(axis=1)
        coherence = np.abs(cross) ** 2 / power[row, bins] / power[others][:, bins]
        shared = coherence.max(axis=0) > _SHARED
        if heights[~shared].sum() > heights[shared].sum():
            found[name] = (bins[shared] * records[0].rate_hz / length).tolist()
    return found


def identify(records: Sequence[Record], name: str, shared_hz: Sequence[float]) -> list[Track]:
    """Return one member's own modes, each named for it. `shared_hz` are the structure's."""
    row = records[0].channels.index(name)
    alone = [replace(r, channels=(name,), samples=r.samples[row : row + 1]) for r in records]
    tracks = tracking.identify_modes(alone)
    near_hz = 1.5 * records[0].rate_hz / _segment_length(records)
    own = [track for track in tracks if all(abs(track.hz - hz) > near_hz for hz in shared_hz)]
    for number, track in enumerate(own, 1):
        track.name = f"{name} mode {number}"
        track.avoid_hz += [other.hz for other in tracks if other not in own]
    return own


def _segment_length(records: Sequence[Record]) -> int:
    shortest = min(record.samples.shape[1] for record in records)
    return max(shortest // max(4, math.ceil(_SEGMENTS / len(records))), 2)


def _lines(record: Record, length: int) -> np.ndarray:
    """Return the spectral lines of a record's segments, as (channels, segments, bins)."""
    count = record.samples.shape[1] // length
    samples = tracking.detrend(record.samples)[:, : length * count]
    return transform(samples.reshape(len(samples), count, length), hann)


def _peaks(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bins of a spectrum's lowest clear peaks, and the log of each one's height."""
    bins, prominences = find_peaks(np.log(power), prominence=np.log(_CLEAR_PEAK) / 1.5)
    floor = ndimage.percentile_filter(power, 25, max(power.size // 8, 9))
    clear = (bins >= FIRST_BIN) & (power[bins] > _CLEAR_PEAK * floor[bins])
    return bins[clear][:_MOST_PEAKS], prominences[clear][:_MOST_PEAKS]
