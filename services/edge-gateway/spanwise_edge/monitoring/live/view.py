"""What the routes show of a structure, kept so that they never wait for a turn to end."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from spanwise_edge.monitoring.baseline import MODES
from spanwise_edge.monitoring.live.sentry import Vigil
from spanwise_edge.monitoring.live.site import Site
from spanwise_edge.monitoring.memory import Memory
from spanwise_edge.monitoring.recent import State
from spanwise_edge.monitoring.silence import Silence

_MOST_SENSORS, _MOST_MODES = 200, 32


class View(NamedTuple):
    parts: dict[str, State]
    baseline: dict[str, Any]
    summary: dict[str, Any]

    @classmethod
    def of(cls, site: Site, vigil: Vigil) -> Self:
        summary = _summary(site.watch.memory, vigil.silence)
        return cls(_states(site, vigil.reached), _baseline(site), summary)


def _states(site: Site, reached: Mapping[str, float]) -> dict[str, State]:
    """Of each group, but for gauges known only from imported history."""
    if not reached:
        return {"live sensors": "no data"}
    heard = set(reached)
    states = {
        group: state
        for group, state in site.watch.states().items()
        if group == MODES or heard & {group, group.split("/")[0]}
    }
    # A clock that was set back puts what arrives behind the cursors, where it is not read.
    cursors, slack_s = site.progress.cursors, 3 * site.settings.record_s
    behind = [
        n for n in heard & set(cursors.readings) if reached[n] < cursors.readings[n] - slack_s
    ]
    fast = [reached[name] for name in heard & site.vibrating]
    if fast and cursors.vibration is not None and max(fast) < cursors.vibration - slack_s:
        behind.append("vibration")
    return states | {f"{name} (its clock is behind)": "no data" for name in sorted(behind)}


def _baseline(site: Site) -> dict[str, Any]:
    frozen = site.watch.baselines.values()
    return {
        "version": site.watch.memory.version,
        "from": min((baseline.start for baseline in frozen), default=None),
        "to": max((baseline.end for baseline in frozen), default=None),
        "unread_import": site.progress.unread_import,
    }


def _summary(memory: Memory, silence: Silence) -> dict[str, Any]:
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


UNSEEN = View({}, {}, _summary(Memory(), Silence()))
