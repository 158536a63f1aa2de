"""The monitor of one structure, which turns measurements into findings, with no database."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from spanwise.errors import BadInput
from spanwise.monitoring import detectors
from spanwise.monitoring.baseline import FEWEST, MODES, Baseline, Observation
from spanwise.monitoring.channels import Channel, chosen_role, default_role
from spanwise.monitoring.detectors.base import Context, History, SavedParts
from spanwise.monitoring.detectors.novelty import Novelty, NoveltyDetector, Recent
from spanwise.monitoring.detectors.sensor_faults import (
    FEWEST_SAMPLES,
    Faults,
    SensorFault,
    SensorFaults,
)
from spanwise.monitoring.detectors.slow_sensors import (
    ABSURD,
    GaugeCheck,
    ThermometerCheck,
    out_of_range,
)
from spanwise.monitoring.detectors.vibration import ModeTracker, ModeTrackerState
from spanwise.monitoring.findings import Cause, Change, Finding, State, worst
from spanwise.monitoring.settings import DAY_S, MonitorSettings, Role, RoleRule
from spanwise.monitoring.temperature import Prior, Weather
from spanwise.settings import parse
from spanwise.signals import units
from spanwise.signals.types import Measurement, Reading, Record


class MonitorState(SavedParts):
    """All that a monitor must save to go on after a restart, apart from its baselines."""

    version: int = 1
    channels: dict[str, Channel] = {}
    recent: dict[str, Recent] = {}
    gauges: dict[str, GaugeCheck] = {}
    thermometers: dict[str, ThermometerCheck] = {}
    weather: Weather = Field(default_factory=Weather)
    faults: Faults = Field(default_factory=Faults)
    vibration: ModeTrackerState = Field(default_factory=ModeTrackerState)
    blind: int = 0

    def reach(self, group: str, t: float) -> Recent:
        """Note that the group has data at `t`."""
        recent = self.recent.get(group)
        if recent is None:
            recent = self.recent[group] = Recent(start=t, latest=t)
        elif t > recent.latest:
            recent.covered_s += min(t - recent.latest, DAY_S)
            recent.latest = t
        return recent


_BLIND_RECORDS = 5
_KEEP_EACH_S = 590
_MOST_ARRAY_CHANNELS = 1024
_EXPLAINING = ("temperature", "load")


class Monitor:
    """The monitor of one structure, which learns a baseline and then judges what follows.

    With arrays, call `fit` and then `update`. A gateway calls `record` and `readings` in order of
    time, and `freeze` to end a group's learning. It gives `keep` and `history` to store the
    observations, which are thinned to one in ten minutes; by default they are kept in memory.
    `roles` maps channels, or patterns of them, to roles, and overrides those in `settings`.
    """

    def __init__(
        self,
        structure: str = "structure",
        settings: MonitorSettings | None = None,
        keep: Callable[[Observation], None] | None = None,
        history: History | None = None,
        memory: MonitorState | None = None,
        baselines: dict[str, Baseline] | None = None,
        roles: Mapping[str, Role] | None = None,
    ) -> None:
        self.structure = structure
        self.memory = memory or MonitorState()
        self.baselines = baselines or {}
        self.history = history or self._kept_between
        self.sent_units: dict[str, str] = {}
        """The unit that each channel was sent in, where its values have since been converted."""
        self._settings = settings = with_roles(settings or MonitorSettings(), roles or {})
        self._chosen: dict[str, Role | None] = {}
        self._kept: dict[str, list[Observation]] = defaultdict(list)
        self._keep = keep or (lambda row: self._kept[row.group].append(row))
        self._vibration = ModeTracker(self.memory.vibration, settings.survey_s)
        self._context = Context(structure, settings, self.memory, self.baselines)
        self._context.channels, self._context.history = self.memory.channels, self.history
        self._detectors = detectors.start("observation", self._context)
        self._faults = next(d for d in self._detectors if isinstance(d, SensorFaults))
        self._novelty = next(d for d in self._detectors if isinstance(d, NoveltyDetector))
        self._on_arrival = detectors.start("arrival", Context(structure, settings))
        self._rest: Record | None = None
        self._raised: dict[str, State] = {}

    def fit(
        self,
        samples: ArrayLike,
        rate_hz: float | None = None,
        t: ArrayLike | None = None,
        channels: Sequence[str] | None = None,
        unit: str | Sequence[str] = "m/s2",
    ) -> Self:
        """Learn the baseline from healthy data, given as for `update`, and return the monitor."""
        if self.baselines:
            raise BadInput("this monitor has a baseline already: make a new one to learn again")
        self.update(samples, rate_hz, t, channels, unit)
        if not [group for group in list(self.memory.recent) if self.freeze(group, math.inf)]:
            raise BadInput(
                f"no baseline was learned: it takes {FEWEST} records of {self._settings.record_s:g}"
                f" s that show a mode, or {FEWEST} readings of a frequency or a gauge"
            )
        return self

    def update(
        self,
        samples: ArrayLike,
        rate_hz: float | None = None,
        t: ArrayLike | None = None,
        channels: Sequence[str] | None = None,
        unit: str | Sequence[str] = "m/s2",
    ) -> list[Change]:
        """Judge more data, with one row for each channel, and return what it raises or clears.

        Give `rate_hz` for vibration, which follows the last call's unless `t` is its start. For
        slow readings give `t` alone, the time of each column in seconds.
        """
        rows = np.atleast_2d(np.asarray(samples, float))
        names = tuple(channels or (f"ch{number + 1}" for number in range(len(rows))))
        each = (unit,) * len(rows) if isinstance(unit, str) else tuple(unit)
        if rows.ndim > 2 or not len(rows) == len(set(names)) == len(names) == len(each):
            raise BadInput("`samples` needs one row, one distinct name and one unit a channel")
        if unknown := [name for name in each if units.find(name) is None]:
            raise BadInput(f"the unit {unknown[0]!r} is not known")
        times, changes = np.ravel(np.asarray([] if t is None else t, float)), []
        if rate_hz is not None:
            if len(rows) > max(rows.shape[1], _MOST_ARRAY_CHANNELS):
                raise BadInput("`samples` needs one row for each channel: transpose it")
            start = float(times[0]) if times.size else self._rest.end if self._rest else 0.0
            changes = self._update_vibration(Record(start, rate_hz, names, each, rows))
        elif times.size != rows.shape[1] or not (np.diff(times) > 0).all():
            raise BadInput("give `rate_hz`, or in `t` a rising time for each column of `samples`")
        else:
            for at, column in zip(times.tolist(), rows.T.tolist(), strict=True):
                values = dict(zip(names, zip(column, each, strict=True), strict=True))
                for name, reading in values.items():
                    changes += self._arrive(name, Reading(at, *reading))
                changes += self.readings(at, values)
        for change in changes:
            self._raised.pop(change.cause, None)
            if isinstance(change, Finding) and change.kind == "structure":
                self._raised[change.cause] = "changed"
        return changes

    @property
    def state(self) -> State:
        """The state of the whole structure, which is the worst of its parts'."""
        return worst([*self.states().values(), *self._raised.values()])

    def states(self) -> dict[str, State]:
        """Return the state of the modes, and of each gauge."""
        return {part: state for d in self._detectors for part, state in d.states().items()}

    def use_fleet(self, fleet: Prior) -> None:
        """Take the fleet's temperature behaviour as the prior for the modes."""
        self._context.fleet = fleet

    def novelty(self, group: str) -> Novelty:
        """Return the scorer of a group that has a baseline."""
        return self._novelty.scorer(group)

    def resume(self, raised: Collection[Cause], now: float) -> None:
        """Be ready to raise again every cause but those in `raised`."""
        for detector in self._detectors:
            detector.resume(raised, now)

    def freeze(self, group: str, end: float) -> bool:
        """End a group's learning if it has enough to go on, and return whether it had."""
        if group == MODES:
            for t, found in self._vibration.end_identification():
                self._observe(t, MODES, "Hz", found)
        baseline = Baseline.fit(self.history(group, self.memory.recent[group].start, end))
        if group == MODES and (baseline or self._vibration.has_learned):
            self.memory.vibration.frozen = True
        if baseline is not None:
            self.baselines[group] = baseline
        return baseline is not None

    def record(self, record: Record) -> list[Change]:
        """Judge one record of vibration, and return what it raises or clears."""
        t, memory = record.end, self.memory
        if record.samples.shape[1] < FEWEST_SAMPLES:  # too slow to be vibration
            rows = zip(record.channels, record.samples[:, -1].tolist(), record.units, strict=True)
            return self.readings(t, {name: (value, unit) for name, value, unit in rows})
        memory.reach(MODES, record.start)
        pairs = zip(record.channels, record.units, strict=True)
        roles = {name: self._channel(name, unit, t, fast=True).role for name, unit in pairs}
        faults = self._vibration.check(record)
        changes = self._faults.strong_motion(record, faults)
        for name, unit, row in zip(record.channels, record.units, record.samples, strict=True):
            slow = roles[name] not in ("vibration", "member")
            if slow and name not in faults and np.isfinite(row).any():
                mean = float(row[np.isfinite(row)].mean())
                changes += self._slow(t, name, mean, unit, out_of_range(mean, unit))
            elif not memory.faults.shaken or name not in faults:
                changes += self._faults.note(name, unit, t, faults.get(name))
        good = [
            i
            for i, name in enumerate(record.channels)
            if roles[name] in ("vibration", "member", "gauge")
            and self._vibration.usable(name, faults)
        ]
        usable = replace(
            record,
            channels=tuple(record.channels[i] for i in good),
            units=tuple(record.units[i] for i in good),
            samples=record.samples[good],
        )
        memory.blind += 1
        for at, found in self._vibration.track(usable):
            changes += self._observe(at, MODES, "Hz", found)
        if not good or (memory.blind >= _BLIND_RECORDS and MODES in self.baselines):
            memory.recent[MODES].state = "outside learned conditions" if good else "no data"
        return changes

    def readings(self, t: float, values: dict[str, tuple[float, str]]) -> list[Change]:
        """Judge the slow channels of one moment, each with its unit. NaN is no reading."""
        changes: list[Change] = []
        frequencies = {}
        roles = {
            name: self._channel(name, unit, t, value).role
            for name, (value, unit) in values.items()
            if math.isfinite(value)
        }
        for name in sorted(roles, key=lambda name: roles[name] not in _EXPLAINING):
            (value, unit), is_mode = values[name], roles[name] == "mode"
            # Some trackers write 0 or -9999 for a mode that they did not find.
            if is_mode and not 0 < value < ABSURD:
                continue
            gauge = self.memory.gauges.get(name)
            if gauge is None:
                gauge = self.memory.gauges[name] = GaugeCheck(t=t, value=value, same_since=t)
            fault = gauge.check(t, value, unit)
            changes += self._slow(t, name, value, unit, fault)
            if is_mode and fault is None:
                frequencies[name] = units.to_si(value, unit)[0]
        return changes + self._observe(t, MODES, "Hz", frequencies)

    def _update_vibration(self, new: Record) -> list[Change]:
        """Judge whole records, and keep what is left over for the next call."""
        record_s, rest = self._settings.record_s, self._rest
        if not FEWEST_SAMPLES <= new.rate_hz * record_s < math.inf:
            raise BadInput(f"a record of {record_s:g} s needs {FEWEST_SAMPLES} samples or more")
        changes: list[Change] = []
        for name, unit, row in zip(new.channels, new.units, new.samples, strict=True):
            alone = replace(new, channels=("",), units=(unit,), samples=row[None])
            changes += self._arrive(name, alone)
        layout = new.rate_hz, new.channels, new.units
        follows = rest and abs(new.start - rest.end) < 0.5 / new.rate_hz
        if rest and follows and layout == (rest.rate_hz, rest.channels, rest.units):
            new = replace(rest, samples=np.hstack([rest.samples, new.samples]))
        size = round(record_s * new.rate_hz)
        while new.samples.shape[1] >= size:
            changes += self.record(replace(new, samples=new.samples[:, :size]))
            new = replace(new, start=new.start + size / new.rate_hz, samples=new.samples[:, size:])
        self._rest = replace(new, samples=new.samples.copy())
        return changes

    def _arrive(self, sensor: str, value: Reading | Record) -> list[Change]:
        item = Measurement(self.structure, sensor, value)
        return [change for detector in self._on_arrival for change in detector.arrive(item)]

    def _kept_between(self, group: str, start: float, end: float) -> list[Observation]:
        rows = (row for row in self._kept[group] if start <= row.t <= end)
        return sorted(rows, key=lambda row: row.t)

    def _channel(
        self, name: str, unit: str, t: float, value: float | None = None, fast: bool = False
    ) -> Channel:
        """Note a channel's new data, and return the channel with its role."""
        sent, channel = self.sent_units.get(name, unit), self.memory.channels.get(name)
        si = None if value is None else units.to_si(value, unit)[0]
        if channel is None or channel.unit != sent:
            role = default_role(sent, fast, si)
            channel = self.memory.channels[name] = Channel(role=role, default=role, unit=sent, t=t)
        if name not in self._chosen:
            self._chosen[name] = chosen_role(self._settings, self.structure, name)
        channel.role, channel.t, channel.value = self._chosen[name] or channel.default, t, si
        return channel

    def _slow(
        self, t: float, name: str, value: float, unit: str, fault: SensorFault | None
    ) -> list[Change]:
        si, si_unit = units.to_si(value, unit)
        role = self.memory.channels[name].role
        if role == "temperature" and si_unit == "degC":
            return self._temperature(t, name, si, unit, fault)
        changes = self._faults.note(name, unit, t, fault)
        if fault and name in self.memory.recent:
            self.memory.recent[name].state = "no data"
        elif not fault and role == "gauge":
            changes += self._observe(t, name, si_unit, {name: si})
        elif not fault and role == "load":
            changes += self._explain(t, name, si_unit, si)
        return changes

    def _temperature(
        self, t: float, name: str, celsius: float, unit: str, fault: SensorFault | None
    ) -> list[Change]:
        memory = self.memory
        thermometer, gauge = memory.thermometers.get(name), memory.gauges.get(name)
        if fault:
            if thermometer:
                thermometer.skip(t)
            return self._faults.note(name, unit, t, fault)
        if thermometer is None:
            thermometer = memory.thermometers[name] = ThermometerCheck.first(t, celsius)
        changes = self._faults.note(name, "degC", t, thermometer.check(t, celsius))
        suspect = name in memory.faults.counts or (gauge and gauge.may_be_stuck())
        if thermometer.believed and not suspect:
            memory.weather.add(name, t, celsius)
            changes += self._explain(t, name, "degC", celsius)
        return changes

    def _explain(self, t: float, name: str, unit: str, value: float) -> list[Change]:
        """Keep a temperature or a load, and show it to the detectors that ask for them."""
        seen, channel = Observation(t, name, unit, {name: value}, None), self.memory.channels[name]
        if channel.kept_t is None or abs(t - channel.kept_t) >= _KEEP_EACH_S:
            channel.kept_t = t
            self._keep(seen)
        return self._detect(seen)

    def _detect(self, seen: Observation) -> list[Change]:
        role = self._context.role(seen.group)
        return [change for d in self._detectors if role in d.roles for change in d.observe(seen)]

    def _observe(self, t: float, group: str, unit: str, values: dict[str, float]) -> list[Change]:
        if not values:
            return []
        recent, weather = self.memory.reach(group, t), self.memory.weather.at(t)
        seen = Observation(t, group, unit, values, weather.lagged_c if weather else None)
        recent.values.update(values)
        spacing_s = min(recent.covered_s / 200, _KEEP_EACH_S)
        if any(abs(t - recent.kept.get(name, -math.inf)) >= spacing_s for name in values):
            recent.kept.update(dict.fromkeys(values, t))
            self._keep(seen)
        baseline = self.baselines.get(group)
        if group == MODES and baseline and values.keys() & baseline.series.keys():
            self.memory.blind = 0
        return self._detect(seen)


def with_roles(settings: MonitorSettings, roles: Mapping[str, str]) -> MonitorSettings:
    """Return the settings with more roles, by channel or pattern, which override their own."""
    rules = (parse(RoleRule, {"channel": c, "role": r}, f"{c}={r}") for c, r in roles.items())
    return settings.model_copy(update={"roles": (*settings.roles, *rules)})
