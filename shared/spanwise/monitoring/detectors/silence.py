"""Finds sensors and structures that have stopped sending, by how often they used to send."""

from collections.abc import Collection

from pydantic import BaseModel

from spanwise.durations import DAY_S
from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding, State
from spanwise.signals.display import duration

SLACK_RECORDS = 3
"""Records that may pass between the arrival of data and its judgement."""
_ALL_SILENT = Cause("no data")
_GAPS = 3.5
"""A sensor is silent after this many of its usual gaps."""
_FIRST_PATIENCE = 13
"""Times `stale_s`, for a sensor heard only once: by default it may then be hourly."""


class Heard(BaseModel):
    """When a sensor last sent something, and the gaps between its messages."""

    at: float
    first: float = 0
    last_gap_s: float = 0
    usual_gap_s: float | None = None
    outage_s: float = 0
    brisk_s: float = 0
    """How long its gaps have all been under half of the usual one."""
    brisk_gap_s: float = 0
    """The longest of those gaps."""

    def note_gap(self, gap_s: float) -> None:
        """Learn the usual gap. One long gap is forgotten, if it does not come again."""
        usual_s = self.usual_gap_s or 0
        if 2 * gap_s >= usual_s:
            self.usual_gap_s, self.brisk_s, self.brisk_gap_s = max(gap_s, usual_s), 0, 0
            return
        self.brisk_s, self.brisk_gap_s = self.brisk_s + gap_s, max(self.brisk_gap_s, gap_s)
        if self.brisk_s > _GAPS * usual_s:
            self.usual_gap_s, self.brisk_s, self.brisk_gap_s = self.brisk_gap_s, 0, 0


class Silence(BaseModel):
    """The saved state of the silence detector. It is `dark` while every sensor is silent."""

    sensors: dict[str, Heard] = {}
    silent: set[str] = set()
    dark: bool = False
    resumed: float | None = None
    """When listening last began again. Nobody is blamed for the time before."""


class SilenceDetector(Detector):
    """The detector of one silent sensor, and of a structure whose sensors are all silent."""

    stage = "arrival"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.saved = context.saved.part("silence", Silence)
        self._saved_earlier: set[str] = set()
        """The sensors whose next gap spans a restart, and so may hold messages that were heard."""

    def wants(self, channel: str, unit: str) -> bool:
        return False

    def resume(self, raised: Collection[Cause], now: float) -> None:
        self.saved.dark, self.saved.resumed = _ALL_SILENT in raised, now
        self.saved.silent = {cause.subject for cause in raised if cause.type == "silent"}
        self._saved_earlier = {s for s, heard in self.saved.sensors.items() if heard.usual_gap_s}

    def stop_waiting(self, now: float) -> list[Change]:
        return [
            change for sensor in sorted(self.saved.silent) for change in self.forget(sensor, now)
        ]

    def forget(self, sensor: str, now: float) -> list[Change]:
        """Wait no longer for one sensor."""
        self.saved.sensors.pop(sensor, None)
        if sensor not in self.saved.silent:
            return []
        self.saved.silent.remove(sensor)
        return [Cleared(self.context.structure, Cause("silent", sensor), now)]

    def states(self) -> dict[str, State]:
        return dict.fromkeys(["every sensor"] if self.saved.dark else self.saved.silent, "no data")

    def hear(self, sensor: str, now: float) -> list[Change]:
        changes: list[Change] = []
        if self.saved.dark:
            self.saved.dark, self.saved.resumed = False, now
            changes.append(Cleared(self.context.structure, _ALL_SILENT, now))
        if sensor in self.saved.silent:
            self.saved.silent.remove(sensor)
            changes.append(Cleared(self.context.structure, Cause("silent", sensor), now))
        heard = self.saved.sensors.setdefault(sensor, Heard(at=now, first=now))
        if sensor in self._saved_earlier:
            self._saved_earlier.remove(sensor)
        elif (gap_s := now - heard.at) > 0:
            if gap_s <= self._patience_s(heard):
                heard.note_gap(gap_s)
            elif heard.usual_gap_s is None and heard.outage_s:  # it has only ever been slow
                heard.usual_gap_s = min(gap_s, heard.outage_s)
            elif heard.outage_s / 1.2 < gap_s < heard.outage_s * 1.2:  # a logger's schedule
                heard.usual_gap_s = gap_s
            else:
                heard.outage_s = gap_s
            heard.last_gap_s = gap_s
        heard.at = now
        return changes

    def due(self) -> dict[str, float]:
        """Return the time by which each sensor should be heard again."""
        return {
            sensor: max(heard.at, self.saved.resumed or heard.at) + self._patience_s(heard)
            for sensor, heard in self.saved.sensors.items()
        }

    def lifetime_s(self, sensor: str, is_mode: bool = False) -> float:
        """Return how long a judgement of a sensor's data holds, at the pace at which it sends.

        A column of tracked frequencies has a day at least, as a mode may go unidentified for hours.
        """
        patience_s = self._patience_s(self.saved.sensors.get(sensor) or Heard(at=0))
        return max(patience_s + SLACK_RECORDS * self.context.settings.record_s, is_mode * DAY_S)

    def grace_s(self, sensor: str, now: float) -> float:
        """Return how old a new sensor's data may be, since it may be an hourly logger's batch."""
        heard, stale_s = self.saved.sensors.get(sensor), self.context.settings.stale_s
        return _FIRST_PATIENCE * stale_s if heard and now - heard.first < stale_s else 0

    def tick(self, now: float) -> list[Change]:
        due = self.due()
        late = [sensor for sensor in due if due[sensor] < now and sensor not in self.saved.silent]
        if self.saved.dark or not late:
            return []
        last = max(heard.at for heard in self.saved.sensors.values())
        changes: list[Change] = []
        for sensor in late:
            quiet_s = now - self.saved.sensors[sensor].at
            patience_s = self._patience_s(self.saved.sensors[sensor])
            evidence = (Evidence(sensor, patience_s, quiet_s, "s of silence"),)
            if last > due[sensor]:  # the others still speak
                self.saved.silent.add(sensor)
                summary = f"{sensor} has sent nothing for {duration(quiet_s)}"
                cause = Cause("silent", sensor)
                changes.append(
                    Finding(self.context.structure, cause, "sensor", now, summary, evidence)
                )
            elif now - last > patience_s and not self.saved.dark:
                self.saved.dark = True
                summary = f"no sensor has sent anything for {duration(now - last)}"
                changes.append(
                    Finding(self.context.structure, _ALL_SILENT, "system", now, summary, evidence)
                )
        return changes

    def _patience_s(self, heard: Heard) -> float:
        stale_s = self.context.settings.stale_s
        if heard.usual_gap_s is None:
            return _FIRST_PATIENCE * stale_s
        return max(stale_s, _GAPS * heard.usual_gap_s)
