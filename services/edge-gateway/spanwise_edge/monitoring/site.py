"""One structure's watch on a gateway: fed from the archive, and saved with what it finds."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field

from spanwise.store.database import Connection
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.incidents.finding import Change, Cleared
from spanwise_edge.monitoring import feed, history
from spanwise_edge.monitoring.baseline import MODES, Observation
from spanwise_edge.monitoring.memory import Memory
from spanwise_edge.monitoring.recent import State
from spanwise_edge.monitoring.settings import MonitorSettings
from spanwise_edge.monitoring.watch import Watch

log = logging.getLogger(__name__)

_TURN_S = 0.5


class Progress(BaseModel):
    memory: Memory = Field(default_factory=Memory)
    cursors: feed.Cursors = Field(default_factory=feed.Cursors)
    imports: list[tuple[float, float]] = []
    unread_import: bool = False
    """History came in behind the cursors, after a baseline was frozen."""
    quiet_until: float | None = None
    learn_until: float | None = None
    muted: bool = False
    """Something was found in history, and nobody was told."""


class Site:
    """Nothing here is durable until `save`; after a failure, make a new one from the database."""

    watch: Watch

    def __init__(
        self, structure: str, settings: MonitorSettings, archive: Archive, progress: Progress
    ) -> None:
        self.structure = structure
        self.progress = progress
        self.changes: list[Change] = []
        self.skipped = 0
        self._vibrating: set[str] = set()
        self._settings = settings
        self._archive = archive
        self._observed: list[Observation] = []
        self._drop_from: float | None = None
        self._retry_at: dict[str, float] = {}
        self._begin(progress.memory)
        with archive.database.read() as db:
            self.watch.baselines = history.frozen(db, structure, progress.memory.version)
        self._stored = set(self.watch.baselines)

    def advance(
        self, sensors: Sequence[Sensor], until: float, complete_until: float, raised: set[str]
    ) -> bool:
        """Assess what is new for one turn, and say whether there is more."""
        self._note_imports()
        self._vibrating = {sensor.sensor for sensor in sensors if sensor.kind == "vibration"}
        progress, record_s = self.progress, self._settings.record_s
        until = max([until, *(end for _, end in progress.imports)])
        deadline = time.monotonic() + _TURN_S
        for event in feed.events(
            self._archive, sensors, progress.cursors, record_s, until, complete_until
        ):
            quiet = self._is_history(event.t - (0 if event.readings else record_s / 2))
            if progress.muted and not quiet:  # what is still wrong in live data is news
                progress.muted = False
                self.watch.memory.forget(raised)
            changes = self._assess(event, quiet)
            progress.muted |= quiet and bool(changes)
            self.changes += [] if quiet else changes
            if time.monotonic() > deadline:
                return True
        return False

    def rewind(self, limit: float, to: float) -> None:
        """One message from a clock far ahead must not leave everything after it unread."""
        cursors = self.progress.cursors
        if cursors.vibration is not None and cursors.vibration > limit:
            cursors.vibration = to
        cursors.readings = {name: to if t > limit else t for name, t in cursors.readings.items()}

    def rebaseline(self, start: float | None, end: float | None, raised: set[str]) -> None:
        """Learn anew: from now on, or from what is stored between `start` and `end`."""
        progress, old = self.progress, self.watch.memory
        now = progress.cursors.furthest()
        stale = [cause for cause in raised if cause.startswith(("change:", "sensor:"))]
        self.changes += [Cleared(self.structure, cause, now) for cause in stale]
        progress.learn_until, version = end, old.version + 1
        if start is None:
            self._begin(Memory(version=version, weather=old.weather))
        elif progress.unread_import or not old.recent:
            self._start_over(version, start)
        else:  # the tracked values outlive the raw data, which the quota may have taken
            recent = {group: each.from_start(start) for group, each in old.recent.items()}
            usual = {n: u for n, u in old.vibration.usual.items() if n not in old.faults.raised}
            vibration = old.vibration.model_copy(update={"usual": usual, "frozen": False})
            self._begin(
                Memory(version=version, weather=old.weather, recent=recent, vibration=vibration)
            )
            self._end_learning(now, quiet=False)

    def observations(self, group: str, start: float, end: float) -> list[Observation]:
        stored_end = end if self._drop_from is None else min(end, self._drop_from)
        with self._archive.database.read() as db:
            stored = history.observed(db, self.structure, group, start, stored_end)
        new = [row for row in self._observed if row.group == group and start <= row.t <= end]
        return sorted(stored + new, key=lambda row: row.t)

    def states(self, reached: Mapping[str, float]) -> dict[str, State]:
        """Of each group, but for gauges known only from imported history."""
        if not reached:
            return {"live sensors": "no data"}
        heard = set(reached)
        states = {
            group: state
            for group, state in self.watch.states().items()
            if group == MODES or heard & {group, group.split("/")[0]}
        }
        # A clock that was set back puts what arrives behind the cursors, where it is not read.
        cursors, slack_s = self.progress.cursors, 3 * self._settings.record_s
        behind = [
            n for n in heard & set(cursors.readings) if reached[n] < cursors.readings[n] - slack_s
        ]
        fast = [reached[name] for name in heard & self._vibrating]
        if fast and cursors.vibration is not None and max(fast) < cursors.vibration - slack_s:
            behind.append("vibration")
        return states | {f"{name} (its clock is behind)": "no data" for name in sorted(behind)}

    def baseline(self) -> dict[str, Any]:
        frozen = self.watch.baselines.values()
        return {
            "version": self.watch.memory.version,
            "from": min((baseline.start for baseline in frozen), default=None),
            "to": max((baseline.end for baseline in frozen), default=None),
            "unread_import": self.progress.unread_import,
        }

    def save(self, db: Connection) -> list[Change]:
        """Store all but `progress`, and hand over what was found."""
        if self._drop_from is not None:
            history.drop_observations(db, self.structure, self._drop_from, math.inf)
        history.add_observations(db, self.structure, self._observed)
        new = {g: each for g, each in self.watch.baselines.items() if g not in self._stored}
        history.add_baselines(db, self.structure, self.watch.memory.version, new)
        self._stored |= set(new)
        self._observed.clear()
        changes, self.changes, self._drop_from = self.changes, [], None
        return changes

    def _assess(self, event: feed.Event, quiet: bool) -> list[Change]:
        self._end_learning(event.t, quiet)
        try:
            return event.apply(self.watch, self.progress.cursors, self._settings.record_s)
        except (ArithmeticError, ValueError):  # numbers that nothing can be made of must not stall
            log.exception("%s: the data at %.0f is skipped", self.structure, event.t)
            self.skipped += 1
            return []

    def _begin(self, memory: Memory) -> None:
        self.progress.memory, self._stored, self._retry_at = memory, set(), {}
        keep = self._observed.append
        self.watch = Watch(self.structure, self._settings, keep, self.observations, memory)

    def _start_over(self, version: int, start: float | None) -> None:
        progress = self.progress
        progress.quiet_until = progress.cursors.furthest()
        progress.cursors, progress.unread_import = feed.Cursors(floor=start), False
        progress.muted = True
        self._drop_from = -math.inf if start is None else start
        self._observed.clear()
        self._begin(Memory(version=version))

    def _note_imports(self) -> None:
        progress = self.progress
        imports = self._archive.imports(self.structure)
        new, progress.imports = imports[len(progress.imports) :], imports
        if any(start < progress.cursors.furthest() for start, _ in new):
            if self.watch.baselines or self.watch.memory.version > 1:
                progress.unread_import = True
            else:
                self._start_over(1, None)

    def _is_history(self, t: float) -> bool:
        progress = self.progress
        if progress.quiet_until is not None and t < progress.quiet_until:
            return True
        return any(start <= t <= end for start, end in progress.imports)

    def _end_learning(self, t: float, quiet: bool) -> None:
        """Left to itself it learns all of an imported history, which may hold the only winter."""
        chosen, learn_s = self.progress.learn_until, self._settings.learn_s
        for group, recent in self.watch.memory.recent.items():
            if group in self.watch.baselines or t < self._retry_at.get(group, -math.inf):
                continue
            if chosen is not None and recent.start < chosen and group not in self._retry_at:
                due, end = t >= chosen, chosen
            else:
                due, end = not quiet and recent.covered_s >= learn_s, t
            if due and not self.watch.freeze(group, end):
                self._retry_at[group] = t + learn_s / 10
