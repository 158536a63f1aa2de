"""What is judged the moment that it arrives: fixed limits, silence, and the models' answers."""

import math
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from pydantic import BaseModel, Field

from spanwise.monitoring.detectors.limits import Limits, Swing
from spanwise.monitoring.detectors.novelty import State
from spanwise.monitoring.detectors.silence import SITE, Silence
from spanwise.monitoring.findings import Change, Cleared, Evidence, Finding
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.store.database import Connection, Database, upsert
from spanwise.signals.types import Measurement, Reading, Record
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.incidents import store
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.monitoring.assessment import Assessment
from spanwise_edge.monitoring.runner import Horizon, RunnerState
from spanwise_edge.monitoring.store import sites

_KEPT, _TO_RAISE = 5, 3


class ModelAlarm(BaseModel):
    """One task's view through one sensor."""

    state: State = "learning"
    recent: list[tuple[float, bool]] = []
    raised: bool = False

    def add(self, cause: str, said: Assessment) -> list[Change]:
        if not said.scores or not all(map(math.isfinite, said.scores.values())):
            self.state = "outside learned conditions"
            return []
        self.state = "normal"
        self.recent = [*self.recent, (said.t, said.normal)][-_KEPT:]
        odd = [t for t, normal in self.recent if not normal]
        if said.normal:
            if self.raised and not odd:
                self.raised = False
                return [Cleared(said.structure, cause, said.t)]
            return []
        if said.frame is None and len(odd) < _TO_RAISE:
            return []
        self.raised = True
        score = said.scores.get(said.label)
        model = f"{said.task} version {said.version}"
        return [
            Finding(
                said.structure,
                cause,
                "structure",
                said.t if said.end is None else said.end,
                f"{said.sensor} shows {said.label}, says {model}",
                (Evidence(said.sensor, None, score, f"score of {said.label}", model=model),),
                source="vibration" if said.frame is None else "camera",
                since=min(odd) if said.frame is None else said.t,
                task=said.task,
                frame=said.frame,
                label=said.label,
            )
        ]


_SETTLE_S = 20.0


class ArrivalState(BaseModel):
    silence: Silence = Field(default_factory=Silence)
    alarms: dict[str, ModelAlarm] = {}
    swings: dict[str, Swing] = {}
    retired: bool = False
    """A person has ended the watch, and nothing has come since."""
    reached: dict[str, float] = {}
    """The data time of each sensor's latest arrival."""


class ArrivalChecks:
    """`raised` is what the incidents say, which counts over a `vigil` saved before a crash."""

    def __init__(
        self,
        structure: str,
        settings: MonitorSettings,
        vigil: ArrivalState,
        raised: set[str],
        now: float,
    ) -> None:
        self.vigil = vigil
        self._structure = structure
        self._settings = settings
        self._limits = Limits(structure, settings, raised, vigil.swings)
        silence = vigil.silence
        silence.dark, silence.resumed = SITE in raised, now
        silence.silent = {c.removeprefix("silent:") for c in raised if c.startswith("silent:")}
        for cause, alarm in vigil.alarms.items():
            alarm.raised = cause in raised
        self._raised_at_start = raised

    def arrive(self, item: Measurement, now: float) -> list[Change]:
        sensor, value = item.sensor, item.value
        self.vigil.retired = False
        changes = self.vigil.silence.hear(self._structure, sensor, now, self._settings.stale_s)
        self.vigil.reached[sensor] = value.end if isinstance(value, Record) else value.t
        if isinstance(value, Record):
            changes += self._limits.record(value, f"{sensor}/")
        elif isinstance(value, Reading):
            changes += self._limits.reading(sensor, value)
        return changes

    def assessed(self, said: Assessment) -> list[Change]:
        cause = f"model:{said.task}:{said.sensor}"
        new = ModelAlarm(raised=cause in self._raised_at_start)
        return self.vigil.alarms.setdefault(cause, new).add(cause, said)

    def check(self, now: float) -> list[Change]:
        return self.vigil.silence.check(self._structure, now, self._settings.stale_s)

    def stop_waiting(self, now: float) -> list[Change]:
        """For the sensors that have gone silent, and the tasks that have ended."""
        silence = self.vigil.silence
        gone, silence.silent = silence.silent, set()
        for sensor in gone:
            silence.sensors.pop(sensor, None)
            self.vigil.reached.pop(sensor, None)
        self.vigil.alarms = {c: each for c, each in self.vigil.alarms.items() if each.raised}
        return [Cleared(self._structure, f"silent:{sensor}", now) for sensor in gone]

    def is_sending(self, sensor: str, now: float) -> bool:
        """Whether more is about to come from it, so that a record should wait."""
        silence = self.vigil.silence
        if (heard := silence.sensors.get(sensor)) is None:
            return False
        wait_s = min(max(_SETTLE_S, 2 * heard.last_gap_s), self._settings.stale_s)
        return now - max(heard.at, silence.resumed or 0) < wait_s

    def states(self) -> dict[str, State]:
        silence = self.vigil.silence
        if silence.dark:
            return {"every sensor": "no data"}
        states = {c.removeprefix("model:"): alarm.state for c, alarm in self.vigil.alarms.items()}
        return states | dict.fromkeys(silence.silent, "no data")


_MOST_S = 3600.0
"""Ingest does not run without the monitor, so no more than this can have been missed."""
_PIECE_S = 60.0


def missed_limits(
    archive: Archive,
    incidents: Incidents,
    settings: MonitorSettings,
    sensors: Sequence[Sensor],
    checked: Mapping[str, float],
) -> None:
    """`checked` is how far each sensor had been checked at the last save."""
    structure = sensors[0].structure
    imports = archive.imports(structure)
    limits = Limits(structure, settings)
    for sensor in sensors if settings.limits else ():
        start = checked.get(sensor.sensor, max(sensor.first, sensor.last - _MOST_S))
        for change in _check(archive, limits, sensor, start):
            if not isinstance(change, Finding) or any(a <= change.t <= b for a, b in imports):
                continue
            with incidents.writing() as db:
                known = store.latest(db, structure, change.cause)
                if known is None or not (known.active or change.t <= known.latest + _PIECE_S):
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
    def __init__(self, settings: MonitorSettings, archive: Archive, incidents: Incidents) -> None:
        self._settings = settings
        self._archive = archive
        self._incidents = incidents
        self._lock = threading.RLock()
        self._sentries: dict[str, ArrivalChecks] = {}
        self._untold: list[Change] = []
        self._stored_at_start = archive.sensors()
        self._checked_at_start = {
            structure: dict(self._sentry(structure).vigil.reached)
            for structure in {sensor.structure for sensor in self._stored_at_start}
        }

    def listen(self, items: Sequence[Measurement]) -> None:
        now = self._archive.clock()
        with self.telling() as found:
            for item in items:
                found += self._sentry(item.structure).arrive(item, now)

    def assessed(self, assessments: Iterable[Assessment]) -> None:
        with self.telling() as found:
            for said in assessments:
                found += self._sentry(said.structure).assessed(said)

    def check(self, structure: str, sensors: Sequence[Sensor]) -> Horizon:
        """Look for silence, and once for what a crash left unchecked. How far may be read?"""
        now = self._archive.clock()
        with self.telling() as found:
            sentry = self._sentry(structure)
            found += sentry.check(now)
            reached = sentry.vigil.reached.copy()
            coming = [
                s for s in sensors if s.kind == "vibration" and sentry.is_sending(s.sensor, now)
            ]
        at_start = [sensor for sensor in self._stored_at_start if sensor.structure == structure]
        if (checked := self._checked_at_start.get(structure)) is not None:
            missed_limits(self._archive, self._incidents, self._settings, at_start, checked)
            del self._checked_at_start[structure]
        return Horizon(
            newest=max(reached.values(), default=None),
            stored=max((sensor.last for sensor in at_start), default=-math.inf),
            complete=min((reached[sensor.sensor] for sensor in coming), default=math.inf),
        )

    def stop_waiting(self, structure: str) -> None:
        with self.telling() as found:
            found += self._sentry(structure).stop_waiting(self._archive.clock())

    def end(self, structure: str) -> None:
        """Forget its sensors, until one of them is heard again."""
        with self._lock:
            self._begin(structure, ArrivalState(retired=True), set())

    def watched(self) -> list[str]:
        return sorted(
            name for name, each in self._sentries.copy().items() if not each.vigil.retired
        )

    @contextmanager
    def sentry(self, structure: str) -> Iterator[ArrivalChecks]:
        with self._lock:
            yield self._sentry(structure)

    @contextmanager
    def telling(self) -> Iterator[list[Change]]:
        """Add findings to the list. What cannot be written, on a full disk, is tried again."""
        with self._lock:
            yield self._untold
            if self._untold:
                with self._incidents.writing() as db:
                    self._incidents.apply(db, self._untold)
                self._untold.clear()

    def _sentry(self, structure: str) -> ArrivalChecks:
        if structure not in self._sentries:
            vigil = load_state(self._archive.database, structure).vigil
            self._begin(structure, vigil, self._incidents.raised(structure))
        return self._sentries[structure]

    def _begin(self, structure: str, vigil: ArrivalState, raised: set[str]) -> None:
        now = self._archive.clock()
        self._sentries[structure] = ArrivalChecks(structure, self._settings, vigil, raised, now)


class SavedState(BaseModel):
    progress: RunnerState = Field(default_factory=RunnerState)
    vigil: ArrivalState = Field(default_factory=ArrivalState)


def load_state(database: Database, structure: str) -> SavedState:
    with database.read() as db:
        row = db.execute(sites.select().filter_by(structure=structure)).first()
    return SavedState.model_validate_json(row.progress) if row else SavedState()


def store_state(db: Connection, structure: str, text: str) -> None:
    upsert(db, sites, {"structure": structure, "progress": text})
