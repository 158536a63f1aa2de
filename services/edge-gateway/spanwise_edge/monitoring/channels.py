"""Says of each channel whether it is judged now, by the gateway's own clock.

"Judged" is a claim that expires. It holds only while the monitor keeps renewing it, so a stalled
detector, an unforeseen fault and a bug all end in "not judged". The checks before the expiry only
give a better reason, sooner.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from spanwise.monitoring.channels import ChannelStatus, chosen_role, sensor_of
from spanwise.monitoring.detectors.limits import applies
from spanwise.monitoring.findings import State, worst
from spanwise.monitoring.monitor import StructureMonitor
from spanwise.monitoring.settings import MonitorSettings
from spanwise_edge.archive import Sensor
from spanwise_edge.monitoring import feed
from spanwise_edge.monitoring.arrivals import ArrivalChecks

CAMERA = "camera"
DERIVED = ("derived",)
"""The channels of each stream that the gateway computes itself, which tell it from a sensor's."""
_OVERDUE = "its latest data has not been judged"
_REMEDY = "scale it in its mapping, or give it a role"
_NOT_LIVE = "it sends nothing live: it was imported, or has been given up"


def snapshot(monitor: StructureMonitor, sensors: Iterable[Sensor]) -> dict[str, ChannelStatus]:
    """Return what the monitor knows of each channel, with those that it has not yet read."""
    known = {}
    for sensor in sorted(sensors, key=lambda sensor: sensor.heard):
        if sensor.kind == "image":
            camera = ChannelStatus(sensor.sensor, CAMERA, "", None, sensor.last, None, None)
            known[sensor.sensor] = camera
    for name, unit, sensor in feed.channels(sensors):
        fast = sensor.kind == "vibration"
        known[name] = ChannelStatus.of(name, monitor.unread_channel(name, unit, fast))
    return known | {channel.name: channel for channel in monitor.channels()}


def judged_now(
    known: Mapping[str, ChannelStatus], checks: ArrivalChecks, now: float
) -> list[ChannelStatus]:
    """Return each channel of a snapshot as it stands at `now`, however old the snapshot is."""
    return [_at(known[name], checks, now) for name in sorted(known)]


def mark_unmet_limits(
    channels: Sequence[ChannelStatus], live: set[str], structure: str, settings: MonitorSettings
) -> Iterator[ChannelStatus]:
    """Yield the channels. One that a limit names, but that nothing can judge, is not judged.

    A crack gauge that sends volts is such a channel. The battery of a limited device is not.
    """
    limits = [limit for limit in settings.limits if limit.channel != "*"]
    for channel in channels:
        name, unmet = channel.name, None
        is_unused = channel.role == "other" and not channel.state and sensor_of(name) in live
        if is_unused and chosen_role(settings, structure, name) is None:
            unmet = next((e for e in limits if applies(e, structure, name, e.unit)), None)
        if unmet is None or any(
            applies(limit, structure, other.name, other.unit)
            for other in channels
            if _device(other.name) == _device(name)
            for limit in settings.limits
        ):
            yield channel
        else:
            reason = f"a limit names it in {unmet.unit}, but it sends {channel.unit}: {_REMEDY}"
            yield replace(channel, state="not judged", reason=reason)


def _device(channel: str) -> str:
    return sensor_of(channel).partition(".")[0]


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
