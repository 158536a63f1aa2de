"""Keeps one cable's tension as a channel, from the harmonics of each ten minutes."""

import math
from collections.abc import Sequence

import numpy as np

from spanwise.analysis.cables import LEAST_HARMONICS, Tension, tension
from spanwise.analysis.settings import GaugedCable
from spanwise.durations import DAY_S
from spanwise.errors import BadInput
from spanwise.signals.modes import find_modes
from spanwise.signals.types import Measurement, Reading
from spanwise.signals.units import in_si
from spanwise_edge.analysis import stored
from spanwise_edge.analysis.job import SLOT_S, Job, Progress, Turn, next_slot
from spanwise_edge.analysis.stored import ChannelReader, StoredChannel

UNIT = "kN"
_HISTORY_S = DAY_S
_LEAST_S = 60
_MOST_MISSES = 6


class CableProgress(Progress):
    cable: GaugedCable | None = None
    """The settings that the stored tensions hold for."""
    misses: int = 0
    """How many slots in a row have given no tension."""


class CableChannel(Job[CableProgress]):
    kind = "cable"

    def __init__(self, name: str, settings: GaugedCable, recipe: str) -> None:
        super().__init__(name, [settings.source], recipe, CableProgress())
        self._cable = settings

    def advance(self, reader: ChannelReader, sources: Sequence[StoredChannel]) -> Turn | None:
        [source], saved = sources, self.saved
        if source.rate_hz is None:
            raise BadInput(f"{source.channel} sends single readings, and a cable needs vibration")
        if saved.recipe != self.recipe:
            return self._take_new_settings(reader, source)
        if (slot := next_slot(reader, source, saved.until)) is None:
            if saved.misses >= _MOST_MISSES:
                raise BadInput(
                    f"{source.channel} shows fewer than {LEAST_HARMONICS} harmonics, "
                    f"or sends under {_LEAST_S} s of vibration in ten minutes"
                )
            return None
        t, values = reader.values(source, *slot)
        saved.until, turn = slot[1], Turn(behind=True)
        found = self._tension(t, values)
        saved.misses = 0 if found else saved.misses + 1
        if found:
            reading = Reading(slot[1], found.tension_kn, UNIT)
            turn.chunks = [
                stored.results(reader.structure, self.name, UNIT, [slot[1]], [reading.value])
            ]
            if slot[1] > (saved.history_until or -math.inf):
                turn.news = [Measurement(reader.structure, self.name, in_si(reading))]
        return turn

    def _tension(self, t: np.ndarray, values: np.ndarray) -> Tension | None:
        step_s = (t[-1] - t[0]) / (len(t) - 1) if len(t) > 1 else 0
        if round(np.isfinite(values).sum() * step_s) < _LEAST_S:
            return None
        return tension(self._cable, find_modes(values, 1 / step_s))

    def _take_new_settings(self, reader: ChannelReader, source: StoredChannel) -> Turn:
        """Scale the history to a corrected length or mass. Any other change starts it again."""
        old, new, own = self.saved.cable, self._cable, reader.source(self.name)
        turn, until = Turn(erase=True, behind=True), max(source.first, source.end - _HISTORY_S)
        if own and old and (old.source, old.ends) == (new.source, new.ends):
            t, values = reader.values(own, own.first, own.end)
            values = values * new.mass_kg_m / old.mass_kg_m * (new.length_m / old.length_m) ** 2
            turn.chunks = [stored.results(reader.structure, self.name, UNIT, t, values)]
            until = self.saved.until or until
        self.saved = CableProgress(
            recipe=self.recipe, cable=new, until=until, history_until=source.end - SLOT_S
        )
        return turn
