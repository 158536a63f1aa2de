"""Monitors every structure that a gateway hears from, and reports each to the cloud."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from spanwise.errors import NotFound, Unavailable
from spanwise.federation import bulletins, reports
from spanwise.monitoring import baseline
from spanwise.monitoring.baseline import MODES
from spanwise.monitoring.detectors.limits import applies
from spanwise.monitoring.detectors.novelty import State
from spanwise.monitoring.detectors.silence import Silence
from spanwise.monitoring.findings import CLIMATE, Cleared
from spanwise.monitoring.monitor import MonitorState
from spanwise.monitoring.settings import DAY_S, HOUR_S, MonitorSettings
from spanwise.node.loops import Loop
from spanwise.node.store.database import Connection
from spanwise.signals.types import Measurement
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.monitoring import store
from spanwise_edge.monitoring.arrivals import (
    Arrivals,
    ArrivalState,
    SavedState,
    load_state,
    store_state,
)
from spanwise_edge.monitoring.assessment import Assessment
from spanwise_edge.monitoring.runner import MonitorRunner
from spanwise_edge.monitoring.status import status

_MOST_SENSORS, _MOST_MODES = 200, 32


class StructureView(NamedTuple):
    parts: dict[str, State]
    baseline: dict[str, Any]
    summary: dict[str, Any]

    @classmethod
    def of(cls, site: MonitorRunner, vigil: ArrivalState) -> Self:
        summary = _summary(site.watch.memory, vigil.silence)
        return cls(_states(site, vigil.reached), _baseline(site), summary)


def _states(site: MonitorRunner, reached: Mapping[str, float]) -> dict[str, State]:
    """Of each group, but for gauges known only from imported history."""
    if not reached:
        return {"live sensors": "no data"}
    heard = set(reached)
    states = {
        group: state
        for group, state in site.watch.states().items()
        if group == MODES or heard & {group, group.split("/")[0]}
    }
    # A clock that was set back puts what arrives behind the cursors, where it is not read.
    cursors, slack_s = site.progress.cursors, 3 * site.settings.record_s
    behind = [
        n for n in heard & set(cursors.readings) if reached[n] < cursors.readings[n] - slack_s
    ]
    fast = [reached[name] for name in heard & site.vibrating]
    if fast and cursors.vibration is not None and max(fast) < cursors.vibration - slack_s:
        behind.append("vibration")
    return states | {f"{name} (its clock is behind)": "no data" for name in sorted(behind)}


def _baseline(site: MonitorRunner) -> dict[str, Any]:
    frozen = site.watch.baselines.values()
    return {
        "version": site.watch.memory.version,
        "from": min((baseline.start for baseline in frozen), default=None),
        "to": max((baseline.end for baseline in frozen), default=None),
        "unread_import": site.progress.unread_import,
    }


def _summary(memory: MonitorState, silence: Silence) -> dict[str, Any]:
    """The latest frequencies and temperature, and each sensor's health, the bad ones first."""
    sensors = dict.fromkeys(silence.sensors, "ok")
    sensors |= {channel.split("/")[0]: "faulty" for channel in memory.faults.raised}
    sensors |= dict.fromkeys(silence.sensors if silence.dark else silence.silent, "silent")
    ranked = sorted(sensors.items(), key=lambda item: (item[1] == "ok", item[0]))
    modes, weather = memory.recent.get(MODES), memory.weather.recent
    times = [recent.latest for recent in memory.recent.values()] + [w.t for w in weather[-1:]]
    return {
        "t": max(times, default=None),
        "modes_hz": dict(sorted(modes.values.items())[:_MOST_MODES]) if modes else {},
        "temperature_c": weather[-1].lagged_c[0] if weather else None,
        "sensors": dict(ranked[:_MOST_SENSORS]),
    }


UNSEEN = StructureView({}, {}, _summary(MonitorState(), Silence()))

_SUMMARY_S = 600.0
_KEPT_S = 800 * DAY_S


class Reporter:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._done: dict[tuple[str, str], tuple[float, object]] = {}

    def is_due(self, structure: str, job: str, every_s: float, gist: object = None) -> bool:
        """True the first time, each `every_s`, and whenever `gist` changes."""
        now = self._archive.clock()
        then, before = self._done.get((structure, job), (-math.inf, None))
        if abs(now - then) < every_s and gist == before:
            return False
        self._done[structure, job] = now, gist
        return True

    def status(self, structure: str, body: dict[str, Any]) -> None:
        self._post(structure, "structure", body, HOUR_S, body)

    def summary(self, structure: str, body: dict[str, Any]) -> None:
        gist = list(body["modes_hz"]), body["sensors"], body["temperature_c"] is None
        self._post(structure, "summary", body, _SUMMARY_S, gist)

    def retired(self, db: Connection, structure: str) -> None:
        reports.post(db, "structure", structure, {"retired": True})
        self._done.pop((structure, "structure"), None)

    def daily(self, site: MonitorRunner, use_fleet: bool) -> None:
        """Share what all healthy data since the baseline began says. Our own stays frozen."""
        if not site.watch.baselines or not self.is_due(site.structure, "daily", DAY_S):
            return
        recents = site.watch.memory.recent
        healthy = []
        if use_fleet and MODES in site.watch.baselines and not recents[MODES].raised:
            healthy = site.observations.between(MODES, recents[MODES].start, math.inf)
        behaviour = baseline.temperature_behaviour(healthy)
        newest = min(self._archive.clock(), max(recent.latest for recent in recents.values()))
        with self._archive.database.write() as db:
            if behaviour["terms"]:
                reports.post(db, CLIMATE, site.structure, behaviour)
            store.drop_observations(db, site.structure, -math.inf, newest - _KEPT_S)

    def _post(
        self, structure: str, kind: str, body: dict[str, Any], every_s: float, gist: object
    ) -> None:
        if self.is_due(structure, kind, every_s, gist):
            done = self._done.pop((structure, kind))  # not done until it is written
            with self._archive.database.write() as db:
                reports.post(db, kind, structure, body)
            self._done[structure, kind] = done


log = logging.getLogger(__name__)

_STEP_S = 1.0
_SAVE_S = 10.0


class MonitoringService:
    """Make it before ingest starts; `listen` is ingest's listener and `assessed` the models'."""

    def __init__(self, settings: MonitorSettings, archive: Archive, incidents: Incidents) -> None:
        self.settings = settings
        self.archive = archive
        self.incidents = incidents
        self.errors = 0
        self._loop = Loop("monitor", self.step)
        self.arrivals = Arrivals(settings, archive, incidents)
        self._turn = threading.RLock()
        self._sites: dict[str, MonitorRunner] = {}
        self._views: dict[str, StructureView] = {}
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
        """The data time of each sensor's latest arrival."""
        self.require(structure)
        with self.arrivals.sentry(structure) as sentry:
            return dict(sentry.vigil.reached)

    @contextmanager
    def site(self, structure: str) -> Iterator[MonitorRunner]:
        """The structure's watch, for the caller alone. An error takes it back to its last save."""
        self.require(structure)
        with self._turn:
            if structure not in self._sites:
                progress = load_state(self.archive.database, structure).progress
                self._sites[structure] = MonitorRunner(
                    structure, self.settings, self.archive, progress
                )
            try:
                yield self._sites[structure]
            except BaseException:
                del self._sites[structure]
                raise

    def save(self, site: MonitorRunner, act: store.OperatorAction | None = None) -> None:
        """Its cursors and memory commit with the incidents, and the act, that go with them."""
        with self.arrivals.telling(), self.arrivals.sentry(site.structure) as sentry:
            text = SavedState(progress=site.progress, vigil=sentry.vigil).model_dump_json()
            retired = sentry.vigil.retired
        with self.incidents.writing() as db:
            self.incidents.apply(db, site.save(db))
            store_state(db, site.structure, text)
            if act:
                store.add_action(db, site.structure, act)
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
            self.save(site, store.OperatorAction("retirement", act))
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
            for each in limit_coverage(self.settings, self.archive.sensors()):
                if not each["channels"]:
                    log.warning("the limit %s applies to no channel heard so far", each["limit"])
        return 0 if behind else _STEP_S

    def _step(self, structure: str, sensors: list[Sensor]) -> bool:
        horizon = self.arrivals.check(structure, sensors)
        with self.site(structure) as site:
            if self.settings.use_fleet:
                with self.archive.database.read() as db:
                    site.watch.use_fleet(baseline.fleet_prior(bulletins.get(db, CLIMATE)))
            behind = site.advance(sensors, horizon, self.incidents.raised(structure))
            self.errors, site.skipped = self.errors + site.skipped, 0
            if self._reporter.is_due(structure, "save", _SAVE_S) or site.changes or behind:
                self.save(site)
            self._look(site)
            if not behind:
                self._reporter.daily(site, self.settings.use_fleet)
        return behind

    def _look(self, site: MonitorRunner) -> None:
        with self.arrivals.sentry(site.structure) as sentry:
            self._views[site.structure] = StructureView.of(site, sentry.vigil)

    def require(self, structure: str) -> None:
        if structure not in self.structures():
            raise NotFound(f"the structure {structure[:200]!r} is retired, or was never heard from")


def _by_structure(sensors: Iterable[Sensor]) -> dict[str, list[Sensor]]:
    grouped = defaultdict(list)
    for sensor in sensors:
        grouped[sensor.structure].append(sensor)
    return dict(grouped)


def limit_coverage(settings: MonitorSettings, sensors: Sequence[Sensor]) -> list[dict[str, Any]]:
    """Each limit with the channels that it applies to: none, where a name or unit is wrong."""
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
