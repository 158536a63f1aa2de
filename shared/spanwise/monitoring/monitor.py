"""The monitor of one structure, which turns measurements into findings, with no database."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from spanwise.durations import DAY_S
from spanwise.monitoring import detectors
from spanwise.monitoring.baseline import Baseline, Observation
from spanwise.monitoring.channels import (
    EXPLAINING_ROLES,
    JUDGED_ROLES,
    LEARNING,
    MODES,
    Channel,
    ChannelStatus,
    chosen_role,
    default_role,
    group_of,
    is_modal,
    member_of,
)
from spanwise.monitoring.detectors.base import Context, History, SavedParts
from spanwise.monitoring.detectors.movement import MovementDetector
from spanwise.monitoring.detectors.novelty import GroupState, Novelty, NoveltyDetector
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
from spanwise.monitoring.findings import Cause, Change, Cleared, Finding, State, worst
from spanwise.monitoring.mode_tracker import Found, ModeTracker, ModeTrackerState
from spanwise.monitoring.outlook import Outlook
from spanwise.monitoring.settings import MonitorSettings, Role
from spanwise.monitoring.temperature import Prior, Weather
from spanwise.signals import units
from spanwise.signals.types import Record


class MonitorState(SavedParts):
    """All that a monitor must save to go on after a restart, apart from its baselines."""

    version: int = 1
    channels: dict[str, Channel] = {}
    recent: dict[str, GroupState] = {}
    gauges: dict[str, GaugeCheck] = {}
    thermometers: dict[str, ThermometerCheck] = {}
    weather: Weather = Field(default_factory=Weather)
    faults: Faults = Field(default_factory=Faults)
    vibration: ModeTrackerState = Field(default_factory=ModeTrackerState)

    def forget(self, channel: str) -> None:
        """Drop all that is kept of one channel, by the monitor or by any of its detectors."""
        parts: list[object] = [self.channels, self.recent, self.gauges, self.thermometers]
        parts += [self.faults.counts, self.faults.raised, *(self.model_extra or {}).values()]
        for part in parts:
            if isinstance(part, dict):
                part.pop(channel, None)

    def reach(self, group: str, t: float) -> GroupState:
        """Note that the group has data at `t`."""
        recent = self.recent.get(group)
        if recent is None:
            recent = self.recent[group] = GroupState(start=t, latest=t)
        elif t > recent.latest:
            recent.covered_s += min(t - recent.latest, DAY_S)
            recent.latest = t
        return recent


_BLIND_RECORDS = 5
"""Records in a row that show no mode, after which a channel is no longer judged."""
_FAULTY_RECORDS = 3
_KEEP_EACH_S = 590
_SHOWS_MODES = ("vibration", "member", "gauge")
_NO_MODE = "its records show none of the modes"
_NEW_MODE = "it is not in the baseline: make a new baseline to have it judged"
_FAILED = "the monitor failed on its data: see the gateway's log"
_REASONS: dict[State, str] = {
    "learning": LEARNING,
    "outside learned conditions": "the temperature is unknown, or unlike any in its baseline",
}


class StructureMonitor:
    """The monitor of one structure, which learns a baseline and then judges what follows.

    A gateway calls `record` and `readings` in order of time, and `freeze` to end a group's
    learning. It gives `keep` and `history` to store the observations, which are thinned to one in
    ten minutes; by default they are kept in memory.
    """

    def __init__(
        self,
        structure: str = "structure",
        settings: MonitorSettings | None = None,
        keep: Callable[[Observation], None] | None = None,
        history: History | None = None,
        memory: MonitorState | None = None,
        baselines: dict[str, Baseline] | None = None,
    ) -> None:
        self.structure = structure
        self.memory = memory or MonitorState()
        self.baselines = baselines or {}
        self.history = history or self._kept_between
        self.sent_units: dict[str, str] = {}
        """The unit that each channel was sent in, where its values have since been converted."""
        self._settings = settings = settings or MonitorSettings()
        self.on_error: Callable[[Exception], None] = _raise
        """If this returns, the channels that met the error are not judged, and the rest go on."""
        self._chosen: dict[str, Role | None] = {}
        for name, channel in self.memory.channels.items():
            self._assign_role(name, channel)
        self._kept: dict[str, list[Observation]] = defaultdict(list)
        self._keep = keep or (lambda row: self._kept[row.group].append(row))
        self._vibration = ModeTracker(self.memory.vibration, settings.survey_s)
        self._context = Context(structure, settings, self.memory, self.baselines)
        self._context.channels, self._context.history = self.memory.channels, self.history
        self._detectors = detectors.start("observation", self._context)
        self._faults = next(d for d in self._detectors if isinstance(d, SensorFaults))
        self._novelty = next(d for d in self._detectors if isinstance(d, NoveltyDetector))
        self._movement = next(d for d in self._detectors if isinstance(d, MovementDetector))

    @property
    def state(self) -> State:
        """The state of the whole structure, which is the worst of its parts' and its channels'."""
        own = [channel.state for channel in self.channels() if channel.state]
        return worst([*self.states().values(), *own])

    def states(self) -> dict[str, State]:
        """Return the state of the structure's modes, of each member's, and of each gauge."""
        found: dict[str, State] = {}
        for group, state in (part for d in self._detectors for part in d.states().items()):
            found[group] = worst([state, found.get(group, state)])
        fed_by = defaultdict(list)
        for name, channel in self.memory.channels.items():
            fed_by[group_of(name, channel.role)].append(channel)
        for group in found.keys() & fed_by.keys():
            if not any(channel.judged for channel in fed_by[group]):
                found[group] = worst([found[group], *(each.state for each in fed_by[group])])
        return {group: state for group, state in found.items() if self._is_in_use(group)}

    def channels(self) -> list[ChannelStatus]:
        """Return each channel's role and latest value, and whether its latest data was judged."""
        return [ChannelStatus.of(*each) for each in sorted(self.memory.channels.items())]

    def unread_channel(self, name: str, unit: str, fast: bool) -> Channel:
        """Return the state of a channel of which no data has been given yet."""
        default = default_role(unit, fast)
        channel = Channel(role=default, default=default, unit=unit)
        self._assign_role(name, channel)
        return channel

    def release(self, raised: Collection[Cause], t: float) -> list[Change]:
        """Clear what was found in channels whose role has since changed."""
        return [
            Cleared(self.structure, cause, t)
            for cause in raised
            if detectors.ends_with_baseline(cause)
            and cause.type != "sensor"
            and not self._is_in_use(cause.subject)
        ]

    def use_fleet(self, fleet: Prior) -> None:
        """Take the fleet's temperature behaviour as the prior for the modes."""
        self._context.fleet = fleet

    def novelty(self, group: str) -> Novelty:
        """Return the scorer of a group that has a baseline."""
        return self._novelty.scorer(group)

    def outlook(self, channel: str, times: Sequence[float] = ()) -> Outlook | None:
        """Return a gauge's rate and its expected band at `times`, or None if it is not judged."""
        return self._movement.outlook(channel, times)

    def resume(self, raised: Collection[Cause], now: float) -> None:
        """Be ready to raise again every cause but those in `raised`."""
        for detector in self._detectors:
            detector.resume(raised, now)

    def freeze_all(self, end: float) -> bool:
        """End the learning of every group that has enough, and return whether any had."""
        self._observe_modes(self._vibration.end_identification())
        learning = [group for group in self.memory.recent if group not in self.baselines]
        return bool([group for group in learning if self.freeze(group, end)])

    def freeze(self, group: str, end: float) -> bool:
        """End a group's learning if it has enough to go on, and return whether it had."""
        if group == MODES:
            self._observe_modes(self._vibration.end_identification())
        history = self.history(group, self.memory.recent[group].start, end)
        baseline = Baseline.fit([row for row in history if row.unit == history[-1].unit])
        if group == MODES and (baseline or self._vibration.has_learned):
            self.memory.vibration.frozen = True
        if baseline is not None:
            self.baselines[group] = baseline
        return baseline is not None

    def record(self, record: Record) -> list[Change]:
        """Judge one record of vibration, and return what it raises or clears."""
        t = record.end
        if record.samples.shape[1] < FEWEST_SAMPLES:  # too slow to be vibration
            rows = zip(record.channels, record.samples[:, -1].tolist(), record.units, strict=True)
            return self.readings(t, {name: (value, unit) for name, value, unit in rows})
        for name, unit in zip(record.channels, record.units, strict=True):
            self._channel(name, unit, t, fast=True)
        return self._tried(record.channels, partial(self._record, record)) or []

    def readings(self, t: float, values: dict[str, tuple[float, str]]) -> list[Change]:
        """Judge the slow channels of one moment, each with its unit. NaN is no reading."""
        changes: list[Change] = []
        frequencies: dict[str, float] = {}
        roles = {
            name: self._channel(name, unit, t, value).role
            for name, (value, unit) in values.items()
            if math.isfinite(value)
        }
        for name in sorted(roles, key=lambda name: (roles[name] not in EXPLAINING_ROLES, name)):
            judge = partial(self._reading, t, name, *values[name], frequencies)
            changes += self._tried([name], judge) or []
        if frequencies:
            baseline = self.baselines.get(MODES)
            known = [name for name in frequencies if not baseline or name in baseline.series]
            for name in frequencies.keys() - known:
                self.memory.channels[name].note_missed("not judged", _NEW_MODE)
            changes += self._observe(t, MODES, "Hz", frequencies, known)
        return changes

    def _record(self, record: Record) -> list[Change]:
        t, memory, channels = record.end, self.memory, self.memory.channels
        memory.reach(MODES, record.start)
        faults = self._vibration.check(record)
        changes = self._faults.strong_motion(record, faults)
        good = []
        for row, (name, unit) in enumerate(zip(record.channels, record.units, strict=True)):
            if self._has_wrong_unit(name, unit):
                continue
            channel, fault = channels[name], faults.get(name)
            present = record.samples[row][np.isfinite(record.samples[row])]
            slow = channel.role not in ("vibration", "member")
            if present.size:
                value = float(present.mean() if slow else present.std())
                channel.value = units.to_si(value, unit)[0]
            if slow and not fault and present.size:
                changes += self._slow(t, name, value, unit, out_of_range(value, unit, channel.unit))
            elif not memory.faults.shaken or not fault:
                changes += self._faults.note(name, unit, t, fault)
            if channel.role in _SHOWS_MODES and self._vibration.usable(name, faults):
                good.append(row)
            if fault and (slow or row not in good):
                others = len(faults) < len(record.channels)
                channel.note_missed("no data", _faulty(fault), _FAULTY_RECORDS if others else 1)
        usable = replace(
            record,
            channels=tuple(record.channels[i] for i in good),
            units=tuple(record.units[i] for i in good),
            samples=record.samples[good],
        )
        roles = {
            name: self._chosen[name] or ("gauge" if channels[name].role == "gauge" else None)
            for name in usable.channels
        }
        return changes + self._observe_modes(self._vibration.track(usable, roles), usable)

    def _observe_modes(self, found: list[Found], record: Record | None = None) -> list[Change]:
        """Judge tracked frequencies, and note the outcome for the channels of `record`."""
        channels = self.memory.channels
        for name in self.memory.vibration.members:
            if name in channels and channels[name].default == "vibration":
                channels[name].default = "member"
                self._assign_role(name, channels[name])
        waiting = defaultdict(list)
        for name in record.channels if record else ():
            if channels[name].role == "gauge":
                continue
            if not self._vibration.is_followed(name):
                channels[name].note_missed("learning", LEARNING)
            else:
                waiting[group_of(name, channels[name].role)].append(name)
        changes: list[Change] = []
        for t, group, hz in (each for each in found if each.hz):
            baseline = self.baselines.get(group)
            counts = record and t == record.end and (not baseline or hz.keys() & baseline.series)
            changes += self._observe(t, group, "Hz", hz, waiting.pop(group, []) if counts else [])
        for group, names in waiting.items():
            known = group in self.baselines
            for name in names:
                state: State = "outside learned conditions" if known else "learning"
                channels[name].note_missed(state, _NO_MODE, _BLIND_RECORDS)
        return changes

    def _reading(
        self, t: float, name: str, value: float, unit: str, frequencies: dict[str, float]
    ) -> list[Change]:
        """Check one reading and judge it or, if it is a mode's, add it to `frequencies`."""
        channel = self.memory.channels[name]
        # Some trackers write 0 or -9999 for a mode that they did not find.
        if channel.role == "mode" and not 0 < value < ABSURD:
            channel.note_missed("outside learned conditions", _NO_MODE, _BLIND_RECORDS)
            return []
        gauge = self.memory.gauges.get(name)
        if gauge is None:
            gauge = self.memory.gauges[name] = GaugeCheck(t=t, value=value, same_since=t)
        fault = gauge.check(t, value, unit, channel.unit)
        if channel.role == "mode" and fault is None and not self._has_wrong_unit(name, unit):
            frequencies[name] = units.to_si(value, unit)[0]
        return self._slow(t, name, value, unit, fault)

    def _kept_between(self, group: str, start: float, end: float) -> list[Observation]:
        rows = (row for row in self._kept[group] if start <= row.t <= end)
        return sorted(rows, key=lambda row: row.t)

    def _channel(
        self, name: str, unit: str, t: float, value: float | None = None, fast: bool = False
    ) -> Channel:
        """Note a channel's new data, and return the channel with its role."""
        sent, channel = self.sent_units.get(name, unit), self.memory.channels.get(name)
        if sent != unit and units.si_unit(sent) != units.si_unit(unit):  # older data
            sent = unit
        si = None if value is None else units.to_si(value, unit)[0]
        # Motion that came as slow readings was not judged, but it is once it comes in records.
        was_other = channel is not None and channel.default == "other"
        gains_role = fast and was_other and default_role(sent, fast) != "other"
        if channel is None or channel.unit != sent or gains_role:
            role = default_role(sent, fast, si)
            before = channel.judged_unit if channel else None
            channel = Channel(role=role, default=role, unit=sent, judged_unit=before)
            self.memory.channels[name] = channel
        self._assign_role(name, channel)
        channel.t, channel.value = t, si
        return channel

    def _assign_role(self, name: str, channel: Channel) -> None:
        if name not in self._chosen:
            self._chosen[name] = chosen_role(self._settings, self.structure, name)
        if (role := self._chosen[name] or channel.default) != channel.role:
            channel.role, channel.state, channel.reason = role, "learning", None

    def _is_in_use(self, group: str) -> bool:
        """Return whether a group's channels still have the role in which it judges them."""
        channels = self.memory.channels
        if group == MODES:
            roles = {channel.role for channel in channels.values()}
            return (
                not roles
                or bool(roles & {"vibration", "mode"})
                or ("gauge" in roles and MODES in self.baselines)
            )
        channel = channels.get(member_of(group) or group)
        return channel is None or channel.role == ("member" if is_modal(group) else "gauge")

    def _has_wrong_unit(self, name: str, unit: str) -> bool:
        """Note a channel that has begun to send another quantity than its baseline holds."""
        modes, channel = self.baselines.get(MODES), self.memory.channels[name]
        learned = self.baselines.get(name) or (modes if modes and name in modes.series else None)
        learned_unit = channel.judged_unit or (learned and learned.unit)
        if not learned_unit or learned_unit == units.si_unit(unit):
            return False
        if self._chosen[name] not in (None, *JUDGED_ROLES):
            return False
        was = units.quantity(learned_unit) or learned_unit
        reason = f"it now sends {channel.unit}, but its baseline is of {was}"
        channel.note_missed("not judged", reason)
        return True

    def _slow(
        self, t: float, name: str, value: float, unit: str, fault: SensorFault | None
    ) -> list[Change]:
        si, si_unit = units.to_si(value, unit)
        channel = self.memory.channels[name]
        if self._has_wrong_unit(name, unit):
            return []
        if channel.role not in JUDGED_ROLES:
            channel.state = "learning"  # whatever failed before is over
        if channel.role == "temperature" and si_unit == "degC":
            return self._temperature(t, name, si, unit, fault)
        changes = self._faults.note(name, unit, t, fault)
        if fault:
            channel.note_missed("no data", _faulty(fault))
        elif channel.role == "gauge":
            changes += self._observe(t, name, si_unit, {name: si}, [name])
        elif channel.role == "load":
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
        fault = thermometer.check(t, celsius, self._movement.followed_temperature)
        changes = self._faults.note(name, "degC", t, fault)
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
        return self._detect(seen, [name])

    def _observe(
        self, t: float, group: str, unit: str, values: dict[str, float], names: Sequence[str]
    ) -> list[Change]:
        """Keep and judge one group's values, which come from the channels in `names`."""
        recent, weather = self.memory.reach(group, t), self.memory.weather.at(t)
        seen = Observation(t, group, unit, values, weather.lagged_c if weather else None)
        recent.values.update(values)
        spacing_s = min(recent.covered_s / 200, _KEEP_EACH_S)
        if any(abs(t - recent.kept.get(name, -math.inf)) >= spacing_s for name in values):
            recent.kept.update(dict.fromkeys(values, t))
            self._keep(seen)
        changes = self._detect(seen, names)
        member = member_of(group)
        return [_naming(change, member) for change in changes] if member else changes

    def _detect(self, seen: Observation, names: Sequence[str]) -> list[Change]:
        """Run the detectors. Channels are judged only if none fails, and one says that they are."""
        role = self._context.role(seen.group)
        asked = [detector for detector in self._detectors if role in detector.roles]
        results = [self._tried(names, partial(detector.observe, seen)) for detector in asked]
        if role in JUDGED_ROLES and None not in results:
            said = [state for detector in asked if (state := detector.judgement(seen.group))]
            # A change does not hide that another detector could not judge.
            state = worst([each for each in said if each != "changed"] or said or ["not judged"])
            own = getattr(self.memory.recent[seen.group], "reason", "")
            for channel in (self.memory.channels[name] for name in names):
                if state in ("normal", "changed"):
                    channel.note_judged(seen.t, state)
                else:
                    channel.note_missed(state, own or _REASONS.get(state, "no detector judged it"))
        return [change for changes in results for change in changes or ()]

    def _tried(
        self, names: Sequence[str], judge: Callable[[], list[Change]]
    ) -> list[Change] | None:
        """Return what `judge` finds, or None if it fails, which leaves the channels not judged."""
        try:
            return judge()
        except Exception as error:
            self.on_error(error)
            for name in names:
                self.memory.channels[name].note_missed("not judged", _FAILED)
            return None


def _raise(error: Exception) -> None:
    raise error


def _faulty(fault: SensorFault) -> str:
    return f"its sensor seems faulty: {fault.name}"


def _naming(change: Change, member: str) -> Change:
    """Return a change with its evidence under the member's channel, and not under its modes."""
    if not isinstance(change, Finding):
        return change
    return replace(change, evidence=tuple(replace(e, channel=member) for e in change.evidence))
