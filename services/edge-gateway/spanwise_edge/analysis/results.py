"""Runs the jobs of one structure's configured results, and stores what they give."""

import logging
import math
import time
from collections.abc import Iterator
from typing import Any

from spanwise.analysis.settings import StructureAnalysis
from spanwise.errors import NotFound, SpanwiseError, Unavailable
from spanwise.monitoring.findings import Cause, Finding
from spanwise_edge.analysis import stored
from spanwise_edge.analysis.cables import CableChannel
from spanwise_edge.analysis.derived import CalibratedChannel, DerivedChannel
from spanwise_edge.analysis.events.service import Events
from spanwise_edge.analysis.fatigue import FatigueChannel
from spanwise_edge.analysis.job import Job, Turn, recipe_of
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.monitoring.status import NOT_COMPUTED

log = logging.getLogger(__name__)

_TURN_S = 5.0
_FIRST_WAIT = 13
"""A source may be missing for this many times `stale_s` after a start, as it may be hourly."""


def jobs_of(settings: StructureAnalysis) -> Iterator[Job[Any]]:
    """Yield the jobs, each after those that make its sources. Those of one sensor are adjacent."""
    recipes: dict[str, str] = {}
    for name in settings.order():
        made = settings.calibrations.get(name) or settings.formulas[name]
        recipes[name] = recipe_of(made, *(recipes.get(n, "") for n in settings.needs()[name]))
        if calibration := settings.calibrations.get(name):
            yield CalibratedChannel(name, calibration, recipes[name])
        else:
            yield DerivedChannel(name, made, recipes[name])
    for name, detail in sorted(settings.fatigue.items(), key=lambda each: each[1].source):
        yield FatigueChannel(name, detail, recipe_of(detail, recipes.get(detail.source, "")))
    for name, cable in sorted(settings.cables.items(), key=lambda each: each[1].source):
        yield CableChannel(name, cable, recipe_of(cable))


class Results:
    """One structure's calibrations, formulas, fatigue and cables."""

    def __init__(
        self,
        monitor: MonitoringService,
        events: Events,
        structure: str,
        settings: StructureAnalysis,
    ) -> None:
        self.jobs = {job.name: job for job in jobs_of(settings)}
        self._monitor = monitor
        self._events = events
        self._archive = monitor.archive
        self._structure = structure
        self._started = self._archive.clock()
        self._load()
        with self._archive.database.read() as db:
            withdrawn = stored.result_names(db, structure) - self.jobs.keys()
        for name in withdrawn & monitor.reached(structure).keys():
            monitor.arrivals.forget(structure, name)

    def rewind(self, earliest: dict[str, float]) -> None:
        """Take the earliest time of each sensor's new data. The key "" stands for all sensors."""
        earliest = dict(earliest)
        for job in self.jobs.values():
            names = ["", *job.sources, *(name.replace("/", ".") for name in job.sources)]
            names += [name.partition("/")[0] for name in job.sources]
            t = earliest[job.name] = min(earliest.get(name, math.inf) for name in names)
            job.rewind(t)

    def step(self) -> bool:
        """Give each job a turn, commit them together, and return whether there is more to do."""
        try:
            self._note_imports()
            turns, behind = self._turns()
            self._commit(turns)
        except BaseException:
            self._load()
            raise
        self._tell(turns)
        self._report_problems()
        return behind

    def _note_imports(self) -> None:
        """Imports are not heard by listeners, and may have come while the gateway was stopped."""
        imports = self._archive.imports(self._structure) if self.jobs else []
        for job in self.jobs.values():
            job.rewind(min((start for start, _ in imports[job.saved.imports :]), default=math.inf))
            job.saved.imports = len(imports)

    def _load(self) -> None:
        with self._archive.database.read() as db:
            for job in self.jobs.values():
                job.load(db, self._structure)

    def _turns(self) -> tuple[dict[str, Turn], bool]:
        reader, turns = stored.ChannelReader(self._archive, self._structure), dict[str, Turn]()
        deadline, behind = time.monotonic() + _TURN_S, False
        waiting: set[str] = set()
        for job in self.jobs.values():
            if waiting.intersection(job.sources) or time.monotonic() > deadline:
                waiting.add(job.name)
                behind = True
            elif turn := self._turn(job, reader):
                turns[job.name] = turn
                waiting.add(job.name)
                behind |= turn.behind
        return turns, behind

    def _turn(self, job: Job[Any], reader: stored.ChannelReader) -> Turn | None:
        before = job.saved
        try:
            with self._archive.database.read() as db:
                stored.require_free(db, self._structure, job.name)
                sources = [stored.find(db, self._structure, name) for name in job.sources]
            job.saved = before.model_copy(deep=True)
            turn = job.advance(reader, sources)
            if not (turn and turn.behind):  # a job may meet its problem again as it catches up
                job.problem = None
            return turn
        except Unavailable:
            raise
        except SpanwiseError as error:
            job.problem = str(error)
            job.is_waiting = isinstance(error, NotFound)
        except Exception:  # one result's trouble must not stop the others
            if job.problem is None:
                log.exception("%s: %s could not be computed", self._structure, job.name)
            job.problem, job.is_waiting = "it failed: see the gateway's log", False
        job.saved = before
        return None

    def _commit(self, turns: dict[str, Turn]) -> None:
        if not turns:
            return
        with self._archive.database.write() as db:
            for name, turn in turns.items():
                self.jobs[name].save(db, self._structure)
                if turn.erase:
                    stored.erase(db, self._structure, name)
            self._archive.add_chunks(
                db, [chunk for turn in turns.values() for chunk in turn.chunks]
            )

    def _tell(self, turns: dict[str, Turn]) -> None:
        """Have the monitor and the triggers judge what is new, unless it was imported."""
        monitor, structure = self._monitor, self._structure
        if structure not in monitor.structures():
            return
        for name, turn in turns.items():
            job, live = self.jobs[name], monitor.reached(structure)
            if turn.erase and job.is_judged:
                self._events.forget(structure, name)
                monitor.relearn(structure, name, job.saved.history_until or -math.inf)
            with self._archive.database.read() as db:
                sensors = {stored.find(db, structure, each).sensor for each in job.sources}
            if turn.news and sensors & live.keys():
                (monitor.listen if job.is_judged else monitor.computed)(turn.news)
                self._events.listen(turn.news)

    def _report_problems(self) -> None:
        incidents, now = self._monitor.incidents, self._archive.clock()
        is_early = abs(now - self._started) < _FIRST_WAIT * self._monitor.settings.stale_s
        raised = {c.subject for c in incidents.raised(self._structure) if c.type == NOT_COMPUTED}
        for name in raised:
            if name not in self.jobs or self.jobs[name].problem is None:
                incidents.clear_cause(self._structure, Cause(NOT_COMPUTED, name))
        for name, job in self.jobs.items():
            if job.problem and name not in raised and not (job.is_waiting and is_early):
                summary = f"{name} cannot be computed: {job.problem}"
                incidents.raise_cause(
                    Finding(self._structure, Cause(NOT_COMPUTED, name), "sensor", now, summary)
                )
