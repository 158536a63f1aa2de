"""Captures one structure's events for one task. The archive itself is the pre-event buffer.

An event is logged as open the moment that it triggers, so a restart carries on with it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spanwise.federation.tasks.response import ResponseModel
from spanwise.node.store import state
from spanwise.signals.types import Record
from spanwise_edge.analysis.stored import first_time, pieces
from spanwise_edge.archive import Archive
from spanwise_edge.archive.streams import Sensor
from spanwise_edge.learning.models import channels
from spanwise_edge.learning.models.response import events
from spanwise_edge.learning.models.response.events import Event

GAP_S = 2.0
"""The silence that ends an event: many loggers send only while they are shaken."""
_EDGE_S = 0.5

_REST_S = 10.0
"""Of earlier data, from which a scan takes each input's rest."""
_SCAN_SAMPLES = 60_000
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 5.0, 150.0
_SILENT_BLOCKS = 2.5


@dataclass(frozen=True)
class Extent:
    """How far an event has come, and how strong it is."""

    end: float
    cut: bool
    """The data begins or stops in the midst of shaking, so part of the cause is unknown."""
    strength: float


def crossings(record: Record, settings: ResponseModel) -> np.ndarray:
    """Return the times at which an input is further from its median than its trigger."""
    levels = np.array([[channel.trigger_level] for channel in settings.inputs])
    return _times(record, (_from_rest(record, settings) > levels).max(axis=0))


def extent(record: Record, settings: ResponseModel, start: float) -> Extent | None:
    """Return how far `record` shows the event whose pre-event time begins at `start`."""
    shaking = crossings(record, settings)
    shaking = shaking[shaking > start + settings.pre_event_s - 1.5 / record.rate_hz]
    if not len(shaking):
        return None
    heard = _times(record, np.isfinite(channels.select(record, settings.inputs)).any(axis=0))
    run_ends = np.append(heard[:-1][np.diff(heard) > max(GAP_S, 2 / record.rate_hz)], heard[-1])
    stops = float(run_ends[run_ends >= shaking[0]][0])
    shaking = shaking[shaking <= stops]
    last = float(np.append(shaking[:-1][np.diff(shaking) > settings.post_event_s], shaking[-1])[0])
    before = heard[(heard < shaking[0]) & (heard >= shaking[0] - _EDGE_S)]
    end = min(last + settings.post_event_s, stops + 1 / record.rate_hz, start + settings.longest_s)
    began_unheard = len(before) < _EDGE_S * record.rate_hz / 2 and settings.pre_event_s > 0
    ran_out = stops > start + settings.longest_s - _EDGE_S
    ended_unheard = stops - last < min(_EDGE_S, settings.post_event_s / 2) and not ran_out
    during = slice(*(round((t - record.start) * record.rate_hz) for t in (shaking[0], end)))
    scales = np.array([[channel.scale] for channel in settings.inputs])
    strength = np.nanmax((_from_rest(record, settings) / scales)[:, during], initial=0)
    return Extent(end, began_unheard or ended_unheard, float(strength))


def _from_rest(record: Record, settings: ResponseModel) -> np.ndarray:
    samples = channels.select(record, settings.inputs)
    for row in samples:
        if len(known := row[np.isfinite(row)]):
            row -= np.median(known)
    return np.abs(samples)


def _times(record: Record, where: np.ndarray) -> np.ndarray:
    return record.start + np.flatnonzero(where) / record.rate_hz


class Capture:
    """Finds and stores the events of one structure, for one task."""

    def __init__(
        self, archive: Archive, task: str, settings: ResponseModel, structure: str
    ) -> None:
        self._archive = archive
        self._task = task
        self._settings = settings
        self._structure = structure
        self._key = f"events/{task}/{structure}"
        self._events: list[Event] = []
        self._revision: int | None = None
        self._caught_up = False
        self._block_s = 0.0

    def note(self, blocks: Sequence[Record]) -> None:
        """Remember the longest message so far, which is how long the next may take to come."""
        self._block_s = max(self._block_s, *(block.duration_s for block in blocks))

    def scan(self, start: float, end: float) -> None:
        """Open an event at the first trigger in this range that no event covers yet."""
        settings, own = self._settings, self._sensors(inputs_only=True)
        names = [sensor.sensor for sensor in own]
        for low, high in pieces(self._archive, self._structure, names, start, end, _step_s(own)):
            record = self._archive.record(self._structure, low - _REST_S, high, names)
            if record is None:
                continue
            times = crossings(record, settings)
            known = [event for event in self._known() if event.end > low]
            for t in times[times >= low - 1e-6].tolist():
                if not any(event.start <= t < event.end for event in known):
                    first = t - settings.pre_event_s
                    opened = Event(
                        0, self._structure, first, first + settings.longest_s, events.OPEN
                    )
                    known.insert(0, events.put(self._archive, self._task, opened))

    def open_events(self) -> list[Event]:
        return sorted((e for e in self._known() if e.state == events.OPEN), key=lambda e: e.start)

    def outcome(self, event: Event) -> tuple[Event, bool]:
        """Return the open event as far as it has come, and whether it is over."""
        settings, sensors = self._settings, self._sensors(inputs_only=False)
        names = [sensor.sensor for sensor in sensors]
        record = self._archive.record(self._structure, event.start - _REST_S, event.end, names)
        found = extent(record, settings, event.start) if record else None
        if found is None:
            end = event.start + settings.pre_event_s + 1
            return replace(event, end=end, state=events.INCOMPLETE, strength=0.0), True
        wait_s = _SILENT_BLOCKS * (self._block_s or math.inf)
        wait_s = min(max(wait_s, _SHORTEST_WAIT_S), _LONGEST_WAIT_S)
        now, beyond = self._archive.clock(), found.end + GAP_S
        over = all(s.last > beyond or abs(now - s.heard) > wait_s for s in sensors)
        outcome = events.INCOMPLETE if found.cut else events.LEARNED
        return replace(event, end=found.end, state=outcome, strength=found.strength), over

    def close(self, opened: Event, final: Event) -> None:
        events.put(self._archive, self._task, final, before=opened)
        events.prune(self._archive, self._task, self._structure)
        self.scan(final.end, opened.end)

    def catch_up(self) -> bool:
        """Scan a little of what came before the task, by import, or just ahead of a crash.

        Return whether there is more.
        """
        own, imports = self._sensors(inputs_only=True), self._archive.imports(self._structure)
        if not own:
            return False
        with self._archive.database.read() as db:
            kept = state.get(db, self._key, {"to": min(s.first for s in own), "imports": 0})
        start = min([kept["to"], *(first for first, _ in imports[kept["imports"] :])])
        names = [sensor.sensor for sensor in own]
        last, step_s = max(sensor.last for sensor in own), _step_s(own)
        # Live data has been scanned already, so once level it is enough to follow in long strides.
        if last - start < (step_s if self._caught_up else 1e-6) and len(imports) == kept["imports"]:
            self._caught_up = True
            return False
        start = min(last, first_time(self._archive, self._structure, names, start))
        end = min(last, start + step_s)
        self.scan(start, end)
        with self._archive.database.write() as db:
            state.put(db, self._key, {"to": end, "imports": len(imports)})
        self._caught_up = end >= last
        return not self._caught_up

    def _known(self) -> list[Event]:
        revision = self._archive.labelled_revision(self._task)
        if revision != self._revision:
            self._events = events.stored_events(self._archive, self._task, self._structure)
            self._revision = revision
        return self._events

    def _sensors(self, inputs_only: bool) -> list[Sensor]:
        wanted = (*self._settings.inputs, *(() if inputs_only else self._settings.outputs))
        return events.sensors(self._archive, self._structure, wanted)


def _step_s(sensors: list[Sensor]) -> float:
    return _SCAN_SAMPLES / max((sensor.rate_hz or 1 for sensor in sensors), default=1)
