"""A structure's state and advisory grade, with the reasons for both."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from spanwise.monitoring.baseline import MODES
from spanwise.monitoring.detectors.silence import Silence
from spanwise.monitoring.findings import State, worst
from spanwise.monitoring.monitor import MonitorState
from spanwise.monitoring.settings import Grades
from spanwise_edge.incidents.incident import Incident
from spanwise_edge.monitoring.arrivals import ArrivalState
from spanwise_edge.monitoring.runner import MonitorRunner

_MOST_REASONS, _MOST_SENSORS, _MOST_MODES = 30, 200, 32


def status(
    parts: Mapping[str, State], incidents: Iterable[Incident], grades: Grades
) -> dict[str, Any]:
    """Return the state, grade and reasons, given the incidents that are not closed or are active.

    With nothing against it, a structure gets the best grade only while its state is normal.
    """
    states = list(parts.values())
    reasons = []
    for incident in incidents:
        level = None
        dismissed = incident.verdict in ("false-alarm", "sensor-fault")
        if incident.kind == "structure":
            states += ["changed"] * incident.active
            if not dismissed or incident.source == "limit":
                chosen = incident.level in grades.levels
                level = incident.level if chosen else grades.level(incident.source)
        reasons.append({"text": incident.summary, "level": level, "incident": incident.id})
    ranks = {level: rank for rank, level in enumerate(grades.levels)}
    reasons.sort(key=lambda reason: -ranks.get(reason["level"] or "", -1))
    state = worst(states)
    grade = reasons[0]["level"] if reasons else None
    grade = grade or (grades.levels[0] if state == "normal" else None)
    texts = [f"{name}: {own}" for name, own in parts.items() if own not in ("normal", "changed")]
    for text in texts if parts else ["nothing that it sends has been assessed yet"]:
        reasons.append({"text": text, "level": None, "incident": None})
    return {
        "state": state,
        "grade": grade,
        "rank": ranks.get(grade or ""),
        "levels": list(grades.levels),
        "reasons": reasons[:_MOST_REASONS],
    }


class StructureView(NamedTuple):
    """A snapshot of a structure's monitor, which routes read without waiting for it."""

    parts: dict[str, State]
    baseline: dict[str, Any]
    summary: dict[str, Any]

    @classmethod
    def of(cls, runner: MonitorRunner, arrived: ArrivalState) -> Self:
        summary = _summary(runner.monitor.memory, arrived.silence)
        return cls(_states(runner, arrived.reached), _baseline(runner), summary)


def _states(runner: MonitorRunner, reached: Mapping[str, float]) -> dict[str, State]:
    """Return the state of each group, but for gauges known only from imported history."""
    if not reached:
        return {"live sensors": "no data"}
    heard = set(reached)
    states = {
        group: state
        for group, state in runner.monitor.states().items()
        if group == MODES or heard & {group, group.split("/")[0]}
    }
    # A clock that was set back puts what arrives behind the cursors, where it is not read.
    cursors, slack_s = runner.progress.cursors, 3 * runner.settings.record_s
    behind = [
        n for n in heard & set(cursors.readings) if reached[n] < cursors.readings[n] - slack_s
    ]
    fast = [reached[name] for name in heard & runner.vibrating]
    if fast and cursors.vibration is not None and max(fast) < cursors.vibration - slack_s:
        behind.append("vibration")
    return states | {f"{name} (its clock is behind)": "no data" for name in sorted(behind)}


def _baseline(runner: MonitorRunner) -> dict[str, Any]:
    frozen = runner.monitor.baselines.values()
    return {
        "version": runner.monitor.memory.version,
        "from": min((baseline.start for baseline in frozen), default=None),
        "to": max((baseline.end for baseline in frozen), default=None),
        "unread_import": runner.progress.unread_import,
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
