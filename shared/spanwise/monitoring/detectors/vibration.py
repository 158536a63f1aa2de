"""Checks a structure's vibration channels, and tracks the frequencies that they show."""

from dataclasses import replace
from statistics import median

import numpy as np
from pydantic import BaseModel

from spanwise.monitoring import tracking
from spanwise.monitoring.baseline import FEWEST
from spanwise.monitoring.detectors import sensor_faults
from spanwise.monitoring.detectors.sensor_faults import ChannelBaseline, SensorFault
from spanwise.monitoring.tracking import Track
from spanwise.signals import units
from spanwise.signals.types import Record

SLOW = {"displacement", "strain", "angle", "force", "moment", "pressure", "flow", "temperature"}
"""Quantities whose drift is the signal. Their mean in each record is a slow channel."""
_MOST_CHANNELS = 32
_MOST_SAMPLES = 16_000_000

Found = tuple[float, dict[str, float]]


class ModeTrackerState(BaseModel):
    tracks: list[Track] = []
    usual: dict[str, ChannelBaseline] = {}
    """Each channel's baseline."""
    frozen: bool = False


class ModeTracker:
    """The tracker of modes, which it identifies in `survey_s` of good records and then follows."""

    def __init__(self, memory: ModeTrackerState, survey_s: float) -> None:
        self._memory = memory
        self._survey_s = survey_s
        self._pending: list[Record] = []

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

    def track(self, record: Record) -> list[Found]:
        if not record.channels:
            return []
        if self._memory.tracks:
            return [(record.end, tracking.follow(self._memory.tracks, record))]
        if self._pending and self._pending[0].rate_hz != record.rate_hz:
            self._pending.clear()
        self._pending.append(_pick(record, self._channels_to_identify(record)))
        long_enough = sum(each.duration_s for each in self._pending) >= self._survey_s
        full = sum(each.samples.size for each in self._pending) >= _MOST_SAMPLES
        return self.end_identification() if long_enough or full else []

    def end_identification(self) -> list[Found]:
        records, self._pending = self._pending, []
        if not records:
            return []
        seen = [name for record in records for name in record.channels]
        names = [name for name in dict.fromkeys(seen) if 2 * seen.count(name) >= len(records)]
        if not names:
            return []
        self._memory.tracks = tracking.identify_modes([_fill(record, names) for record in records])
        return [(record.end, tracking.follow(self._memory.tracks, record)) for record in records]

    def _channels_to_identify(self, record: Record) -> list[str]:
        """An even spread of a large array says as much about its lowest modes as all of it."""
        pairs = zip(record.channels, record.units, strict=True)
        moving = {name for name, unit in pairs if units.quantity(unit) != "temperature"}
        names = sorted(self._memory.usual)
        places = np.linspace(0, len(names) - 1, min(len(names), _MOST_CHANNELS)).round()
        return [names[int(place)] for place in places if names[int(place)] in moving]


def _pick(record: Record, names: list[str]) -> Record:
    rows = [record.channels.index(name) for name in names]
    return replace(record, channels=tuple(names), units=(), samples=record.samples[rows])


def _fill(record: Record, names: list[str]) -> Record:
    rows = dict(zip(record.channels, record.samples, strict=True))
    silent = np.zeros(record.samples.shape[1])
    samples = np.array([rows.get(name, silent) for name in names])
    return replace(record, channels=tuple(names), samples=samples)
