"""Runs one structure's monitor on a gateway: fed from the archive, and saved with its findings."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field

from spanwise.errors import Unavailable
from spanwise.monitoring import detectors
from spanwise.monitoring.channels import MODES
from spanwise.monitoring.findings import Cause, Change, Cleared
from spanwise.monitoring.monitor import MonitorState, StructureMonitor
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.store.database import Connection
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.monitoring import feed, store

log = logging.getLogger(__name__)

_TURN_S, _OPENINGS = 0.5, 10
_EARLY_S = 60.0
"""Data is not read until this long before its time, so a clock that is ahead moves no cursor."""


class Horizon(NamedTuple):
    """How far a structure's data goes, by the sensors' clocks."""

    newest: float
    """Of what has arrived live."""
    stored: float
    """Of what was there when the gateway started."""
    complete: float
    """Up to here, no more vibration is expected."""


class RunnerState(BaseModel):
    memory: MonitorState = Field(default_factory=MonitorState)
    cursors: feed.Cursors = Field(default_factory=feed.Cursors)
    imports: list[tuple[float, float]] = []
    unread_import: bool = False
    """History came in behind the cursors, after a baseline was frozen."""
    quiet_until: float | None = None
    learn_until: float | None = None
    muted: bool = False
    """Something was found in history, and nobody was told."""
    rewritten: dict[str, float] = {}
    """The channels whose rewritten history is being judged again, and where that history ends."""


class MonitorRunner:
    """The runner of one structure's monitor. Nothing in it is durable until `save`."""

    monitor: StructureMonitor

    def __init__(
        self, structure: str, settings: MonitorSettings, archive: Archive, progress: RunnerState
    ) -> None:
        self.structure = structure
        self.progress = progress
        self.changes: list[Change] = []
        self.skipped = 0
        self.observations = store.Observations(archive.database, structure)
        self.settings = settings
        self._archive = archive
        self._retry_at: dict[str, float] = {}
        self._released = False
        self._swept_t = -math.inf
        self._begin(progress.memory)
        with archive.database.read() as db:
            self.monitor.baselines.update(store.frozen(db, structure, progress.memory.version))
        self._stored = set(self.monitor.baselines)

    def advance(self, sensors: Sequence[Sensor], horizon: Horizon, raised: set[Cause]) -> bool:
        """Assess what is new for one turn, and say whether there is more."""
        progress, record_s = self.progress, self.settings.record_s
        now = self._archive.clock()
        # The gateway's own clock may have been set back.
        progress.cursors.rewind(now + 2 * (_EARLY_S + record_s), now)
        self._note_imports()
        self.monitor.sent_units = {name: unit for name, unit, _ in feed.channels(sensors)}
        if not self._released:
            self._released = True
            self.changes += self.monitor.release(raised, now)
        # An import that is under way is not read until its span is known.
        known = [horizon.stored, horizon.newest, *(end for _, end in progress.imports)]
        until, complete = min(max(known), now + _EARLY_S), min(horizon.complete, now + _EARLY_S)
        began, deadline = time.monotonic(), None
        for event in feed.items(
            self._archive,
            sensors,
            progress.cursors,
            record_s,
            until,
            complete,
            self._thinning(sensors),
        ):
            # Opening many sensors' readings is slow, and must stay a small part of a turn.
            deadline = deadline or began + max(_TURN_S, _OPENINGS * (time.monotonic() - began))
            quiet = self._is_history(event.t - (0 if event.readings else record_s / 2))
            if progress.muted and not quiet:  # what is still wrong in live data is news
                progress.muted = False
                self.monitor.resume(raised, event.t)
            changes = self._assess(event, quiet)
            progress.muted |= quiet and bool(changes)
            self.changes += [] if quiet else self._past_rewrites(changes, event, raised)
            if time.monotonic() > deadline:
                return True
        return False

    def rebaseline(self, start: float | None, end: float | None, raised: set[Cause]) -> None:
        """Learn anew: from now on, or from what is stored between `start` and `end`."""
        progress, old = self.progress, self.monitor.memory
        now = progress.cursors.furthest()
        stale = [cause for cause in raised if detectors.ends_with_baseline(cause)]
        self.changes += [Cleared(self.structure, cause, now) for cause in stale]
        progress.learn_until, version = end, old.version + 1
        if start is None:
            self._begin(MonitorState(version=version, weather=old.weather))
        elif progress.unread_import or not old.recent:
            self._start_over(version, start)
        else:  # the tracked values outlive the raw data, which the quota may have taken
            recent = {group: each.from_start(start) for group, each in old.recent.items()}
            sound = {n: u for n, u in old.vibration.usual.items() if n not in old.faults.raised}
            vibration = old.vibration.model_copy(update={"usual": sound, "frozen": False})
            self._begin(
                MonitorState(
                    version=version, weather=old.weather, recent=recent, vibration=vibration
                )
            )
            self._end_learning(list(recent), now, quiet=False)

    def relearn(self, channels: set[str], history_until: float, raised: set[Cause]) -> None:
        """Forget channels, and judge their stored readings again. Only what lasts is then told."""
        progress, baselines, kept = self.progress, self.monitor.baselines, self._stored
        stale = [c for c in raised if detectors.ends_with_baseline(c) and c.subject in channels]
        self.changes += [Cleared(self.structure, cause, self._archive.clock()) for cause in stale]
        for name in channels:
            self.observations.forget(name, progress.memory.version)
            progress.memory.forget(name)
            progress.cursors.readings.pop(name, None)
            progress.rewritten[name] = history_until
        self._begin(progress.memory)
        self.monitor.baselines.update({g: b for g, b in baselines.items() if g not in channels})
        self._stored = kept - channels

    def _past_rewrites(
        self, changes: list[Change], event: feed.FeedItem, raised: set[Cause]
    ) -> list[Change]:
        """Return the changes, less those that were found in a rewritten history."""
        rewritten = self.progress.rewritten
        news = [change for change in changes if Cause(change.cause).subject not in rewritten]
        for name in rewritten.keys() & (event.record.channels if event.record else event.readings):
            if event.t >= rewritten[name]:
                del rewritten[name]
                found = {Cause(c.cause) for c in self.changes + news if not isinstance(c, Cleared)}
                self.monitor.resume(raised | found, event.t)
        return news

    def save(self, db: Connection) -> list[Change]:
        """Store all but `progress`, and hand over what was found."""
        self.observations.save(db)
        new = {g: each for g, each in self.monitor.baselines.items() if g not in self._stored}
        store.add_baselines(db, self.structure, self.monitor.memory.version, new)
        self._stored |= set(new)
        changes, self.changes = self.changes, []
        return changes

    def _assess(self, event: feed.FeedItem, quiet: bool) -> list[Change]:
        # Looking at every group for each reading would take time in the square of their number.
        groups: Iterable[str] = (*event.readings, MODES)
        if event.record or abs(event.t - self._swept_t) >= self.settings.record_s:
            groups, self._swept_t = list(self.monitor.memory.recent), event.t
        self._end_learning(groups, event.t, quiet)
        return event.apply(self.monitor, self.progress.cursors, self.settings.record_s)

    def _skip(self, error: Exception) -> None:
        """Count an error, so that one channel's data or one detector stops no other."""
        if isinstance(error, Unavailable):
            raise error
        if not self.skipped:
            log.error("%s: some data could not be judged", self.structure, exc_info=error)
        self.skipped += 1

    def _begin(self, memory: MonitorState) -> None:
        self.progress.memory, self._stored, self._retry_at = memory, set(), {}
        rows = self.observations
        self.monitor = StructureMonitor(
            self.structure, self.settings, rows.add, rows.between, memory
        )
        self.monitor.on_error = self._skip

    def _start_over(self, version: int, start: float | None) -> None:
        progress = self.progress
        progress.quiet_until = progress.cursors.furthest()
        progress.cursors, progress.unread_import = feed.Cursors(floor=start), False
        progress.muted = True
        self.observations.drop_from(-math.inf if start is None else start)
        self._begin(MonitorState(version=version))

    def _note_imports(self) -> None:
        progress = self.progress
        imports = self._archive.imports(self.structure)
        new, progress.imports = imports[len(progress.imports) :], imports
        if any(start < progress.cursors.furthest() for start, _ in new):
            if self.monitor.baselines or self.monitor.memory.version > 1:
                progress.unread_import = True
            else:
                self._start_over(1, None)

    def _thinning(self, sensors: Sequence[Sensor]) -> feed.Thinning:
        """Imported gauges are thinned only while they are learned, and never while judged."""
        monitor = self.monitor
        gauges = [
            each
            for each in sensors
            if each.kind == "reading"
            and each.sensor not in monitor.baselines
            and monitor.unread_channel(each.sensor, each.sent_units[0], False).role == "gauge"
        ]
        ends = [end for _, end in self.progress.imports]
        return feed.Thinning.of(
            gauges, min(max(ends, default=-math.inf), self.progress.learn_until or math.inf)
        )

    def _is_history(self, t: float) -> bool:
        progress = self.progress
        if progress.quiet_until is not None and t < progress.quiet_until:
            return True
        return any(start <= t <= end for start, end in progress.imports)

    def _end_learning(self, groups: Iterable[str], t: float, quiet: bool) -> None:
        """Left to itself it learns all of an imported history, which may hold the only winter."""
        chosen, learn_s = self.progress.learn_until, self.settings.learn_s
        if quiet and chosen is None:
            return
        for group in groups:
            if (recent := self.monitor.memory.recent.get(group)) is None:
                continue
            if group in self.monitor.baselines or t < self._retry_at.get(group, -math.inf):
                continue
            if chosen is not None and recent.start < chosen and group not in self._retry_at:
                due, end = t >= chosen, chosen
            else:
                due, end = not quiet and recent.covered_s >= learn_s, t
            if due and not self._freeze(group, end):
                self._retry_at[group] = t + learn_s / 10

    def _freeze(self, group: str, end: float) -> bool:
        try:
            return self.monitor.freeze(group, end)
        except Exception as error:
            self._skip(error)
            return False
