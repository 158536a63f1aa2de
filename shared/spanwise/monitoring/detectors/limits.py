"""The engineer's fixed limits. They need no baseline, and nothing overrides them.

Every sample is judged at its own time, so no result depends on how samples are cut into messages.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from spanwise.monitoring.channels import matches, names_channel
from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding
from spanwise.monitoring.settings import Limit
from spanwise.signals import display, units
from spanwise.signals.rest import Rest
from spanwise.signals.types import Measurement, Reading, Record

_BINS = 100
_BURST_S = 10.0
"""Vibration is reported by its peak over this long, and a longer gap starts it afresh."""
_RULES = ("above", "below", "peak", "change")


class Swing(BaseModel):
    """The lowest and highest value of a sliding span, in bins so that memory is bounded."""

    bins: list[tuple[float, float, float]] = []

    def change(self, t: float, value: float, span_s: float) -> float:
        """Return how far `value` is from the furthest value in the span before it."""
        first, low, high = t, value, value
        if self.bins and 0 <= t - self.bins[-1][0] < span_s / _BINS:
            first, low, high = self.bins.pop()
        self.bins = [*self.bins[-_BINS - 1 :], (first, min(low, value), max(high, value))]
        # The slack lets a limit "within an hour" see the last reading of an hourly gauge.
        near = [part for part in self.bins if 0 <= t - part[0] <= 1.02 * span_s]
        return max(max(value - low, high - value) for _, low, high in near)


class Bound(NamedTuple):
    """One rule of one limit. Its `height` rises with the value, so `below` is negated."""

    limit: Limit
    rule: str

    @property
    def value(self) -> float:
        return float(getattr(self.limit, self.rule))

    @property
    def sign(self) -> int:
        return -1 if self.rule == "below" else 1

    @property
    def height(self) -> float:
        """The bound in SI units."""
        return self.sign * (self.value * self._unit.scale + self._offset)

    def is_broken(self, heights: np.ndarray) -> np.ndarray:
        # A value on the limit survives its change of unit.
        return heights - self.height > 1e-9 * abs(self.height)

    def in_own_unit(self, height: float) -> float:
        return (self.sign * height - self._offset) / self._unit.scale

    @property
    def _unit(self) -> units.Unit:
        unit = units.find(self.limit.unit)
        assert unit is not None
        return unit

    @property
    def _offset(self) -> float:
        return self._unit.offset if self.rule in ("above", "below") else 0.0


class Ladder(NamedTuple):
    """A channel's bounds of one rule, the mildest first. They share a cause, which escalates."""

    cause: Cause
    bounds: list[Bound]


@dataclass
class Breach:
    """A raised cause: when its latest burst began, that burst's peak, and since when it is calm."""

    burst_t: float = -math.inf
    height: float = -math.inf
    within_since: float | None = None


class Limits(Detector):
    """The detector of broken limits. One value raises a cause, and `clear_s` within clears it.

    It reports every reading that breaks a limit, and each burst of vibration whenever the burst's
    peak grows, under the time at which the burst began.
    """

    stage = "arrival"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._structure = context.structure
        self._settings = context.settings
        self._ladders: dict[tuple[str, str], list[Ladder]] = {}
        self._swings = context.saved.part("swings", dict[str, Swing])
        self._runs: dict[tuple[str, str], tuple[Rest, float, float]] = {}
        """Each vibration channel's rest, its rate, and the time of its last sample."""
        self._breaches: dict[Cause, Breach] = {}
        self._removed: list[Cause] = []

    def resume(self, raised: Collection[Cause], now: float) -> None:
        own = [cause for cause in raised if cause.type == "limit"]
        self._breaches = {cause: Breach() for cause in own if self._is_set(cause)}
        self._removed = [cause for cause in own if cause not in self._breaches]

    def tick(self, now: float) -> list[Change]:
        removed, self._removed = self._removed, []
        return [Cleared(self._structure, cause, now) for cause in removed]

    def wants(self, channel: str, unit: str) -> bool:
        return bool(self._ladders_of(channel, unit))

    def arrive(self, item: Measurement) -> list[Change]:
        sensor, value = item.sensor, item.value
        if isinstance(value, Record):
            return self.record(value, f"{sensor}/" if any(value.channels) else sensor)
        return self.reading(sensor, value) if isinstance(value, Reading) else []

    def reading(self, sensor: str, reading: Reading) -> list[Change]:
        ladders = self._ladders_of(sensor, reading.unit)
        if not ladders or not math.isfinite(reading.value):
            return []
        t, value = np.array([reading.t]), units.to_si(np.array([reading.value]), reading.unit)[0]
        return self._check(sensor, ladders, t, value, np.abs(value), (t, value), burst_s=0)

    def record(self, record: Record, prefix: str = "") -> list[Change]:
        changes: list[Change] = []
        for name, unit, row in zip(record.channels, record.units, record.samples, strict=True):
            channel = prefix + name
            ladders = self._ladders_of(channel, unit)
            if ladders and (present := np.flatnonzero(np.isfinite(row))).size:
                t = record.start + present / record.rate_hz
                values = units.to_si(row[present].astype(float), unit)[0]
                runs = [(t, values)]
                if present.size < row.size:
                    gaps = np.flatnonzero(np.diff(t) > _longest_gap_s(record.rate_hz)) + 1
                    runs = list(zip(np.split(t, gaps), np.split(values, gaps), strict=True))
                for run in runs:
                    distances, means = run[1], run
                    if any(each.bounds[0].rule in ("peak", "change") for each in ladders):
                        distances, means = self._follow((channel, unit), record.rate_hz, *run)
                    changes += self._check(channel, ladders, *run, distances, means, _BURST_S)
        return changes

    def _follow(
        self, key: tuple[str, str], rate_hz: float, t: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Return the samples' distances from rest, and the time and mean of each second."""
        rest, last_rate_hz, last_t = self._runs.get(key) or (Rest(rate_hz), rate_hz, t[0])
        means = {}
        if abs(t[0] - last_t) > _longest_gap_s(rate_hz) or abs(rate_hz / last_rate_hz - 1) > 0.1:
            if (mean := rest.unfinished_mean()) is not None:
                means[last_t] = mean
            rest = Rest(rate_hz)
        self._runs[key] = rest, rate_hz, t[-1]
        distances, whole = rest.follow(values)
        means |= {t[index]: mean for index, mean in whole.items()}
        return distances, (np.array(list(means)), np.array(list(means.values())))

    def _check(
        self,
        channel: str,
        ladders: Sequence[Ladder],
        t: np.ndarray,
        values: np.ndarray,
        distances: np.ndarray,
        means: tuple[np.ndarray, np.ndarray],
        burst_s: float,
    ) -> list[Change]:
        changes: list[Change] = []
        for ladder in ladders:
            mildest = ladder.bounds[0]
            if mildest.rule == "change":
                times, heights = means[0], self._changes(channel, mildest, *means)
            else:
                times, heights = t, distances if mildest.rule == "peak" else mildest.sign * values
            changes += self._judge(channel, ladder, times, heights, burst_s)
        return changes

    def _changes(self, channel: str, bound: Bound, t: np.ndarray, si: np.ndarray) -> np.ndarray:
        unit, span_s = bound.limit.unit, bound.limit.within_s
        swing = self._swings.setdefault(f"{channel} {unit} {span_s:g}", Swing())
        # A saved swing is in the limit's unit, as its key says.
        own = (display.convert(value, units.si_unit(unit), unit)[0] for value in si.tolist())
        moved = [swing.change(at, value, span_s) for at, value in zip(t.tolist(), own, strict=True)]
        return np.array(moved) * (bound.height / bound.value)

    def _judge(
        self, channel: str, ladder: Ladder, t: np.ndarray, heights: np.ndarray, burst_s: float
    ) -> Iterator[Change]:
        cause, clear_s = ladder.cause, max(self._settings.clear_s, burst_s)
        broken = np.flatnonzero(ladder.bounds[0].is_broken(heights))
        at = 0
        while at < t.size:
            following = int(broken[0]) if broken.size else t.size
            if at < following and (breach := self._breaches.get(cause)):
                if breach.within_since is None or breach.within_since > t[at]:
                    breach.within_since = float(t[at])
                calm = t[at:following]
                if (calm := calm[calm >= breach.within_since + clear_s - 1e-4]).size:
                    del self._breaches[cause]
                    yield Cleared(self._structure, cause, float(calm[0]))
            if not broken.size:
                return
            breach = self._breaches.setdefault(cause, Breach())
            if not 0 <= t[following] - breach.burst_t < burst_s - 1e-4:
                breach.burst_t, breach.height = float(t[following]), -math.inf
            count = max(int(np.searchsorted(t[broken], breach.burst_t + burst_s - 1e-4)), 1)
            burst, broken = broken[:count], broken[count:]
            breach.within_since, at = None, int(burst[-1]) + 1
            if (height := float(heights[burst].max())) > breach.height:
                breach.height = height
                yield self._finding(channel, ladder, breach)

    def _finding(self, channel: str, ladder: Ladder, breach: Breach) -> Finding:
        grades, mildest = self._settings.grades, ladder.bounds[0]
        level, bound = max(
            (
                (each.limit.level or grades.level("limit"), each)
                for each in ladder.bounds
                if each.is_broken(np.array(breach.height))
            ),
            key=lambda pair: (grades.levels.index(pair[0]), pair[1].height),
        )
        unit, observed = bound.limit.unit, bound.in_own_unit(breach.height)
        span = f" in {display.duration(bound.limit.within_s)}" if bound.rule == "change" else ""
        text = f"{bound.rule} {bound.value:g} {unit}{span}"
        excess = abs(mildest.in_own_unit(breach.height) - mildest.value)
        return Finding(
            self._structure,
            ladder.cause,
            "structure",
            breach.burst_t,
            f"{channel} broke its limit ({text}): {display.number(observed)} {unit}",
            (Evidence(channel, bound.value, observed, unit, model="fixed limit"),),
            "limit",
            level,
            severity=1 + excess / (abs(mildest.value) or 1),
        )

    def _ladders_of(self, channel: str, unit: str) -> list[Ladder]:
        if (channel, unit) not in self._ladders:
            groups: dict[tuple[str, float], list[Bound]] = defaultdict(list)
            for limit in self._settings.limits:
                for rule in _RULES if applies(limit, self._structure, channel, unit) else ():
                    if getattr(limit, rule) is not None:
                        groups[rule, limit.within_s * (rule == "change")].append(Bound(limit, rule))
            rising = (sorted(each, key=lambda bound: bound.height) for each in groups.values())
            self._ladders[channel, unit] = [Ladder(_cause(channel, b[0]), b) for b in rising]
        return self._ladders[channel, unit]

    def _is_set(self, cause: Cause) -> bool:
        """Return whether today's limits could raise this cause."""
        channel = cause.subject.rpartition(":")[0]
        return any(
            ladder.cause == cause
            for limit in self._settings.limits
            for ladder in self._ladders_of(channel, limit.unit)
        )


def _longest_gap_s(rate_hz: float) -> float:
    return _BURST_S + 1.5 / rate_hz


def _cause(channel: str, bound: Bound) -> Cause:
    """Return the cause that is named after this bound. Stored incidents are found by its text."""
    span = f" in {bound.limit.within_s:g} s" if bound.rule == "change" else ""
    return Cause("limit", channel, f"{bound.rule} {bound.value:g} {bound.limit.unit}{span}")


def applies(limit: Limit, structure: str, channel: str, unit: str) -> bool:
    """Return whether a limit names a channel, and is in a unit of the same quantity."""
    return (
        units.si_unit(limit.unit) == (units.si_unit(unit) or "raw")
        and matches(structure, limit.structure)
        and names_channel(limit.channel, channel)
    )
