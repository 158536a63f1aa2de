"""Sensors and sites that have stopped sending, judged by how often they used to."""

from pydantic import BaseModel

from spanwise.monitoring.findings import Change, Cleared, Evidence, Finding

SITE = "no data"
_FIRST_WAIT = 13
"""Times `stale_s`, for a sensor heard only once: by default it may then be hourly."""


class Heard(BaseModel):
    at: float
    last_gap_s: float = 0
    usual_gap_s: float | None = None
    outage_s: float = 0


class Silence(BaseModel):
    sensors: dict[str, Heard] = {}
    silent: set[str] = set()
    dark: bool = False
    resumed: float | None = None
    """When listening last began again. Nobody is blamed for the time before."""

    def hear(self, structure: str, sensor: str, now: float, stale_s: float) -> list[Change]:
        changes: list[Change] = []
        if self.dark:
            self.dark, self.resumed = False, now
            changes.append(Cleared(structure, SITE, now))
        if sensor in self.silent:
            self.silent.remove(sensor)
            changes.append(Cleared(structure, f"silent:{sensor}", now))
        heard = self.sensors.setdefault(sensor, Heard(at=now))
        if (gap_s := now - heard.at) > 0:
            if gap_s <= self._patience_s(heard, stale_s):
                heard.usual_gap_s = max(gap_s, heard.usual_gap_s or 0)
            elif heard.outage_s / 1.2 < gap_s < heard.outage_s * 1.2:  # a logger's schedule
                heard.usual_gap_s = gap_s
            else:
                heard.outage_s = gap_s
            heard.last_gap_s = gap_s
        heard.at = now
        return changes

    def due(self, stale_s: float) -> dict[str, float]:
        """By when each sensor should be heard again."""
        return {
            sensor: max(heard.at, self.resumed or heard.at) + self._patience_s(heard, stale_s)
            for sensor, heard in self.sensors.items()
        }

    def check(self, structure: str, now: float, stale_s: float) -> list[Change]:
        due = self.due(stale_s)
        late = [sensor for sensor in due if due[sensor] < now and sensor not in self.silent]
        if self.dark or not late:
            return []
        last = max(heard.at for heard in self.sensors.values())
        changes: list[Change] = []
        for sensor in late:
            quiet_s = now - self.sensors[sensor].at
            patience_s = self._patience_s(self.sensors[sensor], stale_s)
            evidence = (Evidence(sensor, patience_s, quiet_s, "s of silence"),)
            if last > due[sensor]:  # the others still speak
                self.silent.add(sensor)
                summary = f"{sensor} has sent nothing for {quiet_s / 60:.0f} min"
                cause = f"silent:{sensor}"
                changes.append(Finding(structure, cause, "sensor", now, summary, evidence))
            elif now - last > patience_s and not self.dark:
                self.dark = True
                summary = f"no sensor has sent anything for {(now - last) / 60:.0f} min"
                changes.append(Finding(structure, SITE, "system", now, summary, evidence))
        return changes

    @staticmethod
    def _patience_s(heard: Heard, stale_s: float) -> float:
        if heard.usual_gap_s is None:
            return _FIRST_WAIT * stale_s
        return max(stale_s, 3.5 * heard.usual_gap_s)
