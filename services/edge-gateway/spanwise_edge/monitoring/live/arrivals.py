"""Every structure's sentry, under one lock that no spectrum or fit ever holds."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from spanwise.signals.types import Measurement
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.assessment import Assessment
from spanwise_edge.incidents.book import Incidents
from spanwise_edge.incidents.finding import Change
from spanwise_edge.monitoring.live import saved
from spanwise_edge.monitoring.live.missed import missed_limits
from spanwise_edge.monitoring.live.sentry import Sentry, Vigil
from spanwise_edge.monitoring.live.site import Horizon
from spanwise_edge.monitoring.settings import MonitorSettings


class Arrivals:
    def __init__(self, settings: MonitorSettings, archive: Archive, incidents: Incidents) -> None:
        self._settings = settings
        self._archive = archive
        self._incidents = incidents
        self._lock = threading.RLock()
        self._sentries: dict[str, Sentry] = {}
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
            self._begin(structure, Vigil(retired=True), set())

    def watched(self) -> list[str]:
        return sorted(
            name for name, each in self._sentries.copy().items() if not each.vigil.retired
        )

    @contextmanager
    def sentry(self, structure: str) -> Iterator[Sentry]:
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

    def _sentry(self, structure: str) -> Sentry:
        if structure not in self._sentries:
            vigil = saved.load(self._archive.database, structure).vigil
            self._begin(structure, vigil, self._incidents.raised(structure))
        return self._sentries[structure]

    def _begin(self, structure: str, vigil: Vigil, raised: set[str]) -> None:
        now = self._archive.clock()
        self._sentries[structure] = Sentry(structure, self._settings, vigil, raised, now)
