"""Monitors every structure that a gateway hears from, and reports each to the cloud."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from spanwise.durations import DAY_S, HOUR_S
from spanwise.errors import NotFound, Unavailable
from spanwise.federation import bulletins, reports
from spanwise.federation.report_types import Body, ClimateReport, StructureReport, SummaryReport
from spanwise.monitoring import baseline
from spanwise.monitoring.channels import MODES, ChannelStatus
from spanwise.monitoring.detectors.limits import applies
from spanwise.monitoring.findings import Cleared, State
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.loops import Loop
from spanwise.node.store.database import Connection
from spanwise.signals.types import Measurement
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.archive.quota import KEPT_S
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.monitoring import store
from spanwise_edge.monitoring.arrivals import (
    Arrivals,
    SavedState,
    load_state,
    store_state,
)
from spanwise_edge.monitoring.assessment import Assessment
from spanwise_edge.monitoring.channels import DERIVED, judged_now, mark_unmet_limits, model_states
from spanwise_edge.monitoring.runner import MonitorRunner
from spanwise_edge.monitoring.status import UNSEEN, StructureView, sensor_health, status

log = logging.getLogger(__name__)

_STEP_S, _LONGEST_STEP_S, _CHANNELS_PER_S = 1.0, 5.0, 50
"""A step looks at every channel, so a large site has fewer. Limits do not wait for one."""
_SAVE_S = 600.0
"""Seldom, to spare flash memory: after a crash, the archive is read again from the last save."""
_WATCHDOG_S = 10.0
_STATUS_S = 6 * HOUR_S
_MOST_REPORTED_CHANNELS = 100
_SUMMARY_S = 600.0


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

    def status(self, structure: str, body: dict[str, Any], channels: list[ChannelStatus]) -> None:
        """Report the state, and the channels without their values: those that matter most first."""
        ranked = sorted(channels, key=lambda channel: (not channel.state, channel.judged))
        listed = [
            {"name": each.name, "role": each.role, "judged": each.judged, "reason": each.reason}
            for each in ranked[:_MOST_REPORTED_CHANNELS]
        ]
        body = body | {"channels": listed}
        self._post(structure, StructureReport(**body), _STATUS_S, body)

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
            store.drop_observations(db, runner.structure, -math.inf, newest - KEPT_S)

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
        # A monitor that hangs cannot report that it has, so another thread reports as well.
        self._watchdog = Loop("monitor watchdog", self.report)
        self._reporting = threading.Lock()
        self.arrivals = Arrivals(settings, archive, incidents)
        self._turn = threading.RLock()
        self._runners: dict[str, MonitorRunner] = {}
        self._views: dict[str, StructureView] = {}
        self._reporter = Reporter(archive)

    def __enter__(self) -> Self:
        self._loop.__enter__()
        self._watchdog.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._watchdog.__exit__()
        self._loop.__exit__()
        for structure in list(self._runners):
            with self.runner(structure) as runner:
                self.save(runner)

    def configure(self, settings: MonitorSettings) -> None:
        """Take new settings, such as limits and roles, while running. From any thread."""
        with self._turn:
            for structure in list(self._runners):
                with self.runner(structure) as runner:
                    self.save(runner)
            self.settings, self._runners = settings, {}
            self.arrivals.configure(settings)
        self._loop.wake()

    def listen(self, items: Sequence[Measurement]) -> None:
        self.arrivals.listen(items)

    def computed(self, items: Sequence[Measurement]) -> None:
        """Check the limits on results that are not judged, such as counts of events."""
        self.arrivals.computed(items)

    def relearn(self, structure: str, sensor: str, history_until: float) -> None:
        """Learn and judge a derived channel afresh, since its history is being written anew."""
        channels = {sensor, f"{sensor}/{DERIVED[0]}"}
        self.arrivals.forget_values(structure, channels)
        with self.runner(structure) as runner:
            runner.relearn(channels, history_until, self.incidents.raised(structure))
            self.save(runner)

    def assessed(self, said: Assessment | Iterable[Assessment]) -> None:
        self.arrivals.assessed([said] if isinstance(said, Assessment) else said)

    def structures(self) -> list[str]:
        return self.arrivals.structures()

    def status(self, structure: str) -> dict[str, Any]:
        """Return the state, the advisory grade with its reasons, and the inspector's class."""
        return self._status(structure, self.channels(structure))

    def channels(self, structure: str) -> list[ChannelStatus]:
        """Return each channel with its role and latest value, and whether it is judged now."""
        self.require(structure)
        known = self._views.get(structure, UNSEEN).channels
        with self.arrivals.checks(structure) as checks:
            channels = judged_now(known, checks, self.archive.clock())
            live = set(checks.saved.reached)
        return list(mark_unmet_limits(channels, live, structure, self.settings))

    def _status(self, structure: str, channels: list[ChannelStatus]) -> dict[str, Any]:
        view = self._views.get(structure, UNSEEN)
        with self.arrivals.checks(structure) as checks:
            parts: dict[str, State] = view.parts | dict(model_states(checks, self.archive.clock()))
            if checks.saved.reached and view is UNSEEN:
                parts["the monitor is starting"] = "not judged"
            elif channels and not checks.saved.reached:
                parts["live sensors"] = "no data"
        current = self.incidents.listed(structure=structure, current=True)
        with self.archive.database.read() as db:
            inspections = store.actions_of(db, structure, "condition")
        return {
            "structure": structure,
            **status(channels, parts, current, self.settings.grades),
            "incidents": sum(incident.status != "closed" for incident in current),
            "baseline": view.baseline,
            "condition_class": inspections[-1]["condition_class"] if inspections else None,
        }

    def summary(self, structure: str) -> dict[str, Any]:
        """Return the latest frequencies and temperature, and each sensor's health."""
        return self._summary(structure, self.channels(structure))

    def _summary(self, structure: str, channels: list[ChannelStatus]) -> dict[str, Any]:
        view = self._views.get(structure, UNSEEN)
        with self.arrivals.checks(structure) as checks:
            return view.summary | {"sensors": sensor_health(channels, view.faulty, checks)}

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

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the monitor from stepping, for work that needs as much memory as a step can."""
        with self._turn:
            yield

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
        self._look(runner, self.archive.sensors(runner.structure))

    def retire(self, structure: str, action: dict[str, Any]) -> None:
        """Retire a structure, here and at the cloud, until one of its sensors is heard again."""
        with self.runner(structure) as runner, self._reporting:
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
                view = self._views.get(structure, UNSEEN)
                self._views[structure] = view._replace(parts={"the monitor failed": "not judged"})
                log.exception("%s could not be assessed, and will be tried again", structure)
            self._report(structure)
        if self._reporter.is_due("", "limits", HOUR_S):
            for each in limit_coverage(self.settings, self.archive.sensors()):
                if not each["channels"]:
                    log.warning("the limit %s applies to no channel heard so far", each["limit"])
        channels = sum(len(view.channels) for view in self._views.values())
        return 0 if behind else min(max(channels / _CHANNELS_PER_S, _STEP_S), _LONGEST_STEP_S)

    def report(self) -> float:
        """Report each structure whose state has changed, even if only by the passing of time."""
        for structure in self.structures():
            self._report(structure)
        return _WATCHDOG_S

    def _report(self, structure: str) -> None:
        with self._reporting:  # so that no report follows a retirement's
            if structure in self.structures():
                channels = self.channels(structure)
                self._reporter.status(structure, self._status(structure, channels), channels)
                self._reporter.summary(structure, self._summary(structure, channels))

    def _step(self, structure: str, sensors: list[Sensor]) -> bool:
        with self.runner(structure) as runner:
            horizon = self.arrivals.check(structure, sensors, runner.progress.cursors.vibration)
            if self.settings.use_fleet:
                with self.archive.database.read() as db:
                    runner.monitor.use_fleet(
                        baseline.fleet_prior(bulletins.get(db, ClimateReport.KIND))
                    )
            behind = runner.advance(sensors, horizon, self.incidents.raised(structure))
            with self.arrivals.checks(structure) as checks:
                self.errors += runner.skipped + checks.errors
                runner.skipped, checks.errors = 0, 0
                gist = len(checks.saved.reached), len(runner.monitor.baselines)
            if self._reporter.is_due(structure, "save", _SAVE_S, gist) or runner.changes or behind:
                self.save(runner)
            else:
                self._look(runner, sensors)
            if not behind:
                self._reporter.daily(runner, self.settings.use_fleet)
        return behind

    def _look(self, runner: MonitorRunner, sensors: Sequence[Sensor]) -> None:
        self._views[runner.structure] = StructureView.of(runner, sensors)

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
