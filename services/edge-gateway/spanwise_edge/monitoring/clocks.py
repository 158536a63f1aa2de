"""Finds sensors whose clocks disagree with the time at which their data arrives.

Old data alone is no fault, since a backlog is old too. But a backlog catches up, and a clock that
is behind does not.
"""

from collections.abc import Collection

from pydantic import BaseModel

from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.detectors.silence import Silence
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding
from spanwise.signals.display import duration

AHEAD_S = 300.0
_WINDOW_S = 60.0
_STRIKES = 2
"""Windows in a row in which a sensor must fail to catch up. A link that drops explains one."""
_CATCHING_UP = 0.1
"""The least share of the time that passes by which a backlog shrinks."""


class Lag(BaseModel):
    """A sensor whose data is late: its least delay in the present window, and in the one before."""

    since: float
    least_s: float
    before: tuple[float, float] | None = None
    strikes: int = 0

    def note(self, now: float, lag_s: float) -> None:
        if abs(now - self.since) < _WINDOW_S:
            self.least_s = min(self.least_s, lag_s)
            return
        if self.before:
            since, least_s = self.before
            gained = least_s - self.least_s > _CATCHING_UP * abs(self.since - since)
            self.strikes = 0 if gained else self.strikes + 1
        self.before, self.since, self.least_s = (self.since, self.least_s), now, lag_s


class ClockDetector(Detector):
    """The detector of wrong clocks. Files have no time of arrival, so only a gateway adds it."""

    stage = "arrival"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.wrong: set[str] = set()
        """The sensors whose clock has an incident."""
        self.late = context.saved.part("lags", dict[str, Lag])
        """The sensors whose latest data was old when it came, as a backlog's is too."""
        self._silence = context.saved.part("silence", Silence)

    def resume(self, raised: Collection[Cause], now: float) -> None:
        self.wrong = {cause.subject for cause in raised if cause.type == "clock"}

    def stamped(self, sensor: str, t: float, now: float) -> list[Change]:
        """Judge the time `t` at which a sensor says that the data arriving `now` ended."""
        structure, cause, lag_s = self.context.structure, Cause("clock", sensor), now - t
        heard = self._silence.sensors.get(sensor)
        # A logger may stamp an average with the start of its interval.
        allowed_s = self.context.settings.stale_s + ((heard and heard.usual_gap_s) or 0)
        if lag_s <= allowed_s:
            self.late.pop(sensor, None)
        else:
            self.late.setdefault(sensor, Lag(since=now, least_s=lag_s)).note(now, lag_s)
        if -AHEAD_S <= lag_s <= allowed_s:
            return self.forget(sensor, now)
        if sensor in self.wrong or (lag_s > 0 and self.late[sensor].strikes < _STRIKES):
            return []
        self.wrong.add(sensor)
        side = "behind" if lag_s > 0 else "ahead of"
        summary = f"{sensor}'s clock is {duration(abs(lag_s))} {side} the gateway's"
        evidence = (Evidence(sensor, 0, lag_s, "s of delay", model="clock check"),)
        return [Finding(structure, cause, "sensor", now, summary, evidence)]

    def forget(self, sensor: str, now: float) -> list[Change]:
        """Clear what is held against a sensor's clock."""
        self.late.pop(sensor, None)
        if sensor not in self.wrong:
            return []
        self.wrong.remove(sensor)
        return [Cleared(self.context.structure, Cause("clock", sensor), now)]
