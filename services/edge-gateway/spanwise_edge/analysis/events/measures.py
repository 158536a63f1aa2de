"""Measures an event from the archive, as far as the data for each measure has come."""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from spanwise.analysis import events as library
from spanwise.analysis.changes import FrequencyChange, frequency_changes
from spanwise.analysis.trigger import LEAST_RATE_HZ
from spanwise.durations import DAY_S
from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals import units
from spanwise.signals.modes import find_modes
from spanwise_edge.analysis import stored
from spanwise_edge.analysis.events.store import ChannelPeaks, Event, Offset
from spanwise_edge.archive import Archive

_FIRST_COMPARISON_S = 120
_LEAST_COMPARISON_S = 20
_GAUGE_STEPS = 1.5
"""A slow gauge is read this many of its intervals to each side, which holds at least one value."""


class Available(NamedTuple):
    """How much of the data after an event is there."""

    vibration_s: float
    gauges: tuple[str, ...]
    is_all: bool


class Measures:
    """The measures of one structure's events."""

    def __init__(self, archive: Archive, settings: MonitorSettings, structure: str) -> None:
        self._archive = archive
        self._reader = stored.ChannelReader(archive, structure)
        sensors = archive.sensors(structure)
        fast = [each for each in sensors if (each.rate_hz or 0) >= LEAST_RATE_HZ]
        self._shaken = stored.channels_in_role(settings, fast, "vibration", "member")
        self._modal = stored.channels_in_role(settings, fast, "vibration")
        self._gauges = stored.channels_in_role(settings, sensors, "gauge")

    def peaks(self, event: Event) -> list[ChannelPeaks]:
        """Return the peaks of every channel of vibration, the strongest first."""
        found = []
        for sensor in dict.fromkeys(self._shaken.values()):
            span = event.start - 1, event.end + 1
            if (record := self._archive.record(event.structure, *span, [sensor.sensor])) is None:
                continue
            present = np.flatnonzero(np.isfinite(record.samples).any(axis=0))
            last = record.start + present.max(initial=0) / record.rate_hz
            peaks = library.peaks(record, event.start, min(event.end, last - 1))
            for own, unit in zip(sensor.channels, sensor.sent_units, strict=True):
                key = f"{sensor.sensor}/{own}"
                if (name := key.removesuffix("/")) in self._shaken and key in peaks:
                    sent = asdict(peaks[key]) | {"peak": units.from_si(peaks[key].peak, unit)}
                    found.append(ChannelPeaks(name=name, unit=unit, **sent))
        return sorted(found, key=lambda each: (-(each.acceleration_ms2 or 0), -each.peak))

    def available(self, event: Event) -> Available:
        """Return what a comparison could use now. It changes only when a new one is worthwhile."""
        now, live = self._archive.clock(), list(self._modal.values())
        after_s = max((sensor.last - event.end for sensor in live), default=library.MODES_S)
        sending = [s.last - event.end for s in live if abs(now - s.heard) < stored.STOPPED_S]
        if sending and (least_s := min(sending)) < library.MODES_S:
            after_s = _FIRST_COMPARISON_S if least_s >= _FIRST_COMPARISON_S else 0
        gauges = {
            name: s for name, s in self._gauges.items() if s.first < event.start < s.last + DAY_S
        }
        ready = tuple(name for name, s in gauges.items() if s.last >= event.end + library.MARGIN_S)
        is_all = after_s >= library.MODES_S and len(ready) == len(gauges)
        return Available(min(after_s, library.MODES_S), ready, is_all)

    def offsets(self, event: Event, gauges: tuple[str, ...]) -> list[Offset]:
        found = []
        for name in gauges:
            with self._archive.database.read() as db:
                source = stored.find(db, event.structure, name)
            margin_s = library.MARGIN_S + _GAUGE_STEPS * source.step_s
            earlier = library.EARLIER_COMPARISONS * event.extreme
            first = event.start - margin_s - earlier * (event.end - event.start + margin_s)
            t, values = self._reader.values(source, first, event.end + margin_s)
            sides = t, values, event.start, event.end, margin_s
            if (offset := library.residual_offset(*sides)) is not None:
                scatter = library.offset_scatter(*sides) if event.extreme else None
                found.append(Offset(name=name, unit=source.unit, offset=offset, scatter=scatter))
        return found

    def frequencies(self, event: Event, after_s: float) -> list[FrequencyChange]:
        if after_s < _LEAST_COMPARISON_S:
            return []
        start, end = event.start - library.MODES_S, event.end + after_s
        if (record := stored.modal_record(self._archive, self._modal, start, end)) is None:
            return []
        sides = library.between(record, start, event.start), library.between(record, event.end, end)
        return frequency_changes(*(find_modes(side.samples, record.rate_hz) for side in sides))
