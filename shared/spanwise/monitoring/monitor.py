"""One structure, from checked measurements to findings. It has no clock and no database."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from spanwise.monitoring.baseline import MODES, Baseline, Observation
from spanwise.monitoring.detectors.novelty import Novelty, Recent, State
from spanwise.monitoring.detectors.sensor_faults import FEWEST_SAMPLES, Faults, SensorFault
from spanwise.monitoring.detectors.slow_sensors import (
    ABSURD,
    GaugeCheck,
    ThermometerCheck,
    out_of_range,
)
from spanwise.monitoring.detectors.vibration import SLOW, ModeTracker, ModeTrackerState
from spanwise.monitoring.findings import Change
from spanwise.monitoring.settings import DAY_S, MonitorSettings
from spanwise.monitoring.temperature import Prior, Weather
from spanwise.signals import units
from spanwise.signals.types import Record


class MonitorState(BaseModel):
    version: int = 1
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

    def forget(self, raised: Collection[str]) -> None:
        """Be ready to raise again every cause but those in `raised`."""
        for group, recent in self.recent.items():
            if f"change:{group}" not in raised:
                recent.raised = 0
        faults = self.faults
        faults.raised = {n: fault for n, fault in faults.raised.items() if f"sensor:{n}" in raised}
        faults.counts = {n: count for n, count in faults.counts.items() if n in faults.raised}


History = Callable[[str, float, float], Sequence[Observation]]
"""A group's observations from one time to another, in order."""

_BLIND_RECORDS = 5
_KEEP_EACH_S = 590
# Wind, humidity, rain and battery voltage come as readings too, and are not the structure.
_JUDGED = {"displacement", "strain", "angle", "force", "moment", "flow"}


class Monitor:
    """Feed it in order of time. Each group learns until `freeze` is called for it.

    `keep` is given observations, thinned to one in ten minutes once there are plenty, and
    `history` must give them back.
    """

    def __init__(
        self,
        structure: str,
        settings: MonitorSettings,
        keep: Callable[[Observation], None],
        history: History,
        memory: MonitorState | None = None,
        baselines: dict[str, Baseline] | None = None,
    ) -> None:
        self.structure = structure
        self.memory = memory or MonitorState()
        self.baselines = baselines or {}
        self._settings = settings
        self._keep = keep
        self.history = history
        self._vibration = ModeTracker(self.memory.vibration, settings.survey_s)
        self._fleet: Prior = {}
        self._novelty: dict[str, Novelty] = {}

    def use_fleet(self, fleet: Prior) -> None:
        if fleet != self._fleet:
            self._fleet = fleet
            self._novelty.pop(MODES, None)

    def novelty(self, group: str) -> Novelty:
        if group not in self._novelty:
            baseline = self.baselines[group]
            self._novelty[group] = Novelty(group, baseline, self._settings, self._fleet)
        return self._novelty[group]

    def states(self) -> dict[str, State]:
        return {
            group: "changed" if recent.raised else recent.state
            for group, recent in self.memory.recent.items()
        }

    def freeze(self, group: str, end: float) -> bool:
        """End a group's learning, if it has enough to go on."""
        if group == MODES:
            for t, found in self._vibration.end_survey():
                self._observe(t, MODES, "Hz", found)
        baseline = Baseline.fit(self.history(group, self.memory.recent[group].start, end))
        if group == MODES and (baseline or self._vibration.has_learned):
            self.memory.vibration.frozen = True
        if baseline is not None:
            self.baselines[group] = baseline
            self._novelty.pop(group, None)
        return baseline is not None

    def record(self, record: Record) -> list[Change]:
        t, memory = record.end, self.memory
        if record.samples.shape[1] < FEWEST_SAMPLES:  # too slow to be vibration
            rows = zip(record.channels, record.samples[:, -1].tolist(), record.units, strict=True)
            return self.readings(t, {name: (value, unit) for name, value, unit in rows})
        memory.reach(MODES, record.start)
        faults = self._vibration.check(record)
        changes = memory.faults.strong_motion(self.structure, record, faults)
        for name, unit, row in zip(record.channels, record.units, record.samples, strict=True):
            if units.quantity(unit) in SLOW and name not in faults and np.isfinite(row).any():
                mean = float(row[np.isfinite(row)].mean())
                changes += self._slow(t, name, mean, unit, out_of_range(mean, unit))
            elif not memory.faults.shaken or name not in faults:
                changes += self._note(name, unit, t, faults.get(name))
        good = [i for i, name in enumerate(record.channels) if self._vibration.usable(name, faults)]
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
        """The slow channels of one moment, each with its unit. NaN is no reading."""
        changes: list[Change] = []
        frequencies = {}
        for name, (value, unit) in sorted(values.items(), key=_thermometers_first):
            is_mode = units.quantity(unit) == "frequency"
            # Some trackers write 0 or -9999 for a mode that they did not find.
            if not math.isfinite(value) or (is_mode and not 0 < value < ABSURD):
                continue
            gauge = self.memory.gauges.get(name)
            if gauge is None:
                gauge = self.memory.gauges[name] = GaugeCheck(t=t, value=value, same_since=t)
            fault = gauge.check(t, value, unit)
            changes += self._slow(t, name, value, unit, fault)
            if is_mode and fault is None:
                frequencies[name] = units.to_si(value, unit)[0]
        return changes + self._observe(t, MODES, "Hz", frequencies)

    def _slow(
        self, t: float, name: str, value: float, unit: str, fault: SensorFault | None
    ) -> list[Change]:
        si, si_unit = units.to_si(value, unit)
        if si_unit == "degC":
            return self._temperature(t, name, si, unit, fault)
        changes = self._note(name, unit, t, fault)
        if fault and name in self.memory.recent:
            self.memory.recent[name].state = "no data"
        elif not fault and units.quantity(unit) in _JUDGED:
            changes += self._observe(t, name, si_unit, {name: si})
        return changes

    def _temperature(
        self, t: float, name: str, celsius: float, unit: str, fault: SensorFault | None
    ) -> list[Change]:
        memory = self.memory
        thermometer, gauge = memory.thermometers.get(name), memory.gauges.get(name)
        if fault:
            if thermometer:
                thermometer.skip(t)
            return self._note(name, unit, t, fault)
        if thermometer is None:
            thermometer = memory.thermometers[name] = ThermometerCheck.first(t, celsius)
        changes = self._note(name, "degC", t, thermometer.check(t, celsius))
        doubted = name in memory.faults.counts or (gauge and gauge.may_be_stuck())
        if thermometer.believed and not doubted:
            memory.weather.add(name, t, celsius)
        return changes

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
        if group not in self.baselines:
            recent.state = "learning"
            return []
        novelty, frozen = self.novelty(group), bool(weather and weather.may_be_frozen)
        size = novelty.score(recent, seen, frozen)
        if size is None:
            return []
        if group == MODES:
            self.memory.blind = 0
        model = f"baseline {self.memory.version}"
        return novelty.changes(self.structure, model, recent, t, size, frozen)

    def _note(self, name: str, unit: str, t: float, fault: SensorFault | None) -> list[Change]:
        return self.memory.faults.note(self.structure, name, unit, t, fault)


def _thermometers_first(item: tuple[str, tuple[float, str]]) -> bool:
    return units.quantity(item[1][1]) != "temperature"
