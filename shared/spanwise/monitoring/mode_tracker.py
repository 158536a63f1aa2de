"""Checks a structure's vibration channels, and tracks the frequencies that they show."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from spanwise.monitoring import members, tracking
from spanwise.monitoring.baseline import FEWEST
from spanwise.monitoring.channels import MODES, member_group, sensor_of
from spanwise.monitoring.detectors import sensor_faults
from spanwise.monitoring.detectors.sensor_faults import ChannelBaseline, SensorFault
from spanwise.monitoring.settings import Role
from spanwise.monitoring.tracking import Track
from spanwise.signals import units
from spanwise.signals.types import Record

SLOW = {"displacement", "strain", "angle", "force", "moment", "pressure", "flow", "temperature"}
"""Quantities whose drift is the signal. Their mean in each record is a slow channel."""
_MOST_CHANNELS = 32
_MOST_SAMPLES = 16_000_000

Roles = Mapping[str, Role | None]
"""The role of each channel, or None for vibration that may prove to be a member's."""


class Found(NamedTuple):
    """The frequencies of one group that a record showed."""

    t: float
    group: str
    hz: dict[str, float]


class ModeTrackerState(BaseModel):
    tracks: list[Track] = []
    members: dict[str, list[Track]] = {}
    """The modes of each stay or hanger, by its channel."""
    surveyed: set[str] = set()
    """The channels that have been searched for modes of their own."""
    usual: dict[str, ChannelBaseline] = {}
    """Each channel's baseline."""
    frozen: bool = False


class ModeTracker:
    """The tracker of modes, which it identifies in `survey_s` of good records and then follows."""

    def __init__(self, memory: ModeTrackerState, survey_s: float) -> None:
        self._memory = memory
        self._survey_s = survey_s
        self._pending: list[Record] = []
        self._roles: dict[str, Role | None] = {}

    @property
    def has_learned(self) -> bool:
        return any(each.records >= FEWEST for each in self._memory.usual.values())

    def check(self, record: Record) -> dict[str, SensorFault]:
        learned = self._memory.usual
        unit_of = dict(zip(record.channels, record.units, strict=True))
        stats = dict(zip(record.channels, map(sensor_faults.examine, record.samples), strict=True))
        faults = {name: v.fault for name, v in stats.items() if v.fault}
        for name in [name for name in faults if units.quantity(unit_of[name]) in SLOW]:
            # Logged fast, a slow gauge repeats its value, or leaves rows empty.
            if faults[name].name in ("stuck", "missing") and name not in learned:
                del faults[name], stats[name]
        sound = {name: v for name, v in stats.items() if name not in faults}
        for unit in set(record.units) - {""}:
            peers = [name for name in sound if unit_of[name] == unit]
            typical = median(sound[name].level for name in peers) if peers else 0
            faults |= {n: fault for n in peers if (fault := sensor_faults.faint(sound[n], typical))}
        sound = {name: v for name, v in sound.items() if name not in faults}
        residuals = sensor_faults.residuals(sound, learned)
        # A channel that joins after the baseline was frozen learns for a while by itself.
        enough = np.clip(max((u.records for u in learned.values()), default=0) // 2, FEWEST, 1440)
        for name, each in sound.items():
            known = learned.setdefault(name, ChannelBaseline())
            learning, fault = not self._memory.frozen or known.records < enough, None
            if not learning or (known.records >= FEWEST and len(sound) > 1):
                fault = sensor_faults.gain(each, known, residuals[name], learning)
            if not learning and units.quantity(unit_of[name]) not in SLOW:
                fault = fault or sensor_faults.offset(each, known)
            if fault:
                faults[name] = fault
            elif learning:
                known.learn(each, residuals.get(name, 0) if len(sound) > 1 else 0)
        return faults

    def usable(self, name: str, faults: dict[str, SensorFault]) -> bool:
        """Return whether a channel may show modes. Drift and trend are removed, so do no harm."""
        harmless = name not in faults or faults[name].name in ("drift", "trend")
        return harmless and name in self._memory.usual

    def track(self, record: Record, roles: Roles) -> list[Found]:
        """Return what a record of usable channels shows, and all of a survey's when it ends."""
        self._roles.update(roles)
        found = self._follow(record, self._groups()) if record.channels else []
        if not any(map(self.needs_survey, record.channels)):
            return found
        if self._pending and abs(self._pending[0].rate_hz / record.rate_hz - 1) > 1e-6:
            self._pending.clear()
        self._pending.append(_pick(record, self._channels_to_survey(record)))
        long_enough = sum(each.duration_s for each in self._pending) >= self._survey_s
        full = sum(each.samples.size for each in self._pending) >= _MOST_SAMPLES
        return found + (self.end_identification() if long_enough or full else [])

    def needs_survey(self, name: str) -> bool:
        """Return whether modes are still to be identified for a channel."""
        if self._is_member(name):
            return name not in self._memory.members
        return not self._memory.tracks or name not in self._memory.surveyed

    def is_followed(self, name: str) -> bool:
        """Return whether the modes that are followed stand for a channel, which may be new."""
        memory = self._memory
        return name in memory.surveyed or any(name in track.weights for track in memory.tracks)

    def end_identification(self) -> list[Found]:
        """Identify the modes that are not yet known, and follow them through the survey."""
        memory, records, self._pending = self._memory, self._pending, []
        seen = Counter(name for record in records for name in record.channels)
        if not (names := [name for name in seen if 2 * seen[name] >= len(records)]):
            return []
        known, filled = self._groups(), [_fill(record, names) for record in records]
        self._identify_members(filled)
        memory.surveyed.update(names)
        shared = [name for name in names if not self._is_member(name)]
        if shared and not memory.tracks:
            memory.tracks = tracking.identify_modes([_fill(r, _spread(shared)) for r in records])
        new = {group: tracks for group, tracks in self._groups().items() if group not in known}
        return [found for record in records for found in self._follow(record, new)]

    def _identify_members(self, records: list[Record]) -> None:
        names, memory = records[0].channels, self._memory
        waiting = [name for name in names if self.needs_survey(name)]
        unknown = [n for n in waiting if self._roles[n] is None and n not in memory.surveyed]
        named = [name for name in waiting if self._roles[name] == "member"]
        shared_hz = members.shared_peaks(records, unknown + named)
        if not memory.tracks and len(shared_hz) == len(names):
            # Nothing is shared, so the structure is the sensor with the most axes, if there is one.
            [(sensor, axes), *rest] = Counter(map(sensor_of, names)).most_common(2)
            if rest and axes > rest[0][1]:
                shared_hz = {n: hz for n, hz in shared_hz.items() if sensor_of(n) != sensor}
        for name in dict.fromkeys([*shared_hz, *named]):
            if tracks := members.identify(records, name, shared_hz.get(name, ())):
                memory.members[name] = tracks

    def _is_member(self, name: str) -> bool:
        role = self._roles.get(name)
        return role == "member" or (role is None and name in self._memory.members)

    def _groups(self) -> dict[str, list[Track]]:
        memory = self._memory
        own = {member_group(n): t for n, t in memory.members.items() if self._is_member(n)}
        return ({MODES: memory.tracks} if memory.tracks else {}) | own

    def _follow(self, record: Record, groups: dict[str, list[Track]]) -> list[Found]:
        return [Found(record.end, g, tracking.follow(each, record)) for g, each in groups.items()]

    def _channels_to_survey(self, record: Record) -> list[str]:
        """Return the channels to keep: a spread of the array, and later any that it left out."""
        spread = set(_spread(sorted(self._memory.usual)))
        later = bool(self._memory.surveyed)
        return [n for n in record.channels if n in spread or (later and self.needs_survey(n))]


def _spread(names: list[str]) -> list[str]:
    """An even spread of a large array says as much about its lowest modes as all of it."""
    places = np.linspace(0, len(names) - 1, min(len(names), _MOST_CHANNELS)).round()
    return [names[int(place)] for place in places]


def _pick(record: Record, names: list[str]) -> Record:
    rows = [record.channels.index(name) for name in names]
    return replace(record, channels=tuple(names), units=(), samples=record.samples[rows])


def _fill(record: Record, names: list[str]) -> Record:
    if tuple(names) == record.channels:
        return record
    rows = dict(zip(record.channels, record.samples, strict=True))
    silent = np.zeros(record.samples.shape[1])
    samples = np.array([rows.get(name, silent) for name in names])
    return replace(record, channels=tuple(names), samples=samples)
