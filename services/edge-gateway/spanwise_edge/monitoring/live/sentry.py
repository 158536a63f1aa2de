"""What is judged the moment that it arrives: fixed limits, silence, and the models' answers."""

from pydantic import BaseModel, Field

from spanwise.signals.types import Measurement, Reading, Record
from spanwise_edge.assessment import Assessment
from spanwise_edge.incidents.finding import Change, Cleared
from spanwise_edge.monitoring.limits import Limits, Swing
from spanwise_edge.monitoring.live.alarms import Alarm
from spanwise_edge.monitoring.recent import State
from spanwise_edge.monitoring.settings import MonitorSettings
from spanwise_edge.monitoring.silence import SITE, Silence

_SETTLE_S = 20.0


class Vigil(BaseModel):
    silence: Silence = Field(default_factory=Silence)
    alarms: dict[str, Alarm] = {}
    swings: dict[str, Swing] = {}
    retired: bool = False
    """A person has ended the watch, and nothing has come since."""
    reached: dict[str, float] = {}
    """The data time of each sensor's latest arrival."""


class Sentry:
    """`raised` is what the incidents say, which counts over a `vigil` saved before a crash."""

    def __init__(
        self, structure: str, settings: MonitorSettings, vigil: Vigil, raised: set[str], now: float
    ) -> None:
        self.vigil = vigil
        self._structure = structure
        self._settings = settings
        self._limits = Limits(structure, settings, raised, vigil.swings)
        silence = vigil.silence
        silence.dark, silence.resumed = SITE in raised, now
        silence.silent = {c.removeprefix("silent:") for c in raised if c.startswith("silent:")}
        for cause, alarm in vigil.alarms.items():
            alarm.raised = cause in raised
        self._raised_at_start = raised

    def arrive(self, item: Measurement, now: float) -> list[Change]:
        sensor, value = item.sensor, item.value
        self.vigil.retired = False
        changes = self.vigil.silence.hear(self._structure, sensor, now, self._settings.stale_s)
        self.vigil.reached[sensor] = value.end if isinstance(value, Record) else value.t
        if isinstance(value, Record):
            changes += self._limits.record(value, f"{sensor}/")
        elif isinstance(value, Reading):
            changes += self._limits.reading(sensor, value)
        return changes

    def assessed(self, said: Assessment) -> list[Change]:
        cause = f"model:{said.task}:{said.sensor}"
        new = Alarm(raised=cause in self._raised_at_start)
        return self.vigil.alarms.setdefault(cause, new).add(cause, said)

    def check(self, now: float) -> list[Change]:
        return self.vigil.silence.check(self._structure, now, self._settings.stale_s)

    def stop_waiting(self, now: float) -> list[Change]:
        """For the sensors that have gone silent, and the tasks that have ended."""
        silence = self.vigil.silence
        gone, silence.silent = silence.silent, set()
        for sensor in gone:
            silence.sensors.pop(sensor, None)
            self.vigil.reached.pop(sensor, None)
        self.vigil.alarms = {c: each for c, each in self.vigil.alarms.items() if each.raised}
        return [Cleared(self._structure, f"silent:{sensor}", now) for sensor in gone]

    def is_sending(self, sensor: str, now: float) -> bool:
        """Whether more is about to come from it, so that a record should wait."""
        silence = self.vigil.silence
        if (heard := silence.sensors.get(sensor)) is None:
            return False
        wait_s = min(max(_SETTLE_S, 2 * heard.last_gap_s), self._settings.stale_s)
        return now - max(heard.at, silence.resumed or 0) < wait_s

    def states(self) -> dict[str, State]:
        silence = self.vigil.silence
        if silence.dark:
            return {"every sensor": "no data"}
        states = {c.removeprefix("model:"): alarm.state for c, alarm in self.vigil.alarms.items()}
        return states | dict.fromkeys(silence.silent, "no data")
