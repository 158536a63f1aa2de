"""A structure's channels: the role that each plays, and whether its latest data was judged."""

from fnmatch import fnmatchcase

from pydantic import BaseModel

from spanwise.monitoring.findings import State
from spanwise.monitoring.settings import MonitorSettings, Role
from spanwise.signals import units

JUDGED_ROLES: tuple[Role, ...] = ("vibration", "member", "mode", "gauge")
"""The roles whose channels must all be judged for a structure to be good."""

_GAUGES = {"displacement", "strain", "angle", "force", "moment", "flow", "pressure"}
_MOTION = {"acceleration", "velocity", "angular rate", None}
_HIGHEST_MODE_HZ = 300
"""Vibrating-wire gauges read from about 400 Hz up, far above the modes that anyone tracks."""
_NOT_THE_STRUCTURE = {"rpm", "hpa"}
"""A machine's speed is a frequency, and a barometer's reading is a pressure."""
_MEMBER_GROUP = "modes:"


class Channel(BaseModel):
    """The saved state of one channel. Its times are by its sensor's clock."""

    role: Role
    default: Role
    """The role that it has unless the settings give another."""
    unit: str
    """The unit that its sensor sent."""
    t: float
    value: float | None = None
    """Its latest reading, or the root mean square of its latest record, in SI units."""
    judged_t: float | None = None
    state: State = "learning"
    reason: str | None = None
    """Why its latest data was not judged."""
    misses: int = 0
    kept_t: float | None = None

    def note_judged(self, t: float, state: State) -> None:
        self.judged_t, self.state, self.reason, self.misses = t, state, None, 0

    def note_missed(self, state: State, reason: str, after: int = 1) -> None:
        """Note data that was not judged. A judged channel lapses `after` so many in a row."""
        self.misses += 1
        self.reason = reason
        if self.misses >= after or not self.judged:
            self.state = state

    @property
    def judged(self) -> bool:
        return self.role in JUDGED_ROLES and self.state in ("normal", "changed")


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


def member_group(channel: str) -> str:
    """Return the name of the group that holds one member's own modes."""
    return _MEMBER_GROUP + channel


def member_of(group: str) -> str | None:
    """Return the channel whose own modes a group holds, or None for any other group."""
    return group.removeprefix(_MEMBER_GROUP) if group.startswith(_MEMBER_GROUP) else None


def is_modal(group: str) -> bool:
    """Return whether a group holds natural frequencies: the structure's, or one member's."""
    return group == "modes" or group.startswith(_MEMBER_GROUP)
