"""Counts one detail's load cycles as its data comes, and keeps Miner's sum as a channel."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from spanwise.analysis.fatigue import Cycles, Rainflow
from spanwise.analysis.settings import GaugedDetail
from spanwise.signals import units
from spanwise.signals.types import Measurement, Reading
from spanwise_edge.analysis import stored
from spanwise_edge.analysis.job import Job, Progress, Turn, next_slot
from spanwise_edge.analysis.stored import ChannelReader, StoredChannel

UNIT = "1"
_BIN_RATIO = 1.02
"""Each bin of ranges is this much above the last, so a few hundred hold a lifetime's cycles."""


class FatigueProgress(Progress):
    since: float | None = None
    unit: str = ""
    """The SI unit of the ranges."""
    counter: Rainflow = Field(default_factory=Rainflow)
    bins: dict[int, float] = {}
    damage: float = 0
    """Miner's sum of the closed cycles, from their exact ranges."""

    def closed_cycles(self) -> Cycles:
        ranges = _BIN_RATIO ** np.array(list(self.bins), float)
        return Cycles(ranges, np.array(list(self.bins.values())))


class FatigueChannel(Job[FatigueProgress]):
    kind = "fatigue"
    is_judged = False

    def __init__(self, name: str, settings: GaugedDetail, recipe: str) -> None:
        super().__init__(name, [settings.source], recipe, FatigueProgress())
        self._detail = settings

    def advance(self, reader: ChannelReader, sources: Sequence[StoredChannel]) -> Turn | None:
        [source], detail = sources, self._detail
        detail.damage(Cycles(np.empty(0), np.empty(0)), source.unit)  # refuses any other unit
        if self.saved.recipe != self.recipe:
            return self._take_new_settings(source)
        saved = self.saved
        if (slot := next_slot(reader, source, saved.until)) is None:
            return None
        values, saved.unit = units.to_si(reader.values(source, *slot)[1], source.unit)
        closed = saved.counter.add(values)
        saved.damage += detail.damage(closed, saved.unit)
        saved.bins = _added(saved.bins, closed)
        saved.since, saved.until = saved.since or slot[0], slot[1]
        reading = Reading(slot[1], self.damage, UNIT)
        chunk = stored.results(reader.structure, self.name, UNIT, [reading.t], [reading.value])
        return Turn([chunk], [Measurement(reader.structure, self.name, reading)], behind=True)

    @property
    def damage(self) -> float:
        """Miner's sum, with the ranges that are still open as half cycles."""
        saved = self.saved
        still_open = self._detail.damage(saved.counter.open_cycles(), saved.unit or "Pa")
        return saved.damage + still_open

    def summary(self, unit: str) -> dict[str, Any]:
        """Return Miner's sum, and the cycles as [range, count] in `unit`."""
        saved = self.saved
        bins = sorted(_added(saved.bins, saved.counter.open_cycles()).items())
        cycles = [[units.from_si(_BIN_RATIO**number, unit), count] for number, count in bins]
        span = {"from": saved.since, "to": saved.until}
        return {"unit": unit, "damage": self.damage, "cycles": cycles} | span

    def _take_new_settings(self, source: StoredChannel) -> Turn:
        """Count again if all the data is still there. If not, the cycles so far still count."""
        saved = self.saved
        if saved.since is None or source.first <= saved.since + 1:
            self.saved = FatigueProgress(recipe=self.recipe)
            return Turn(erase=True, behind=True)
        saved.recipe = self.recipe
        saved.damage = self._detail.damage(saved.closed_cycles(), saved.unit)
        return Turn(behind=True)


def _added(bins: dict[int, float], cycles: Cycles) -> dict[int, float]:
    numbers = np.rint(np.log(cycles.ranges) / np.log(_BIN_RATIO)).astype(int)
    distinct, index = np.unique(numbers, return_inverse=True)
    total = Counter(bins)
    total.update(
        dict(zip(distinct.tolist(), np.bincount(index, cycles.counts).tolist(), strict=True))
    )
    return dict(total)
