"""The library's `Monitor`, which learns from NumPy arrays and judges them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from spanwise.errors import BadInput
from spanwise.monitoring import detectors
from spanwise.monitoring.baseline import FEWEST
from spanwise.monitoring.channels import JUDGED_ROLES
from spanwise.monitoring.detectors.base import Context
from spanwise.monitoring.detectors.sensor_faults import FEWEST_SAMPLES
from spanwise.monitoring.detectors.silence import SilenceDetector
from spanwise.monitoring.findings import Change, Finding, State, worst
from spanwise.monitoring.monitor import StructureMonitor
from spanwise.monitoring.settings import MonitorSettings, Role, with_roles
from spanwise.signals import units
from spanwise.signals.types import Measurement, Reading, Record

_MOST_CHANNELS = 1024


class Monitor(StructureMonitor):
    """The monitor of one structure, for arrays: call `fit` and then `update`.

    It also checks limits and spikes, which a gateway does as data arrives. `roles` maps channels,
    or patterns of them, to roles, and overrides those in `settings`. Other arguments are those of
    `StructureMonitor`, with which a saved monitor goes on.
    """

    def __init__(
        self,
        structure: str = "structure",
        settings: MonitorSettings | None = None,
        roles: Mapping[str, Role] | None = None,
        **stored: Any,
    ) -> None:
        settings = with_roles(settings or MonitorSettings(), roles or {})
        super().__init__(structure, settings, **stored)
        self._on_arrival = detectors.start("arrival", Context(structure, settings))
        self._silence = next(d for d in self._on_arrival if isinstance(d, SilenceDetector))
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
        if not self.freeze_all(math.inf):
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
            if len(rows) > max(rows.shape[1], _MOST_CHANNELS):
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
                    self._note_presence(name, at, reading[0])
                changes += self.readings(at, values)
        for change in changes:
            self._raised.pop(change.cause, None)
            if isinstance(change, Finding) and change.kind == "structure":
                self._raised[change.cause] = "changed"
        return changes

    @property
    def state(self) -> State:
        """The state of the whole structure, which is `changed` while a finding about it stands."""
        return worst([super().state, *self._raised.values()])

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

    def _note_presence(self, name: str, t: float, value: float) -> None:
        """Let the judgement of a row of an array expire, if that has long held only NaN."""
        if math.isfinite(value):
            self._silence.hear(name, t)
        elif (channel := self.memory.channels.get(name)) and channel.role in JUDGED_ROLES:
            lifetime_s = self._silence.lifetime_s(name, channel.role == "mode")
            if t - (channel.t or 0) > lifetime_s:
                channel.note_missed("no data", "its readings are missing")
