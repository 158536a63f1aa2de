"""Places things on a plain drawing: structures by their coordinates, and sensors by position."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from spanwise.analysis.layouts import Layout
from spanwise.errors import BadInput, Conflict
from spanwise.monitoring.channels import sensor_of
from spanwise.settings import parse
from spanwise.structure_pages.source import Channel, Source

_LEAST_DEGREES = 0.01
"""About a kilometre, so that one structure alone stands in the middle."""


@dataclass(frozen=True)
class Sketch:
    """A structure's supports and sensors, each at a share of its length or height."""

    upright: bool
    supports: Mapping[float, float]
    """The share of each support, by its position in metres."""
    sensors: Sequence[tuple[float, str, Channel | None]]


def sensors(source: Source, channels: Sequence[Channel]) -> Sketch | None:
    """Return the sketch of a structure whose site settings give it a layout."""
    with suppress(Conflict, BadInput, KeyError, TypeError):
        layout = parse(Layout, source.site().settings["analysis"][source.name]["layout"], "layout")
        first, length = layout.supports_m[0], layout.supports_m[-1] - layout.supports_m[0]
        placed = []
        for name, at in sorted(layout.sensors_m.items(), key=lambda item: item[1]):
            own = [each for each in channels if name in (each.name, sensor_of(each.name))]
            worst = min(own, key=lambda each: each.judged, default=None)
            placed.append(((at - first) / length, name, worst))
        supports = {at: (at - first) / length for at in layout.supports_m}
        return Sketch(layout.form == "storeys", supports, placed)
    return None


def plan(coordinates: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return each latitude and longitude as shares from the left and the top of a drawing.

    North is up. Each axis is stretched to fill the drawing, so distances are not to scale.

    >>> plan([(30, 110), (32, 120), (31, 112)])
    [(0.0, 1.0), (1.0, 0.0), (0.2, 0.5)]
    """
    if not coordinates:
        return []
    north, east = np.transpose(coordinates).astype(float)
    if np.ptp(east) > 180 and np.ptp(east % 360) < np.ptp(east):  # across the date line
        east %= 360
    x, y = (
        0.5 + (each - (each.min() + each.max()) / 2) / max(np.ptp(each), _LEAST_DEGREES)
        for each in (east, -north)
    )
    return list(zip(x.round(4).tolist(), y.round(4).tolist(), strict=True))
