"""Captures every structure's events, with no settings.

An extreme event is committed at once, with its incident. Ordinary ones wait in memory, and are
committed with the triggers' state every ten minutes: after a crash they are found again.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence

from spanwise.analysis.changes import largest_fall
from spanwise.analysis.trigger import LEAST_RATE_HZ, LONGEST_S, QUIET_S, SensorEvent, Trigger
from spanwise.durations import DAY_S
from spanwise.errors import Unavailable
from spanwise.federation import reports
from spanwise.monitoring.findings import Cause
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.store import state
from spanwise.node.store.database import Connection
from spanwise.signals.types import Measurement, Reading, Record
from spanwise_edge.analysis import stored
from spanwise_edge.analysis.events import findings, store
from spanwise_edge.analysis.events.measures import Available, Measures
from spanwise_edge.analysis.events.store import Event
from spanwise_edge.analysis.events.triggers import MOST_MISSED_S, SensorTrigger
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.incidents import store as incident_store
from spanwise_edge.incidents.service import Incidents

log = logging.getLogger(__name__)

COUNT, VELOCITY = "events.count", "events.velocity"
SLOT_S = 600
"""Events are counted over this long, and committed as often."""
_STEP_S = 2.0
_SETTLE_S = 15
"""An event is measured once the data has gone this far beyond it, for gauges and slower sensors."""
_ORDINARY_CHANNELS = 16
_LONGEST_WAIT_S = 2 * DAY_S
_MOST_EMPTY_SLOTS = 6


class Events:
    """A gateway's events. Ingest calls `listen`, and a loop `step`.

    `computed` is told of the counts once they are stored. With `shared`, the cloud hears of the
    events whose waveforms are kept.
    """

    def __init__(
        self,
        archive: Archive,
        incidents: Incidents,
        settings: Callable[[], MonitorSettings],
        computed: Callable[[list[Measurement]], None] = lambda counts: None,
        shared: bool = False,
    ) -> None:
        self._archive = archive
        self._incidents = incidents
        self._settings = settings
        self._computed = computed
        self._shared = shared
        self._lock = threading.RLock()
        self._triggers: dict[str, dict[str, SensorTrigger]] = defaultdict(dict)
        self._compared: dict[str, Available] = {}
        self._saved_at = archive.clock()
        self._stored_at_start = [
            each for each in archive.sensors() if (each.rate_hz or 0) >= LEAST_RATE_HZ
        ]
        with archive.database.read() as db:
            self._held = {event.id: event for event in store.listed(db, complete=False)}
            """The events that are unsaved or may still change."""

    def listed(self, structure: str | None, extreme: bool | None, limit: int) -> list[Event]:
        """Return events, the newest first."""
        with self._lock, self._archive.database.read() as db:
            saved = store.listed(db, limit=limit, structure=structure, extreme=extreme)
            every = {event.id: event for event in saved} | self._held
        fitting = [
            event
            for event in every.values()
            if structure in (None, event.structure) and extreme in (None, event.extreme)
        ]
        return sorted(fitting, key=lambda event: -event.start)[:limit]

    def get(self, event_id: str) -> Event:
        with self._lock, self._archive.database.read() as db:
            return self._held.get(event_id) or store.get(db, event_id)

    def is_urgent(self, item: Measurement) -> bool:
        """Return whether a measurement may be part of an extreme event, and so must not wait."""
        own = self._triggers.get(item.structure, {}).get(item.sensor)
        if own is None or not isinstance(item.value, Record):
            return False
        return own.live.may_be_extreme(own.vibration(item.value))

    def listen(self, items: Sequence[Measurement]) -> None:
        with self._lock:
            self._catch_up()
            by_sensor = defaultdict(list)
            for item in items:
                if isinstance(item.value, Record) and item.value.rate_hz >= LEAST_RATE_HZ:
                    by_sensor[item.structure, item.sensor].append(item.value)
            for name, records in by_sensor.items():
                own = self._trigger(*name)
                for record in own.joined(records):
                    self._merge(*name, own.add(record))
            self._raise_extreme()

    def forget(self, structure: str, sensor: str) -> None:
        """Have a sensor's trigger learn its levels afresh, since its scale has changed."""
        with self._lock:
            if own := self._triggers[structure].get(sensor):
                self._merge(structure, sensor, own.finish())
                own.live = Trigger(second=own.live.second)

    def take_unread(self) -> list[Sensor]:
        """Return, once, the sensors whose data was stored before the start."""
        unread, self._stored_at_start = self._stored_at_start, []
        return unread

    def read(self, sensor: Sensor, until: float, most_s: float) -> None:
        """Judge at most `most_s` of a sensor's stored data, up to a time."""
        with self._lock:
            news = self._trigger(sensor.structure, sensor.sensor).catch_up(until, most_s)
            self._merge(sensor.structure, sensor.sensor, news)

    def step(self) -> float:
        """End the events of silent sensors, measure those that are over, and save when due."""
        with self._lock:
            self._catch_up()
            for structure, triggers in self._triggers.items():
                for sensor, own in triggers.items():
                    self._merge(structure, sensor, own.finish() if own.is_silent else [])
            self._raise_extreme()
            waiting = [e for e in self._held.values() if not e.complete and self._is_over(e)]
        measures = {
            structure: Measures(self._archive, self._settings(), structure)
            for structure in {event.structure for event in waiting}
        }
        for event in waiting:
            try:
                self._measure(event, measures[event.structure])
            except Unavailable:
                raise
            except Exception:  # one event's trouble must not hold up the others
                log.exception("an event on %s could not be measured", event.structure)
                self._update(event, {"measured": True, "complete": True})
        self._heed_verdicts()
        if abs(self._archive.clock() - self._saved_at) >= SLOT_S:
            self.save()
        return _STEP_S

    def save(self) -> None:
        """Commit the triggers, the events and their counts together."""
        with self._lock:
            self._saved_at = self._archive.clock()
            if not self._triggers:
                return
            held = {key: event.model_copy() for key, event in self._held.items()}
            with self._archive.database.write() as db:
                counts = []
                for structure, triggers in self._triggers.items():
                    for own in triggers.values():
                        own.save(db)
                    own_events = [e for e in held.values() if e.structure == structure]
                    counts += self._count(db, structure, own_events)
                    if ordinary := [event for event in own_events if not event.extreme]:
                        store.keep_strongest(db, self._archive, structure, ordinary)
                for event in held.values():
                    self._put(db, event)
                stored.put(db, self._archive, counts)
            self._held = {key: event for key, event in held.items() if not event.complete}
        self._computed(counts)

    def _trigger(self, structure: str, sensor: str) -> SensorTrigger:
        triggers, settings = self._triggers[structure], self._settings()
        if sensor not in triggers:
            triggers[sensor] = SensorTrigger(self._archive, settings, structure, sensor)
        triggers[sensor].settings = settings
        return triggers[sensor]

    def _catch_up(self) -> None:
        """Judge what a crash left unjudged. Old data from before an upgrade is no news."""
        for sensor in self.take_unread():
            was_watched = self._trigger(sensor.structure, sensor.sensor).reached > 0
            if was_watched or abs(self._archive.clock() - sensor.heard) < MOST_MISSED_S:
                self.read(sensor, sensor.last, MOST_MISSED_S)

    def _merge(self, structure: str, sensor: str, news: list[SensorEvent]) -> None:
        for new in news:
            event = self._overlapping(structure, new)
            self._held[event.id] = event
            if new.start < event.start or new.end > event.end or new.strength > event.strength:
                event.start, event.end = min(event.start, new.start), max(event.end, new.end)
                event.strength = max(event.strength, new.strength)
                event.measured = event.complete = False
                event.found_at = self._archive.clock()
            if new.extreme_at is not None:
                event.levels = event.levels | {sensor: new.levels}
                if not event.extreme:
                    event.extreme_at, event.kept = new.extreme_at, True
                    event.measured = event.complete = False

    def _overlapping(self, structure: str, new: SensorEvent) -> Event:
        """Return the event that a sensor's event is part of, or else a new one."""

        def overlaps(event: Event) -> bool:
            touches = event.start - QUIET_S < new.end and new.start < event.end + QUIET_S
            return touches and abs(new.start - event.start) < LONGEST_S

        for event in reversed(self._held.values()):
            if event.structure == structure and overlaps(event):
                return event
        with self._archive.database.read() as db:
            for event in filter(overlaps, store.near(db, structure, new.start)):
                return event
        return store.new_event(structure, new.start, new.end, self._archive.clock())

    def _raise_extreme(self) -> None:
        for event in [e for e in self._held.values() if e.extreme and e.incident is None]:
            channels = []
            try:
                channels = Measures(self._archive, self._settings(), event.structure).peaks(event)
            finally:  # people are told even if it cannot be measured
                self._update(event, {"channels": channels})

    def _is_over(self, event: Event) -> bool:
        triggers = self._triggers[event.structure].values()
        return not any(own.is_shaken_before(event.end) for own in triggers) and (
            all(own.is_silent or own.reached > event.end + _SETTLE_S for own in triggers)
            or abs(self._archive.clock() - event.found_at) > LONGEST_S
        )

    def _measure(self, event: Event, measures: Measures) -> None:
        """Measure what can be measured now. It is slow, so it holds no lock."""
        event = event.model_copy()
        available = measures.available(event)
        before = self._compared.get(event.id) if event.measured else None
        changes: dict[str, object] = {}
        if not event.measured:
            most = None if event.extreme else _ORDINARY_CHANNELS
            changes |= {"channels": measures.peaks(event)[:most], "measured": True}
        if before is None or before.gauges != available.gauges:
            changes["offsets"] = measures.offsets(event, available.gauges)
        if event.extreme and (before is None or before.vibration_s != available.vibration_s):
            changes["frequencies"] = measures.frequencies(event, available.vibration_s)
        has_expired = abs(self._archive.clock() - event.found_at) > _LONGEST_WAIT_S
        if not event.extreme or available.is_all or has_expired:
            changes["complete"] = True
        with self._lock:
            now = self._held[event.id]
            if (now.start, now.end, now.extreme) != (event.start, event.end, event.extreme):
                return  # it has grown meanwhile
            if changes:
                self._update(now, changes)
            self._compared[event.id] = available
            if changes.get("complete"):
                del self._compared[event.id]

    def _update(self, old: Event, changes: dict[str, object]) -> None:
        """Change an event. An extreme one is committed at once, with its incident."""
        with self._lock:
            event = old.model_copy(update=changes)
            if event.extreme:
                is_news = bool(
                    largest_fall(event.frequencies) and not largest_fall(old.frequencies)
                )
                with self._incidents.writing() as db:
                    self._tell(db, event, is_news)
                    self._put(db, event)
            self._held[event.id] = event

    def _tell(self, db: Connection, event: Event, is_news: bool) -> None:
        """Open or add to the incident. After a verdict, only a fall of frequency is told."""
        incident = incident_store.latest(db, event.structure, event.cause)
        if incident and not incident.active and not is_news:
            return
        event.reports += 1
        self._incidents.apply(db, [findings.finding(event, is_news)])
        incident = incident_store.latest(db, event.structure, event.cause)
        assert incident is not None
        event.incident = incident.id

    def _heed_verdicts(self) -> None:
        """A verdict ends an event's incident. After a false alarm, its like is ordinary."""
        for incident in self._incidents.listed(current=True, status="closed"):
            if (cause := Cause(incident.cause)).type != "event":
                continue
            if incident.verdict == "false-alarm":
                event = self.get(cause.subject)
                with self._lock:
                    for sensor, levels in event.levels.items():
                        self._trigger(event.structure, sensor).live.accept(event.start, levels)
                self.save()
            self._incidents.clear_cause(incident.structure, cause)

    def _put(self, db: Connection, event: Event) -> None:
        store.put(db, self._archive, event)
        if self._shared and event.kept and (event.measured or event.extreme):
            reports.send(db, event.id, findings.report(event))

    def _count(self, db: Connection, structure: str, events: list[Event]) -> list[Measurement]:
        """Return the count and peak velocity of each slot that is over, from the first event on."""
        key = f"events/counted/{structure}"
        saved = state.get(db, key, {"next": None, "open": {}})
        slots = {int(slot): tuple(each) for slot, each in saved["open"].items()}
        for event in events:
            if event.measured and not event.counted:
                event.counted = True
                slot = max(int(event.start // SLOT_S), saved["next"] or 0)
                count, fastest = slots.get(slot, (0, 0.0))
                slots[slot] = count + 1, max(fastest, event.peaks["velocity_mm_s"] or 0)
        if saved["next"] is None and not slots:
            return []
        reached = max([0, *(own.reached for own in self._triggers[structure].values())])
        end = int(min([reached, *(e.start for e in events if not e.measured)]) // SLOT_S)
        first = min(slots) if saved["next"] is None else saved["next"]
        # Nothing is known of the time in which no data came.
        over = {*range(max(first, end - _MOST_EMPTY_SLOTS), end), *(s for s in slots if s < end)}
        readings = []
        for slot in sorted(over):
            count, fastest = slots.pop(slot, (0, 0.0))
            t = (slot + 1.0) * SLOT_S
            readings.append(Measurement(structure, COUNT, Reading(t, count, "counts")))
            readings.append(Measurement(structure, VELOCITY, Reading(t, fastest, "mm/s")))
        state.put(db, key, {"next": max(first, end), "open": slots})
        return readings
