"""Says of each channel whether it is judged now, by the gateway's own clock.

"Judged" is a claim that expires. It holds only while the monitor keeps renewing it, so a stalled
detector, an unforeseen fault and a bug all end in "not judged". The checks before the expiry only
give a better reason, sooner.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from spanwise.monitoring.channels import ChannelStatus, sensor_of
from spanwise.monitoring.findings import State, worst
from spanwise.monitoring.monitor import Monitor
from spanwise_edge.archive import Sensor
from spanwise_edge.monitoring import feed
from spanwise_edge.monitoring.arrivals import ArrivalChecks

CAMERA = "camera"
DERIVED = ("derived",)
"""The channels of each stream that the gateway computes itself, which tell it from a sensor's."""
_OVERDUE = "its latest data has not been judged"
_NOT_LIVE = "it sends nothing live: it was imported, or has been given up"


def snapshot(monitor: Monitor, sensors: Iterable[Sensor]) -> dict[str, ChannelStatus]:
    """Return what the monitor knows of each channel, with those that it has not yet read."""
    known = {}
    for sensor in sorted(sensors, key=lambda sensor: sensor.heard):
        if sensor.kind == "image":
            camera = ChannelStatus(sensor.sensor, CAMERA, "", None, sensor.last, None, None)
            known[sensor.sensor] = camera
    for name, unit, fast in feed.channels(sensors):
        known[name] = ChannelStatus.of(name, monitor.unread_channel(name, unit, fast))
    return known | {channel.name: channel for channel in monitor.channels()}


def judged_now(
    known: Mapping[str, ChannelStatus], checks: ArrivalChecks, now: float
) -> list[ChannelStatus]:
    """Return each channel of a snapshot as it stands at `now`, however old the snapshot is."""
    return [_at(known[name], checks, now) for name in sorted(known)]


def model_states(checks: ArrivalChecks, now: float) -> Iterator[tuple[str, State]]:
    """Yield the state of each learned model that has lately assessed something."""
    for name, sensor, alarm in checks.models.alarms():
        if abs(now - alarm.assessed_at) <= checks.lifetime_s(sensor):
            yield name, alarm.state


def _at(channel: ChannelStatus, checks: ArrivalChecks, now: float) -> ChannelStatus:
    sensor, silence = sensor_of(channel.name), checks.saved.silence
    if sensor not in checks.saved.reached:
        if channel.role == "other":  # it may be a result, for which nobody waits
            return channel
        return replace(channel, state=None, reason=_NOT_LIVE)
    if silence.dark or sensor in silence.silent:
        return replace(channel, state="no data", reason="its sensor is silent")
    if checks.failed & {sensor, ""}:
        reason = "the check of limits or silence failed: see the gateway's log"
        return replace(channel, state="not judged", reason=reason)
    if channel.role == CAMERA:
        return _camera(channel, checks, now)
    if sensor in checks.clocks.wrong:
        return channel.lapsed("not judged", "its sensor's clock disagrees with the gateway's")
    if checks.is_late(sensor, now):
        return channel.lapsed("not judged", "its data arrives late: a backlog, or a wrong clock")
    t = channel.judged_t if channel.judged else channel.t
    if channel.state in ("no data", "not judged") or checks.is_current(sensor, t, now):
        return channel
    return channel.lapsed("not judged", _OVERDUE)


def _camera(channel: ChannelStatus, checks: ArrivalChecks, now: float) -> ChannelStatus:
    own = {name for name, sensor, _ in checks.models.alarms() if sensor == channel.name}
    if not own:
        return replace(channel, reason="no model has judged its frames")
    state = worst([s for name, s in model_states(checks, now) if name in own] or ["not judged"])
    reason = None if state == "normal" else "no model has lately been able to judge its frames"
    return replace(channel, state=state, reason=reason)
