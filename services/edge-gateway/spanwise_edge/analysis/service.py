"""Runs every analysis of a gateway: events as data arrives, and the rest from the archive."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Self

from spanwise.analysis.settings import StructureAnalysis
from spanwise.errors import Unavailable
from spanwise.monitoring.settings import MonitorSettings, RoleRule
from spanwise.node.loops import Loop
from spanwise.signals.types import Measurement, Record
from spanwise_edge.analysis import modes
from spanwise_edge.analysis.events.service import Events
from spanwise_edge.analysis.results import Results
from spanwise_edge.monitoring.service import MonitoringService

log = logging.getLogger(__name__)

AnalysisSettings = Mapping[str, StructureAnalysis]

_LOOK_S, _IDLE_S = 1.0, 30.0
_COMMIT_EVERY_S = 20.0
"""Results of sensors that stream wait this long for one commit, to spare the flash."""
_MODES_STEP_S = 10.0
_UNSET = StructureAnalysis()


def with_source_roles(monitoring: MonitorSettings, analysis: AnalysisSettings) -> MonitorSettings:
    """Return the settings with the roles that the analyses imply. The owner's own rules win.

    A calibrated channel is judged in place of its source, which steps when its gauge is replaced.
    """
    rules = [
        RoleRule.model_validate({"structure": structure, "channel": channel, "role": role})
        for structure, own in analysis.items()
        for table, role in ((own.calibrations, "other"), (own.cables, "member"))
        for channel in (each.source for each in table.values())
    ]
    return monitoring.model_copy(update={"roles": (*rules, *monitoring.roles)})


class Analyses:
    """A gateway's analyses, which run while it is entered. Ingest calls `listen`."""

    def __init__(
        self, settings: AnalysisSettings, monitor: MonitoringService, shared: bool = False
    ) -> None:
        self.archive = monitor.archive
        self.events = Events(
            monitor.archive, monitor.incidents, lambda: monitor.settings, monitor.computed, shared
        )
        self.results: dict[str, Results] = {}
        self._settings, self._applied = settings, dict[str, StructureAnalysis]()
        self._monitor = monitor
        self._lock = threading.Lock()
        self._earliest: dict[str, dict[str, float]] = defaultdict(dict)
        """The earliest time of each sensor's data that has come since the last step."""
        self._stepped: dict[str, float] = {}
        self._located: dict[str, object] = {}
        self._heard: set[str] = set()
        """The structures that have sent something since the start."""
        self._running = ExitStack()

    def __enter__(self) -> Self:
        self._running.callback(self.events.save)
        steps = {"events": self.events.step, "results": self.step, "modes": self.step_modes}
        for name, step in steps.items():
            self._running.enter_context(Loop(name, step))
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def configure(self, settings: AnalysisSettings) -> None:
        """Take new settings while running. From any thread."""
        self._settings = settings

    def settings(self, structure: str) -> StructureAnalysis:
        return self._settings.get(structure, _UNSET)

    def listen(self, items: Sequence[Measurement]) -> None:
        with self._lock:
            for item in (item for item in items if item.structure in self._settings):
                t = item.value.start if isinstance(item.value, Record) else item.value.t
                earliest = self._earliest[item.structure]
                earliest[item.sensor] = min(t, earliest.get(item.sensor, t))
        self._heard = self._heard | {item.structure for item in items}
        self.events.listen(items)

    def step(self) -> float:
        """Bring the configured results of each structure up to date."""
        behind, now = False, self.archive.clock()
        for structure in self._monitor.structures():
            if self._applied.get(structure) != (settings := self.settings(structure)):
                self.results[structure] = Results(self._monitor, self.events, structure, settings)
                self._applied[structure], self._stepped[structure] = settings, -math.inf
            results, waited_s = self.results[structure], abs(now - self._stepped[structure])
            if waited_s < (_COMMIT_EVERY_S if self._earliest[structure] else _IDLE_S):
                continue
            with self._lock:
                results.rewind(self._earliest.pop(structure, {}))
            more = results.step()
            self._stepped[structure] = -math.inf if more else now
            behind |= more
        return 0 if behind else _LOOK_S

    def step_modes(self) -> float:
        """Identify the modes of each structure that sends, and locate their changes."""
        behind = False
        for structure in self._heard.intersection(self._monitor.structures()):
            layout = self.settings(structure).layout
            try:
                if modes.identify(self._monitor, structure, layout):
                    behind, self._located[structure] = True, None
                elif self._located.get(structure) != (
                    gist := (layout, self._monitor.incidents.raised(structure))
                ):
                    modes.say_where(self._monitor, structure, layout)
                    self._located[structure] = gist
            except Unavailable:
                raise
            except Exception:  # one structure's trouble must not stop the others
                log.exception("the modes of %s could not be identified", structure)
        return 0 if behind else _MODES_STEP_S
