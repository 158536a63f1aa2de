"""Monitors every structure that a gateway hears from, and reports each to the cloud."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from spanwise.errors import NotFound, Unavailable
from spanwise.federation import bulletins, reports
from spanwise.federation.report_types import Body, ClimateReport, StructureReport, SummaryReport
from spanwise.monitoring import baseline
from spanwise.monitoring.baseline import MODES
from spanwise.monitoring.detectors.limits import applies
from spanwise.monitoring.findings import Cleared
from spanwise.monitoring.settings import DAY_S, HOUR_S, MonitorSettings
from spanwise.node.loops import Loop
from spanwise.node.store.database import Connection
from spanwise.signals.types import Measurement
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.monitoring import store
from spanwise_edge.monitoring.arrivals import (
    Arrivals,
    SavedState,
    load_state,
    store_state,
)
from spanwise_edge.monitoring.assessment import Assessment
from spanwise_edge.monitoring.runner import MonitorRunner
from spanwise_edge.monitoring.status import UNSEEN, StructureView, status

log = logging.getLogger(__name__)

_STEP_S = 1.0
_SAVE_S = 10.0

_SUMMARY_S = 600.0
_KEPT_S = 800 * DAY_S


class Reporter:
    """The sender of each structure's reports to the cloud, when they change or fall due."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._done: dict[tuple[str, str], tuple[float, object]] = {}

    def is_due(self, structure: str, job: str, every_s: float, gist: object = None) -> bool:
        """Return True the first time, each `every_s`, and whenever `gist` changes."""
        now = self._archive.clock()
        then, before = self._done.get((structure, job), (-math.inf, None))
        if abs(now - then) < every_s and gist == before:
            return False
        self._done[structure, job] = now, gist
        return True

    def status(self, structure: str, body: dict[str, Any]) -> None:
        self._post(structure, StructureReport(**body), HOUR_S, body)

    def summary(self, structure: str, body: dict[str, Any]) -> None:
        gist = list(body["modes_hz"]), body["sensors"], body["temperature_c"] is None
        self._post(structure, SummaryReport(**body), _SUMMARY_S, gist)

    def retired(self, db: Connection, structure: str) -> None:
        reports.post(db, StructureReport.KIND, structure, {"retired": True})
        self._done.pop((structure, StructureReport.KIND), None)

    def daily(self, runner: MonitorRunner, use_fleet: bool) -> None:
        """Report the temperature behaviour of all healthy data, and drop old observations."""
        if not runner.monitor.baselines or not self.is_due(runner.structure, "daily", DAY_S):
            return
        recents = runner.monitor.memory.recent
        healthy = []
        if use_fleet and MODES in runner.monitor.baselines and not recents[MODES].raised:
            healthy = runner.observations.between(MODES, recents[MODES].start, math.inf)
        behaviour = baseline.temperature_behaviour(healthy)
        newest = min(self._archive.clock(), max(recent.latest for recent in recents.values()))
        with self._archive.database.write() as db:
            if behaviour["terms"]:
                reports.send(db, runner.structure, ClimateReport(**behaviour))
            store.drop_observations(db, runner.structure, -math.inf, newest - _KEPT_S)

    def _post(self, structure: str, report: Body, every_s: float, gist: object) -> None:
        kind = report.KIND
        if self.is_due(structure, kind, every_s, gist):
            done = self._done.pop((structure, kind))  # not done until it is written
            with self._archive.database.write() as db:
                reports.send(db, structure, report)
            self._done[structure, kind] = done


class MonitoringService:
    """The monitoring of every structure. Ingest calls `listen`, and the models `assessed`."""

    def __init__(self, settings: MonitorSettings, archive: Archive, incidents: Incidents) -> None:
        self.settings = settings
        self.archive = archive
        self.incidents = incidents
        self.errors = 0
        self._loop = Loop("monitor", self.step)
        self.arrivals = Arrivals(settings, archive, incidents)
        self._turn = threading.RLock()
        self._runners: dict[str, MonitorRunner] = {}
        self._views: dict[str, StructureView] = {}
        self._reporter = Reporter(archive)

    def __enter__(self) -> Self:
        self._loop.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.__exit__()
        for structure in list(self._runners):
            with self.runner(structure) as runner:
                self.save(runner)

    def listen(self, items: Sequence[Measurement]) -> None:
        self.arrivals.listen(items)

    def assessed(self, said: Assessment | Iterable[Assessment]) -> None:
        self.arrivals.assessed([said] if isinstance(said, Assessment) else said)

    def structures(self) -> list[str]:
        return self.arrivals.structures()

    def status(self, structure: str) -> dict[str, Any]:
        """Return the state, the advisory grade with its reasons, and the inspector's class."""
        self.require(structure)
        parts, baseline, _ = self._views.get(structure, UNSEEN)
        with self.arrivals.checks(structure) as checks:
            parts = parts | checks.states()
        current = self.incidents.listed(structure=structure, current=True)
        with self.archive.database.read() as db:
            inspections = store.actions_of(db, structure, "condition")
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
        """Return the data time of each sensor's latest arrival."""
        self.require(structure)
        with self.arrivals.checks(structure) as checks:
            return dict(checks.saved.reached)

    @contextmanager
    def runner(self, structure: str) -> Iterator[MonitorRunner]:
        """Yield a structure's runner to the caller alone. An error takes it to its last save."""
        self.require(structure)
        with self._turn:
            if structure not in self._runners:
                progress = load_state(self.archive.database, structure).progress
                self._runners[structure] = MonitorRunner(
                    structure, self.settings, self.archive, progress
                )
            try:
                yield self._runners[structure]
            except BaseException:
                del self._runners[structure]
                raise

    def save(self, runner: MonitorRunner, action: store.OperatorAction | None = None) -> None:
        """Commit a runner's state together with its incidents, and the action if any."""
        with self.arrivals.recording(), self.arrivals.checks(runner.structure) as checks:
            text = SavedState(progress=runner.progress, vigil=checks.saved).model_dump_json()
            retired = checks.saved.retired
        with self.incidents.writing() as db:
            self.incidents.apply(db, runner.save(db))
            store_state(db, runner.structure, text)
            if action:
                store.add_action(db, runner.structure, action)
            if action and retired:
                self._reporter.retired(db, runner.structure)
        self._look(runner)

    def retire(self, structure: str, action: dict[str, Any]) -> None:
        """Retire a structure, here and at the cloud, until one of its sensors is heard again."""
        with self.runner(structure) as runner:
            raised = self.incidents.raised(structure)
            runner.changes += [Cleared(structure, cause, action["at"]) for cause in raised]
            runner.monitor.resume((), action["at"])
            self.arrivals.end(structure)
            self.save(runner, store.OperatorAction("retirement", action))
            del self._runners[structure]

    def step(self) -> float:
        behind = False
        for structure, sensors in _by_structure(self.archive.sensors()).items():
            with self.arrivals.checks(structure) as checks:
                if checks.saved.retired:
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
            for each in limit_coverage(self.settings, self.archive.sensors()):
                if not each["channels"]:
                    log.warning("the limit %s applies to no channel heard so far", each["limit"])
        return 0 if behind else _STEP_S

    def _step(self, structure: str, sensors: list[Sensor]) -> bool:
        horizon = self.arrivals.check(structure, sensors)
        with self.runner(structure) as runner:
            if self.settings.use_fleet:
                with self.archive.database.read() as db:
                    runner.monitor.use_fleet(
                        baseline.fleet_prior(bulletins.get(db, ClimateReport.KIND))
                    )
            behind = runner.advance(sensors, horizon, self.incidents.raised(structure))
            self.errors, runner.skipped = self.errors + runner.skipped, 0
            if self._reporter.is_due(structure, "save", _SAVE_S) or runner.changes or behind:
                self.save(runner)
            self._look(runner)
            if not behind:
                self._reporter.daily(runner, self.settings.use_fleet)
        return behind

    def _look(self, runner: MonitorRunner) -> None:
        with self.arrivals.checks(runner.structure) as checks:
            self._views[runner.structure] = StructureView.of(runner, checks.saved)

    def require(self, structure: str) -> None:
        if structure not in self.structures():
            raise NotFound(f"the structure {structure[:200]!r} is retired, or was never heard from")


def _by_structure(sensors: Iterable[Sensor]) -> dict[str, list[Sensor]]:
    grouped = defaultdict(list)
    for sensor in sensors:
        grouped[sensor.structure].append(sensor)
    return dict(grouped)


def limit_coverage(settings: MonitorSettings, sensors: Sequence[Sensor]) -> list[dict[str, Any]]:
    """Return each limit with its channels. It has none where a name or unit is wrong."""
    channels = [
        (
            sensor.structure,
            f"{sensor.sensor}/{name}" if sensor.kind == "vibration" else sensor.sensor,
            unit,
        )
        for sensor in sensors
        for name, unit in zip(sensor.channels, sensor.units, strict=True)
    ]
    return [
        {
            "limit": limit.model_dump(exclude_defaults=True),
            "channels": [
                f"{s}/{name}" for s, name, unit in channels if applies(limit, s, name, unit)
            ],
        }
        for limit in settings.limits
    ]
