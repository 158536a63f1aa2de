"""The band in which a gauge's readings were expected, for its charts here and at the cloud."""

import zlib
from typing import NamedTuple

import numpy as np

from spanwise.signals import units
from spanwise.structure_pages.channel_chart import Band
from spanwise_edge.monitoring.service import MonitoringService


class BandSpan(NamedTuple):
    """The time from the start of a gauge's baseline to its last judgement."""

    start: float
    end: float
    baseline: int
    """A number that changes with the baseline."""


class Bands:
    """The expected bands of a gateway's gauges."""

    def __init__(self, monitor: MonitoringService) -> None:
        self._monitor = monitor

    def spans(self, structure: str) -> dict[str, BandSpan]:
        """Return the span of each gauge that has been judged."""
        if structure not in self._monitor.structures():
            return {}
        channels = self._monitor.channels(structure)
        with self._monitor.runner(structure) as runner:
            baselines = dict(runner.monitor.baselines)
        return {
            each.name: BandSpan(
                own.start, each.judged_t, zlib.crc32(own.model_dump_json().encode())
            )
            for each in channels
            if each.role == "gauge" and each.judged_t and (own := baselines.get(each.name))
        }

    def at(
        self, structure: str, channel: str, t: np.ndarray, unit: str
    ) -> tuple[Band | None, list[str]]:
        """Return the band at those of the times that it covers, and notes on the gauge."""
        if (span := self.spans(structure).get(channel)) is None:
            return None, []
        t = t[(t >= span.start) & (t <= span.end)]
        with self._monitor.runner(structure) as runner:
            found = runner.monitor.outlook(channel, t.tolist())
        if found is None:
            return None, []
        low, high = (units.from_si(np.array(edge), unit) for edge in (found.low, found.high))
        return Band(t, low, high), found.notes
