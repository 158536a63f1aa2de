"""A structure's channels: the role that each plays, and whether its latest data was judged."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Self

from pydantic import BaseModel

from spanwise.monitoring.findings import State
from spanwise.monitoring.settings import MonitorSettings, Role
from spanwise.signals import display, units

JUDGED_ROLES: tuple[Role, ...] = ("vibration", "member", "mode", "gauge")
"""The roles whose channels must all be judged for a structure to be good."""
EXPLAINING_ROLES: tuple[Role, ...] = ("temperature", "load")
"""The roles whose channels explain the others."""
MODES = "modes"
"""The group of the structure's frequencies. Each member and gauge is a group of its own."""
LEARNING = "its baseline is still being learned"

_GAUGES = {"displacement", "strain", "angle", "force", "moment", "flow", "pressure"}
_MOTION = {"acceleration", "velocity", "angular rate", None}
_HIGHEST_MODE_HZ = 300
"""Vibrating-wire gauges read from about 400 Hz up, far above the modes that anyone tracks."""
_NOT_THE_STRUCTURE = {"rpm", "hpa"}
"""A machine's speed is a frequency, and a barometer's reading is a pressure."""
_MEMBER_GROUP = "modes:"
_NOT_JUDGED = {
    "temperature": "it is a temperature, which explains other channels",
    "load": "it is a load, which explains other channels",
    "other": "only fixed limits apply to it: if it measures the structure, give it a role",
}


class Channel(BaseModel):
    """The saved state of one channel. Its times are by its sensor's clock."""

    role: Role
    default: Role
    """The role that it has unless the settings give another."""
    unit: str
    """The unit that its sensor sent."""
    t: float | None = None
    value: float | None = None
    """Its latest reading, or the root mean square of its latest record, in SI units."""
    judged_t: float | None = None
    judged_unit: str | None = None
    """The SI unit in which it was last judged."""
    state: State = "learning"
    reason: str | None = None
    """Why its latest data was not judged."""
    misses: int = 0
    kept_t: float | None = None

    def note_judged(self, t: float, state: State) -> None:
        self.judged_t, self.state, self.reason, self.misses = t, state, None, 0
        self.judged_unit = units.si_unit(self.unit)

    def note_missed(self, state: State, reason: str, after: int = 1) -> None:
        """Note data that was not judged. A judged channel lapses `after` so many in a row."""
        self.misses += 1
        self.reason = reason
        if self.misses >= after or not self.judged:
            self.state = state

    @property
    def judged(self) -> bool:
        return self.role in JUDGED_ROLES and self.state in ("normal", "changed")


@dataclass(frozen=True)
class ChannelStatus:
    """What people are told of a channel. `value` is in `unit`, the one that its sensor sent."""

    name: str
    role: str
    unit: str
    value: float | None
    t: float | None
    state: State | None
    """What it adds to the structure's state, or None if it need not be judged."""
    reason: str | None
    """Why it is not judged."""
    judged_t: float | None = None

    @classmethod
    def of(cls, name: str, channel: Channel) -> Self:
        value, unit = channel.value, channel.unit
        if value is not None:
            value = float(f"{display.convert(value, units.si_unit(unit), unit)[0]:.10g}")
        state: State | None = channel.state
        reason = None if channel.judged else channel.reason or LEARNING
        if channel.role not in JUDGED_ROLES and state != "not judged":
            state, reason = None, _NOT_JUDGED[channel.role]
        return cls(name, channel.role, unit, value, channel.t, state, reason, channel.judged_t)

    @property
    def judged(self) -> bool:
        return self.state in ("normal", "changed")

    def lapsed(self, state: State, reason: str) -> Self:
        """Return this channel as not judged. One that need not be judged stays as it is."""
        return replace(self, state=state, reason=reason) if self.state else self

    def to_json(self) -> dict[str, Any]:
        shown = ("name", "role", "unit", "value", "t", "judged", "reason")
        return {key: getattr(self, key) for key in shown}


def default_role(unit: str, fast: bool, si_value: float | None = None) -> Role:
    """Return the role of a channel that the settings do not name. It is `fast` in records.

    >>> [default_role(unit, False) for unit in ("kPa", "Hz", "rpm", "degF", "V")]
    ['gauge', 'mode', 'other', 'temperature', 'other']
    """
    quantity = units.quantity(unit)
    if unit.strip().lower() in _NOT_THE_STRUCTURE:
        return "other"
    if quantity == "temperature":
        return "temperature"
    if quantity == "frequency":
        return "gauge" if (si_value or 0) > _HIGHEST_MODE_HZ else "mode"
    if quantity in _GAUGES:
        return "gauge"
    return "vibration" if fast and quantity in _MOTION else "other"


def chosen_role(settings: MonitorSettings, structure: str, channel: str) -> Role | None:
    """Return the role that the settings give a channel. The last rule that matches counts."""
    for rule in reversed(settings.roles):
        if matches(structure, rule.structure) and names_channel(rule.channel, channel):
            return rule.role
    return None


def names_channel(pattern: str, channel: str) -> bool:
    """Return whether a pattern matches a channel, or the sensor that it belongs to."""
    return matches(channel, pattern) or matches(sensor_of(channel), pattern)


def matches(name: str, pattern: str) -> bool:
    """Match with only * and ? as wildcards, since loggers put brackets in channel names."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def sensor_of(channel: str) -> str:
    return channel.split("/")[0]


def group_of(channel: str, role: Role) -> str:
    """Return the group of observations in which a channel with this role is judged."""
    if role in ("vibration", "mode"):
        return MODES
    return member_group(channel) if role == "member" else channel


def member_group(channel: str) -> str:
    """Return the name of the group that holds one member's own modes."""
    return _MEMBER_GROUP + channel


def member_of(group: str) -> str | None:
    """Return the channel whose own modes a group holds, or None for any other group."""
    return group.removeprefix(_MEMBER_GROUP) if group.startswith(_MEMBER_GROUP) else None


def is_modal(group: str) -> bool:
    """Return whether a group holds natural frequencies: the structure's, or one member's."""
    return group == MODES or group.startswith(_MEMBER_GROUP)
