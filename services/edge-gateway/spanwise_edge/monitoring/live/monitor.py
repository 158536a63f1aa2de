"""Watches every structure that a gateway hears from. It listens to ingest and to the models."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from spanwise.errors import NotFound, Unavailable
from spanwise.federation import bulletins
from spanwise.loops import Loop
from spanwise.monitoring import CLIMATE
from spanwise.signals.types import Measurement
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.assessment import Assessment
from spanwise_edge.incidents.book import Incidents
from spanwise_edge.incidents.finding import Cleared
from spanwise_edge.monitoring import fleet
from spanwise_edge.monitoring.limits import covered
from spanwise_edge.monitoring.live import history, saved
from spanwise_edge.monitoring.live.arrivals import Arrivals
from spanwise_edge.monitoring.live.reporting import Reporter
from spanwise_edge.monitoring.live.saved import Saved
from spanwise_edge.monitoring.live.site import Site
from spanwise_edge.monitoring.live.view import UNSEEN, View
from spanwise_edge.monitoring.settings import HOUR_S, MonitorSettings
from spanwise_edge.monitoring.status import status

log = logging.getLogger(__name__)

_STEP_S = 1.0
_SAVE_S = 10.0


class Monitor:
    """Make it before ingest starts; `listen` is ingest's listener and `assessed` the models'."""

    def __init__(self, settings: MonitorSettings, archive: Archive, incidents: Incidents) -> None:
        self.settings = settings
        self.archive = archive
        self.incidents = incidents
        self.errors = 0
        self._loop = Loop("monitor", self.step)
        self.arrivals = Arrivals(settings, archive, incidents)
        self._turn = threading.RLock()
        self._sites: dict[str, Site] = {}
        self._views: dict[str, View] = {}
        self._reporter = Reporter(archive)

    def __enter__(self) -> Self:
        self._loop.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.__exit__()
        for structure in list(self._sites):
            with self.site(structure) as site:
                self.save(site)

    def listen(self, items: Sequence[Measurement]) -> None:
        self.arrivals.listen(items)

    def assessed(self, said: Assessment | Iterable[Assessment]) -> None:
        self.arrivals.assessed([said] if isinstance(said, Assessment) else said)

    def structures(self) -> list[str]:
        return self.arrivals.watched()

    def status(self, structure: str) -> dict[str, Any]:
        """The state, the advisory grade with its reasons, and the inspector's class apart."""
        self.require(structure)
        parts, baseline, _ = self._views.get(structure, UNSEEN)
        with self.arrivals.sentry(structure) as sentry:
            parts = parts | sentry.states()
        current = self.incidents.listed(structure=structure, current=True)
        with self.archive.database.read() as db:
            inspections = history.acts_of(db, structure, "condition")
        return {
            "structure": structure,
            **status(parts, current, self.settings.grades),
            "incidents": sum(incident.status != "closed" for incident in current),
            "baseline": baseline,
            "condition_class": inspections[-1]["condition_class"] if inspections else None,
        }

    def summary(self, structure: str) -> dict[str, Any]:
        self.require(structure)
        return self._views.get(structure, UNSEEN).summary

    def reached(self, structure: str) -> dict[str, float]:
        """The data time of each sensor's latest arrival."""
        self.require(structure)
        with self.arrivals.sentry(structure) as sentry:
            return dict(sentry.vigil.reached)

    @contextmanager
    def site(self, structure: str) -> Iterator[Site]:
        """The structure's watch, for the caller alone. An error takes it back to its last save."""
        self.require(structure)
        with self._turn:
            if structure not in self._sites:
                progress = saved.load(self.archive.database, structure).progress
                self._sites[structure] = Site(structure, self.settings, self.archive, progress)
            try:
                yield self._sites[structure]
            except BaseException:
                del self._sites[structure]
                raise

    def save(self, site: Site, act: history.Act | None = None) -> None:
        """Its cursors and memory commit with the incidents, and the act, that go with them."""
        with self.arrivals.telling(), self.arrivals.sentry(site.structure) as sentry:
            text = Saved(progress=site.progress, vigil=sentry.vigil).model_dump_json()
            retired = sentry.vigil.retired
        with self.incidents.writing() as db:
            self.incidents.apply(db, site.save(db))
            saved.store(db, site.structure, text)
            if act:
                history.add_act(db, site.structure, act)
            if act and retired:
                self._reporter.retired(db, site.structure)
        self._look(site)

    def retire(self, structure: str, act: dict[str, Any]) -> None:
        """End the watch, here and at the cloud, until a sensor of the structure is heard again."""
        with self.site(structure) as site:
            raised = self.incidents.raised(structure)
            site.changes += [Cleared(structure, cause, act["at"]) for cause in raised]
            site.watch.memory.forget(())
            self.arrivals.end(structure)
            self.save(site, history.Act("retirement", act))
            del self._sites[structure]

    def step(self) -> float:
        behind = False
        for structure, sensors in _by_structure(self.archive.sensors()).items():
            with self.arrivals.sentry(structure) as sentry:
                if sentry.vigil.retired:
                    continue
            try:
                behind |= self._step(structure, sensors)
            except Unavailable:
                raise
            except Exception:  # one structure's trouble must not blind the others
                self.errors += 1
                self._views[structure] = UNSEEN._replace(parts={"the monitor": "no data"})
                log.exception("%s could not be assessed, and will be tried again", structure)
            with self._turn:  # so that no report follows a retirement's
                if structure in self.structures():
                    self._reporter.status(structure, self.status(structure))
                    self._reporter.summary(structure, self.summary(structure))
        if self._reporter.is_due("", "limits", HOUR_S):
            for each in covered(self.settings, self.archive.sensors()):
                if not each["channels"]:
                    log.warning("the limit %s applies to no channel heard so far", each["limit"])
        return 0 if behind else _STEP_S

    def _step(self, structure: str, sensors: list[Sensor]) -> bool:
        horizon = self.arrivals.check(structure, sensors)
        with self.site(structure) as site:
            if self.settings.use_fleet:
                with self.archive.database.read() as db:
                    site.watch.use_fleet(fleet.prior(bulletins.get(db, CLIMATE)))
            behind = site.advance(sensors, horizon, self.incidents.raised(structure))
            self.errors, site.skipped = self.errors + site.skipped, 0
            if self._reporter.is_due(structure, "save", _SAVE_S) or site.changes or behind:
                self.save(site)
            self._look(site)
            if not behind:
                self._reporter.daily(site, self.settings.use_fleet)
        return behind

    def _look(self, site: Site) -> None:
        with self.arrivals.sentry(site.structure) as sentry:
            self._views[site.structure] = View.of(site, sentry.vigil)

    def require(self, structure: str) -> None:
        if structure not in self.structures():
            raise NotFound(f"the structure {structure[:200]!r} is retired, or was never heard from")


def _by_structure(sensors: Iterable[Sensor]) -> dict[str, list[Sensor]]:
    grouped = defaultdict(list)
    for sensor in sensors:
        grouped[sensor.structure].append(sensor)
    return dict(grouped)
