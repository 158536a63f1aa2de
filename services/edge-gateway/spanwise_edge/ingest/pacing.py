"""Decides which measurements may wait a few seconds for their commit, to spare the flash.

A commit writes some 20 kB however little it holds. So sensors that stream in real time share
one commit every few seconds, and anything else is committed at once, with all that was waiting.
"""

from collections.abc import Callable, Sequence

from spanwise.monitoring.detectors.base import Context
from spanwise.monitoring.detectors.limits import Limits
from spanwise.monitoring.findings import Finding
from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals.types import Frame, Measurement, Record

HOLD_S = 3.7
"""The longest wait. Four one-second blocks of each sensor share a commit."""
_JITTER_S = 0.15
"""This is above the time for which the subscriber lets a steady stream wait unread."""


class Pacing:
    """Sees each measurement as it arrives. `settings` gives the limits that are in force.

    `is_urgent` may give another reason not to wait.
    """

    def __init__(
        self,
        settings: Callable[[], MonitorSettings],
        is_urgent: Callable[[Measurement], bool] = lambda item: False,
    ) -> None:
        self._settings = settings
        self._is_urgent = is_urgent
        self._limits: dict[str, tuple[MonitorSettings, Limits]] = {}
        self._latest: dict[tuple[str, str], tuple[float, float]] = {}

    def may_wait(self, items: Sequence[Measurement], now: float) -> bool:
        """Whether all of these come from steady streams, and break no limit."""
        calm = [self._is_streaming(item, now) & self._is_within_limits(item) for item in items]
        return bool(calm) and all(calm) and not any(map(self._is_urgent, items))

    def _is_streaming(self, item: Measurement, now: float) -> bool:
        """Whether its sensor sends often, and as fast as it measures, so that no backlog waits."""
        if isinstance(item.value, Frame):
            return False
        t = item.value.end if isinstance(item.value, Record) else item.value.t
        before, heard = self._latest.get((item.structure, item.sensor), (t, now))
        self._latest[item.structure, item.sensor] = t, now
        step_s = t - before
        return 0 < step_s < HOLD_S and abs(now - heard - step_s) < max(step_s / 2, _JITTER_S)

    def _is_within_limits(self, item: Measurement) -> bool:
        # A detector of its own, whose findings go nowhere: only stored data opens an incident.
        settings = self._settings()
        known = self._limits.get(item.structure)
        if known is None or known[0] is not settings:
            known = settings, Limits(Context(item.structure, settings))
            self._limits[item.structure] = known
        return not any(isinstance(change, Finding) for change in known[1].arrive(item))
