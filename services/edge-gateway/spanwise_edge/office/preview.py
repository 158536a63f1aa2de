"""How often a limit would have fired on the stored history.

A history of more than 100,000 values is judged by the least and greatest value of each step, so
no breach of `above` or `below` is missed, but two that are close may count as one.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.orders.site import LimitPreview
from spanwise.monitoring.detectors.limits import Bound, applies
from spanwise.monitoring.settings import Limit
from spanwise.signals import units
from spanwise_edge.archive import Archive, series

_MOST_CHANNELS = 200


def preview(archive: Archive, asked: LimitPreview, clear_s: float) -> dict[str, Any]:
    """Return, for each rule of each limit and each of its channels, the count of `episodes`.

    Each row also has the span of history that was tried, and when the `last` episode began.
    """
    latest = {  # a channel's history is in the unit that it last sent
        (sensor.structure, channel): (sensor, unit)
        for sensor in sorted(archive.sensors(), key=lambda sensor: (sensor.heard, sensor.last))
        for name, unit in zip(sensor.channels, sensor.units, strict=True)
        for channel in [f"{sensor.sensor}/{name}" if sensor.kind == "vibration" else sensor.sensor]
    }
    tried = [
        (index, limit, sensor, channel)
        for index, limit in enumerate(asked.limits)
        for (structure, channel), (sensor, unit) in sorted(latest.items())
        if applies(limit, structure, channel, unit)
    ]
    if len(tried) > _MOST_CHANNELS:
        raise BadInput(f"a preview tries {_MOST_CHANNELS} channels at most: name a structure")
    rows = []
    for index, limit, sensor, channel in tried:
        history = series.read(archive, sensor.structure, channel, most=series.MOST)
        for bound, heights in _heights(limit, history, sensor.kind == "vibration"):
            starts = _episode_starts(history, bound.is_broken(heights), clear_s)
            where = {"limit": index, "structure": sensor.structure, "channel": channel}
            span = {"from": float(history.t[0]), "to": float(history.t[-1])}
            fired = {"episodes": len(starts), "last": float(starts[-1]) if len(starts) else None}
            rows.append(where | {"rule": bound.rule} | span | fired)
    return {"channels": rows}


def _heights(
    limit: Limit, history: series.Series, vibrates: bool
) -> Iterator[tuple[Bound, np.ndarray]]:
    """Yield each rule of a limit, with the values that the live detector compares with it."""
    if not len(history.t):
        return
    low, mean, high = (
        units.to_si(values, history.unit)[0] for values in (history.min, history.mean, history.max)
    )
    if limit.above is not None:
        yield Bound(limit, "above"), high
    if limit.below is not None:
        yield Bound(limit, "below"), -low
    if limit.peak is not None:
        # The steps of a short record are too brief to show where a channel rests.
        minute = np.unique(history.t // 60, return_inverse=True)[1]
        means = np.bincount(minute, mean * history.count) / np.bincount(minute, history.count)
        rest = means[minute] if vibrates else 0.0
        yield Bound(limit, "peak"), np.maximum(high - rest, rest - low)
    if limit.change is not None:
        low, high = (mean, mean) if vibrates else (low, high)
        first = np.searchsorted(history.t, history.t - 1.02 * limit.within_s)
        rise, fall = high + _running_max(-low, first), _running_max(high, first) - low
        yield Bound(limit, "change"), np.maximum(rise, fall)


def _running_max(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Return the maximum of `values[first[i] : i + 1]` for each `i`, by doubling the window."""
    last = np.arange(len(values))
    result, widest, width = values.copy(), values, 1
    while (fits := last - first + 1 >= width).any():
        result[fits] = np.maximum(widest[first[fits]], widest[last[fits] - width + 1])
        widest, width = np.maximum(widest[:-width], widest[width:]), 2 * width
    return result


def _episode_starts(history: series.Series, is_broken: np.ndarray, clear_s: float) -> np.ndarray:
    """Return when each episode began. One ends after `clear_s` of values within the limit."""
    t, broken = history.t, np.flatnonzero(is_broken)
    first_calm, next_broken = broken[:-1] + 1, broken[1:]
    # A step of several values lasts until the next.
    calm_until = t[next_broken - (history.count[next_broken - 1] == 1)]
    has_cleared = (first_calm < next_broken) & (calm_until - t[first_calm] >= clear_s - 1e-4)
    return t[np.concatenate([broken[:1], next_broken[has_cleared]])]
