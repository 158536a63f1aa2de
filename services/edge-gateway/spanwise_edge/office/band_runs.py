"""Chooses the hours of gauges' expected bands that the cloud lacks, for a batch of trends.

A band exists only once its gauge has a baseline, which may be long after its readings were sent.
So each gauge has a cursor of its own, which moves from the start of its baseline to the present.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from spanwise.errors import NotFound
from spanwise.federation.trends import BAND_HOURS, BandRun, Changes
from spanwise_edge.archive import Archive, series
from spanwise_edge.monitoring.bands import Bands, BandSpan

Cursors = dict[str, dict[str, tuple[int, int]]]
"""By structure and gauge: its baseline's number, and the first hour that has not been sent."""
Due = tuple[str, str, BandSpan, range]
_BATCH_HOURS = 3 * BAND_HOURS
_LOOKS_AN_HOUR = 4


def due(bands: Bands, structures: Iterable[str], cursors: Cursors) -> list[Due]:
    """Return each gauge's whole hours that have been judged and not sent, the fewest first."""
    found = []
    for structure in structures:
        for channel, span in bands.spans(structure).items():
            baseline, first = cursors.get(structure, {}).get(channel, (None, 0))
            first = first if baseline == span.baseline else int(span.start // 3600)
            if hours := range(first, int(span.end // 3600)):
                found.append((structure, channel, span, hours))
    return sorted(found, key=lambda each: len(each[3]))


def is_backlog(waiting: Iterable[Due]) -> bool:
    return any(len(hours) > BAND_HOURS for *_, hours in waiting)


def take(
    archive: Archive, bands: Bands, waiting: Iterable[Due], cursors: Cursors
) -> dict[str, Changes]:
    """Return what fits one batch, by structure, and move the cursors past it."""
    news: dict[str, Changes] = defaultdict(Changes)
    room = _BATCH_HOURS
    for structure, channel, span, hours in waiting:
        hours, own = hours[:BAND_HOURS], cursors.setdefault(structure, {})
        if (room := room - len(hours)) < 0:
            break
        if channel not in own or own[channel][0] != span.baseline:
            news[structure].relearned += [channel]
        own[channel] = span.baseline, hours.stop
        with suppress(NotFound):  # it has been erased
            if run := _run(archive, bands, structure, channel, hours):
                news[structure].bands += [run]
    return news


def _run(
    archive: Archive, bands: Bands, structure: str, channel: str, hours: range
) -> BandRun | None:
    """Return the band of the hours that hold readings, to a hundredth of its width or better."""
    span = 3600 * hours.start, 3600 * hours.stop
    read = series.read(archive, structure, channel, *span, _LOOKS_AN_HOUR * len(hours))
    band, _ = bands.at(structure, channel, read.t, read.unit)
    if band is None:
        return None
    edges = np.full((2, len(hours)), np.nan)
    at = (band.t // 3600).astype(int) - hours.start
    np.fmin.at(edges[0], at, band.low)
    np.fmax.at(edges[1], at, band.high)
    values = [_rounded(low, high) for low, high in edges.T.tolist()]
    run = BandRun(channel=channel, unit=read.unit, hour=hours.start, values=values)
    return run if any(values) else None


def _rounded(low: float, high: float) -> tuple[float, float] | None:
    if not 0 < high - low < 1e300:
        return None
    digits = 2 - math.floor(math.log10(high - low))
    return round(low, digits), round(high, digits)
