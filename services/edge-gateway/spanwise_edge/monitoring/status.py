"""A structure's state and advisory grade, with the reasons for both."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from spanwise.durations import DAY_S
from spanwise.monitoring.channels import ChannelStatus, is_modal, sensor_of
from spanwise.monitoring.findings import SET_ASIDE, STATES, Cause, State, worst
from spanwise.monitoring.monitor import MonitorState
from spanwise.monitoring.settings import Grades
from spanwise_edge.archive import Sensor
from spanwise_edge.incidents.incident import Incident
from spanwise_edge.monitoring.arrivals import ArrivalChecks
from spanwise_edge.monitoring.channels import snapshot
from spanwise_edge.monitoring.runner import MonitorRunner

_MOST_REASONS, _MOST_SENSORS, _MOST_MODES, _MOST_NAMES = 30, 200, 32, 4
NOT_COMPUTED = "analysis"
"""The type of cause of a configured channel, such as a calibrated one, that cannot be computed."""
_ALIKE_S = 3 * DAY_S
_HEALTH = ("silent", "faulty", "not judged", "ok")


def status(
    channels: Sequence[ChannelStatus],
    parts: Mapping[str, State],
    incidents: Iterable[Incident],
    grades: Grades,
) -> dict[str, Any]:
    """Return the state, grade and reasons, given the incidents that are not closed or are active.

    `parts` holds the states that are no channel's. With nothing against it, a structure gets the
    best grade only while all of these states are normal.
    """
    states = [*parts.values(), *(channel.state for channel in channels if channel.state)]
    texts = [f"{name}: {own}" for name, own in parts.items() if own not in ("normal", "changed")]
    texts += _not_judged(channels) if states else ["nothing that it sends has been judged yet"]
    reasons: list[dict[str, Any]] = []
    for incident in incidents:
        level = None
        dismissed = incident.verdict in ("false-alarm", "sensor-fault")
        if incident.kind == "structure":
            states += ["changed"] * incident.active
            if not dismissed or incident.source == "limit":
                chosen = incident.level in grades.levels
                level = incident.level if chosen else grades.level(incident.source)
        elif incident.active and _leaves_data_unjudged(incident):
            states.append("not judged")
        dated = {"as_of": incident.worst_t} if incident.is_movement else {}
        reasons.append({"text": incident.summary, "level": level, "incident": incident.id} | dated)
    ranks = {level: rank for rank, level in enumerate(grades.levels)}
    reasons.sort(key=lambda reason: -ranks.get(reason["level"] or "", -1))
    state = worst(states)
    grade = reasons[0]["level"] if reasons else None
    grade = grade or (grades.levels[0] if state == "normal" else None)
    reasons += [{"text": text, "level": None, "incident": None} for text in texts]
    return {
        "state": state,
        "grade": grade,
        "rank": ranks.get(grade or ""),
        "levels": list(grades.levels),
        "reasons": reasons[:_MOST_REASONS],
    }


def _leaves_data_unjudged(incident: Incident) -> bool:
    cause = Cause(incident.cause).type
    return cause == NOT_COMPUTED or (cause in SET_ASIDE and incident.verdict != "false-alarm")


def _not_judged(channels: Iterable[ChannelStatus]) -> list[str]:
    """Return one sentence for each reason, the worst first, naming the channels that share it."""
    names = defaultdict(list)
    for channel in channels:
        if channel.state and not channel.judged:
            names[STATES.index(channel.state), channel.reason].append(channel.name)
    return [
        ", ".join(own[:_MOST_NAMES])
        + (f" and {len(own) - _MOST_NAMES} more" if len(own) > _MOST_NAMES else "")
        + f" not judged: {reason}"
        for (_, reason), own in sorted(names.items())
    ]


def sensor_health(
    channels: Iterable[ChannelStatus], faulty: Iterable[str], checks: ArrivalChecks
) -> dict[str, str]:
    """Return the health of each live sensor, the bad ones first."""
    silence = checks.saved.silence
    health = dict.fromkeys(silence.sensors, "ok")
    bad = checks.clocks.wrong | set(map(sensor_of, faulty))
    for channel in channels:
        sensor = sensor_of(channel.name)
        unused = channel.role == "other" and not checks.has_limit(channel.name, channel.unit)
        if sensor in health and (unused or channel.state == "not judged"):
            health[sensor] = "not judged"
        elif channel.state == "no data":
            bad.add(sensor)
    health |= dict.fromkeys(bad, "faulty")
    health |= dict.fromkeys(silence.sensors if silence.dark else silence.silent, "silent")
    ranked = sorted(health.items(), key=lambda item: (_HEALTH.index(item[1]), item[0]))
    return dict(ranked[:_MOST_SENSORS])


class StructureView(NamedTuple):
    """A snapshot of a structure's monitor, which routes read without waiting for it."""

    channels: dict[str, ChannelStatus]
    parts: dict[str, State]
    faulty: list[str]
    baseline: dict[str, Any]
    summary: dict[str, Any]

    @classmethod
    def of(cls, runner: MonitorRunner, sensors: Sequence[Sensor]) -> Self:
        monitor = runner.monitor
        channels, faulty = snapshot(monitor, sensors), list(monitor.memory.faults.raised)
        changed: dict[str, State] = {
            group: state
            for group, state in monitor.states().items()
            if state == "changed" and is_modal(group)
        }
        return cls(channels, changed, faulty, _baseline(runner), _summary(monitor.memory))


def _baseline(runner: MonitorRunner) -> dict[str, Any]:
    """Return the span of all baselines, and name those that ended well after the first."""
    frozen = runner.monitor.baselines
    ends = {name: each.end for name, each in sorted(frozen.items())}
    shown: dict[str, Any] = {
        "version": runner.monitor.memory.version,
        "from": min((each.start for each in frozen.values()), default=None),
        "to": max(ends.values(), default=None),
        "unread_import": runner.progress.unread_import,
    }
    first = min(ends.values(), default=0)
    if later := [name for name, end in ends.items() if end > first + _ALIKE_S]:
        others = max(end for end in ends.values() if end <= first + _ALIKE_S)
        shown |= {"later": later[:_MOST_SENSORS], "others_to": others}
    if imports := runner.progress.imports:
        shown["imported_to"] = max(end for _, end in imports)
    return shown


def _summary(memory: MonitorState) -> dict[str, Any]:
    """Return the latest frequencies, the structure's before its members', and the temperature."""
    groups = sorted(filter(is_modal, memory.recent))
    modes = [mode for group in groups for mode in sorted(memory.recent[group].values.items())]
    weather = memory.weather.recent
    times = [recent.latest for recent in memory.recent.values()] + [w.t for w in weather[-1:]]
    return {
        "t": max(times, default=None),
        "modes_hz": dict(modes[:_MOST_MODES]),
        "temperature_c": weather[-1].lagged_c[0] if weather else None,
    }


UNSEEN = StructureView({}, {}, [], {}, _summary(MonitorState()))
