"""Runs the detectors that judge a message as it arrives: limits, silence, clocks and models."""

import logging
import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from pydantic import BaseModel, Field

from spanwise.monitoring import detectors
from spanwise.monitoring.channels import matches
from spanwise.monitoring.detectors.base import Context, Detector, SavedParts
from spanwise.monitoring.detectors.limits import Limits, Swing, applies
from spanwise.monitoring.detectors.silence import SLACK_RECORDS, Silence, SilenceDetector
from spanwise.monitoring.findings import Cause, Change, Finding
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.store.database import Connection, Database, upsert
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.incidents import store
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.monitoring.assessment import Assessment, ModelAlarm, ModelAlarms
from spanwise_edge.monitoring.clocks import ClockDetector
from spanwise_edge.monitoring.runner import Horizon, RunnerState
from spanwise_edge.monitoring.store import structures

log = logging.getLogger(__name__)

_SETTLE_S = 20.0
_MARK_S = 60.0
_MOST_S = 3600.0
"""Ingest does not run without the monitor, so no more than this can have been missed."""
_PIECE_S = 60.0


class ArrivalState(SavedParts):
    """The saved state of one structure's arrival detectors."""

    silence: Silence = Field(default_factory=Silence)
    alarms: dict[str, ModelAlarm] = {}
    swings: dict[str, Swing] = {}
    retired: bool = False
    """A person has retired the structure, and nothing has come since."""
    reached: dict[str, float] = {}
    """The data time of each sensor's latest arrival."""


class SavedState(BaseModel):
    """A structure's monitoring state as it is stored. The keys are part of the stored format."""

    progress: RunnerState = Field(default_factory=RunnerState)
    vigil: ArrivalState = Field(default_factory=ArrivalState)


def load_state(database: Database, structure: str) -> SavedState:
    with database.read() as db:
        row = db.execute(structures.select().filter_by(structure=structure)).first()
    return SavedState.model_validate_json(row.progress) if row else SavedState()


def store_state(db: Connection, structure: str, text: str) -> None:
    upsert(db, structures, {"structure": structure, "progress": text})


class ArrivalChecks:
    """One structure's arrival detectors. What the incidents say is `raised` overrides `saved`."""

    def __init__(
        self,
        structure: str,
        settings: MonitorSettings,
        saved: ArrivalState,
        raised: set[Cause],
        now: float,
    ) -> None:
        self.saved = saved
        self.failed: set[str] = set()
        """The sensors on whose latest data a detector failed, and "" if one failed on time."""
        self.errors = 0
        self._structure = structure
        self._settings = settings
        self._slack_s = SLACK_RECORDS * settings.record_s
        self._wait_s = max(settings.stale_s, self._slack_s)
        """How long the monitor may stay further behind the arrivals than the slack."""
        self._marks: dict[str, deque[tuple[float, float]]] = defaultdict(deque)
        """For each sensor, some recent times of arrival, each with how far its data then went."""
        for sensor, t in saved.reached.items():
            self._marks[sensor].append((now, t))
        context = Context(structure, settings, saved)
        self.models, self.clocks = ModelAlarms(context), ClockDetector(context)
        self._silence = SilenceDetector(context)
        self._detectors = [self.models, self.clocks, *detectors.start("arrival", context)]
        for detector in self._detectors:
            detector.resume(raised, now)

    def arrive(self, item: Measurement, now: float) -> list[Change]:
        sensor, value = item.sensor, item.value
        self.saved.retired = False
        t = self.saved.reached[sensor] = value.end if isinstance(value, Record) else value.t
        self._mark(sensor, t, now)
        changes = self._each(sensor, lambda each: each.hear(sensor, now) + each.arrive(item))
        # A photograph may be uploaded long after it was taken.
        return (
            changes if isinstance(value, Frame) else changes + self.clocks.stamped(sensor, t, now)
        )

    def computed(self, item: Measurement) -> list[Change]:
        """Judge a result of the gateway's own. It has no clock, and its silence is its source's.

        A limit on every channel in its unit, such as a battery's in %, was not meant for it.
        """
        named = (limit for limit in self._settings.limits if limit.channel != "*")
        if not any(matches(item.sensor, limit.channel) for limit in named):
            return []
        return self._each(item.sensor, lambda each: each.arrive(item))

    def check(self, now: float) -> list[Change]:
        return self._each("", lambda each: each.tick(now))

    def stop_waiting(self, now: float) -> list[Change]:
        """Forget the sensors that have gone silent, and the tasks that have ended."""
        self._marks.clear()
        changes = [c for name in sorted(self.saved.silence.silent) for c in self.forget(name, now)]
        return changes + [change for each in self._detectors for change in each.stop_waiting(now)]

    def forget(self, sensor: str, now: float) -> list[Change]:
        """Wait no longer for one sensor, until it is heard again."""
        self.saved.reached.pop(sensor, None)
        return [*self.clocks.forget(sensor, now), *self._silence.forget(sensor, now)]

    def lifetime_s(self, sensor: str) -> float:
        """Return how long a judgement of a sensor's data holds, at the pace at which it sends."""
        return self._silence.lifetime_s(sensor)

    def is_current(self, sensor: str, t: float | None, now: float) -> bool:
        """Return whether a sensor's data up to `t` is recent, and none after it has waited long."""
        overdue = now - self._wait_s
        waited = [reached for at, reached in self._marks[sensor] if at < overdue]
        if t is None:  # none of it has been read yet
            return not waited
        is_recent = abs(now - t) <= max(self.lifetime_s(sensor), self._silence.grace_s(sensor, now))
        return is_recent and not (waited and t < waited[-1] - self._slack_s)

    def is_late(self, sensor: str, now: float) -> bool:
        """Return whether a sensor's latest data was old when it came."""
        age_s = now - self.saved.reached[sensor]
        return sensor in self.clocks.late and age_s > self._silence.grace_s(sensor, now)

    def has_limit(self, channel: str, unit: str) -> bool:
        return any(applies(each, self._structure, channel, unit) for each in self._settings.limits)

    def complete_until(self, sensors: Iterable[str], cursor: float | None, now: float) -> float:
        """Return the time up to which no more is expected from these sensors.

        One that is far behind is waited for only while it may be a backlog that is still unread.
        """
        reached = {
            name: self.saved.reached[name] for name in sensors if self._is_sending(name, now)
        }
        read = -math.inf if cursor is None else cursor - self._settings.record_s
        awaited = [
            t
            for name, t in reached.items()
            if name not in self.clocks.late or (t >= read and name not in self.clocks.wrong)
        ]
        return min(awaited, default=max(reached.values(), default=math.inf))

    def _is_sending(self, sensor: str, now: float) -> bool:
        silence = self.saved.silence
        if (heard := silence.sensors.get(sensor)) is None:
            return False
        wait_s = min(max(_SETTLE_S, 2 * heard.last_gap_s), self._settings.stale_s)
        return now - max(heard.at, silence.resumed or 0) < wait_s

    def _mark(self, sensor: str, t: float, now: float) -> None:
        marks = self._marks[sensor]
        if not marks or abs(now - marks[-1][0]) >= _MARK_S:
            marks.append((now, t))
        while len(marks) > 1 and abs(now - marks[1][0]) > self._wait_s:
            marks.popleft()

    def _each(self, subject: str, check: Callable[[Detector], list[Change]]) -> list[Change]:
        """Run a check with every detector. One that fails stops no other, and no other sensor."""
        changes, known = [], subject in self.failed
        self.failed.discard(subject)
        for detector in self._detectors:
            try:
                changes += check(detector)
            except Exception:
                self.errors += 1
                self.failed.add(subject)
                if not known:
                    log.exception("%s: a check of %s failed", self._structure, subject or "time")
        return changes


def missed_limits(
    archive: Archive,
    incidents: Incidents,
    settings: MonitorSettings,
    sensors: Sequence[Sensor],
    checked: Mapping[str, float],
) -> None:
    """Check the limits on what was stored after `checked`, each sensor's time at the last save."""
    structure = sensors[0].structure
    imports = archive.imports(structure)
    limits = Limits(Context(structure, settings))
    for sensor in sensors if settings.limits else ():
        start = checked.get(sensor.sensor, max(sensor.first, sensor.last - _MOST_S))
        for change in _check(archive, limits, sensor, start):
            if not isinstance(change, Finding) or any(a <= change.t <= b for a, b in imports):
                continue
            if change.t <= checked.get(sensor.sensor, -math.inf):
                continue
            with incidents.writing() as db:
                known = store.latest(db, structure, change.cause)
                if known is None or change.t > known.latest + (0 if known.active else _PIECE_S):
                    incidents.apply(db, [change])


def _check(archive: Archive, limits: Limits, sensor: Sensor, start: float) -> Iterator[Change]:
    structure, name = sensor.structure, sensor.sensor
    if sensor.kind == "reading":
        t, values = archive.readings(structure, name, start, math.nextafter(sensor.last, math.inf))
        for at, value in zip(t.tolist(), values.tolist(), strict=True):
            yield from limits.reading(name, Reading(at, value, sensor.units[0]))
    while sensor.kind == "vibration" and start < sensor.last:
        if record := archive.record(structure, start, min(start + _PIECE_S, sensor.last), [name]):
            yield from limits.record(record)
        following = archive.next_time(structure, name, start + _PIECE_S)
        start = math.inf if following is None else following


class Arrivals:
    """The arrival checks of every structure, which any thread may call."""

    def __init__(self, settings: MonitorSettings, archive: Archive, incidents: Incidents) -> None:
        self._settings = settings
        self._archive = archive
        self._incidents = incidents
        self._lock = threading.RLock()
        self._by_structure: dict[str, ArrivalChecks] = {}
        self._unwritten: list[Change] = []
        self._stored_at_start = archive.sensors()
        self._checked_at_start = {
            structure: dict(self._checks(structure).saved.reached)
            for structure in {sensor.structure for sensor in self._stored_at_start}
        }

    def listen(self, items: Sequence[Measurement]) -> None:
        now = self._archive.clock()
        with self.recording() as found:
            for item in items:
                found += self._checks(item.structure).arrive(item, now)

    def computed(self, items: Sequence[Measurement]) -> None:
        with self.recording() as found:
            for item in items:
                found += self._checks(item.structure).computed(item)

    def forget_values(self, structure: str, channels: Iterable[str]) -> None:
        """Forget the recent values of channels, so that no limit sees a change from them."""
        prefixes = tuple(f"{name} " for name in channels)
        with self.checks(structure) as checks:
            for key in [key for key in checks.saved.swings if key.startswith(prefixes)]:
                del checks.saved.swings[key]

    def assessed(self, assessments: Iterable[Assessment]) -> None:
        with self.recording() as found:
            for said in assessments:
                found += self._checks(said.structure).models.assessed(said, self._archive.clock())

    def check(self, structure: str, sensors: Sequence[Sensor], cursor: float | None) -> Horizon:
        """Look for silence and for what a crash left unchecked, and return how far to read."""
        now = self._archive.clock()
        with self.recording() as found:
            checks = self._checks(structure)
            found += checks.check(now)
            newest = max(checks.saved.reached.values(), default=-math.inf)
            fast = {sensor.sensor for sensor in sensors if sensor.kind == "vibration"}
            complete = checks.complete_until(fast, cursor, now)
        at_start = [sensor for sensor in self._stored_at_start if sensor.structure == structure]
        if (checked := self._checked_at_start.get(structure)) is not None:
            missed_limits(self._archive, self._incidents, self._settings, at_start, checked)
            del self._checked_at_start[structure]
        stored = max((sensor.last for sensor in at_start), default=-math.inf)
        return Horizon(newest, stored, complete)

    def configure(self, settings: MonitorSettings) -> None:
        """Begin every structure's checks again, with new settings and the state that they had."""
        with self.recording():
            pass  # what the incidents say is raised must be up to date
        with self._lock:
            self._settings = settings
            for structure, checks in list(self._by_structure.items()):
                self._begin(structure, checks.saved, self._incidents.raised(structure))

    def stop_waiting(self, structure: str) -> None:
        with self.recording() as found:
            found += self._checks(structure).stop_waiting(self._archive.clock())

    def forget(self, structure: str, sensor: str) -> None:
        with self.recording() as found:
            found += self._checks(structure).forget(sensor, self._archive.clock())

    def end(self, structure: str) -> None:
        """Forget its sensors, until one of them is heard again."""
        with self._lock:
            self._begin(structure, ArrivalState(retired=True), set())

    def structures(self) -> list[str]:
        return sorted(
            name for name, each in self._by_structure.copy().items() if not each.saved.retired
        )

    @contextmanager
    def checks(self, structure: str) -> Iterator[ArrivalChecks]:
        with self._lock:
            yield self._checks(structure)

    @contextmanager
    def recording(self) -> Iterator[list[Change]]:
        """Yield a list for findings, and write them. What a full disk refuses is tried again."""
        with self._lock:
            yield self._unwritten
            if self._unwritten:
                with self._incidents.writing() as db:
                    self._incidents.apply(db, self._unwritten)
                self._unwritten.clear()

    def _checks(self, structure: str) -> ArrivalChecks:
        if structure not in self._by_structure:
            saved = load_state(self._archive.database, structure).vigil
            self._begin(structure, saved, self._incidents.raised(structure))
        return self._by_structure[structure]

    def _begin(self, structure: str, saved: ArrivalState, raised: set[Cause]) -> None:
        now = self._archive.clock()
        self._by_structure[structure] = ArrivalChecks(structure, self._settings, saved, raised, now)
