"""Whether each channel of a record can be believed. The thresholds are engineering judgement."""

import math
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from spanwise.monitoring.findings import Change, Cleared, Evidence, Finding
from spanwise.signals.types import Record

_BLOCKS = 20
FEWEST_SAMPLES = 4 * _BLOCKS
_AROUND = 12
_GAIN = math.log(4)
_FAINT = 1000
_WANDER = 10


@dataclass(frozen=True)
class SensorFault:
    name: str
    expected: float | None = None
    observed: float | None = None
    unit: str | None = None
    """None for the channel's own."""


@dataclass(frozen=True)
class ChannelStats:
    """One channel in one record. `level` is its sample-to-sample noise, which ignores drift."""

    fault: SensorFault | None
    level: float = math.nan
    mean: float = math.nan
    spread: float = math.nan
    trend: float = math.nan
    log_floor: float = math.nan
    """Of the median of its spectrum, which a gain moves and a machine's tone does not."""


class ChannelBaseline(BaseModel):
    """A channel during the baseline. `log_mean`, `log_low` and `log_high` are of its level."""

    records: int = 0
    log_mean: float = 0
    log_low: float = 1e9
    log_high: float = -1e9
    log_floor: float = 0
    mean: float = 0
    variance: float = 0
    leeway: float = 0
    """The furthest that its level strayed from the other channels'."""

    def learn(self, vitals: ChannelStats, strayed: float) -> None:
        self.records += 1
        share, log_level = 1 / self.records, math.log(vitals.level)
        self.log_mean += share * (log_level - self.log_mean)
        self.log_low, self.log_high = min(self.log_low, log_level), max(self.log_high, log_level)
        self.log_floor += share * (vitals.log_floor - self.log_floor)
        step = vitals.mean - self.mean
        self.mean += share * step
        self.variance += share * (vitals.spread**2 + (1 - share) * step**2 - self.variance)
        self.leeway = max(self.leeway, abs(strayed))


def examine(samples: np.ndarray) -> ChannelStats:
    """The faults that show without a baseline."""
    present = np.isfinite(samples)
    if present.mean() < 0.5 or present.sum() < FEWEST_SAMPLES:
        return ChannelStats(SensorFault("missing", 0, float(1 - present.mean()), "of samples"))
    x = samples[present].astype(float)
    steps = np.diff(x)
    blocks = steps[: steps.size // _BLOCKS * _BLOCKS].reshape(_BLOCKS, -1)
    levels = np.sort(np.sqrt(np.einsum("ij,ij->i", blocks, blocks) / blocks.shape[1]))
    level = float(levels[_BLOCKS // 4])  # the quiet part, so a passing lorry does not count
    if level == 0:
        return ChannelStats(SensorFault("stuck", observed=float(np.median(x))))
    half = x.size // 2
    trend = 2 * float(x[half:].mean() - x[:half].mean())
    fault = _clipping(x, steps) or _spikes(steps, level)
    return ChannelStats(
        fault, level, float(x.mean()), float(x.std()), trend, _log_floor(blocks, level)
    )


def _log_floor(blocks: np.ndarray, level: float) -> float:
    lines = np.abs(np.fft.rfft(blocks.ravel() * np.hanning(blocks.size)))
    return math.log(max(float(np.median(lines)) / math.sqrt(blocks.size), 1e-9 * level))


def _clipping(x: np.ndarray, steps: np.ndarray) -> SensorFault | None:
    """Flat tops at the extremes, on a channel fine enough that they are not just rounding."""
    low, high = x.min(), x.max()
    extreme = (x == low) | (x == high)
    if np.count_nonzero(extreme) < max(8, x.size // 1000):
        return None
    flat = np.count_nonzero(extreme[1:] & (steps == 0))
    values = np.unique(x)
    # A rounded sine rests at its crest too, but as often one step below it.
    beside = np.count_nonzero(np.isin(x, values[[1, -2]]))
    if flat < 2 or values.size < 32 or np.count_nonzero(extreme) < 3 * beside:
        return None
    return SensorFault("clipping", observed=float(max(low, high, key=abs)))


def _spikes(steps: np.ndarray, level: float) -> SensorFault | None:
    """Single samples far from both neighbours. A real knock rings on, so it is not one."""
    at = np.flatnonzero(np.abs(steps[_AROUND:-_AROUND]) > 8 * level) + _AROUND
    at = at[np.abs(steps[at] + steps[at + 1]) < 0.3 * np.abs(steps[at])]
    size = np.abs(steps[at])
    around = np.abs(steps[at[:, None] + np.r_[-_AROUND:0, 2 : _AROUND + 1]])
    size = size[size > 6 * np.sort(around)[:, -5]]  # the fifth largest: other spikes may be near
    if size.size < 3 and size.max(initial=0) < 40 * level:
        return None
    return SensorFault("spikes", level, float(size.max()))


def residuals(
    vitals: dict[str, ChannelStats], usual: dict[str, ChannelBaseline]
) -> dict[str, float]:
    """The log of each channel's change in level that the loading does not explain.

    Wind and traffic move every channel together, or leave one on its noise floor: anything
    from no change to the other channels' change is explained.
    """
    names = [name for name in vitals if name in usual]
    changes = np.array([math.log(vitals[name].level) - usual[name].log_mean for name in names])
    result = {}
    for index, name in enumerate(names):
        if len(names) > 1:
            common = float(np.median(np.delete(changes, index)))
            low, high = min(0, common), max(0, common)
        else:
            low, high = (
                x - usual[name].log_mean for x in (usual[name].log_low, usual[name].log_high)
            )
        result[name] = float(changes[index] - min(max(changes[index], low), high))
    return result


def faint(vitals: ChannelStats, typical_level: float) -> SensorFault | None:
    """Far quieter than its peers, as an unplugged input is."""
    if vitals.level * _FAINT < typical_level:
        return SensorFault("too small", typical_level, vitals.level)
    return None


def gain(
    vitals: ChannelStats, usual: ChannelBaseline, strayed: float, learning: bool = False
) -> SensorFault | None:
    """While learning it takes more, since the channel's usual leeway is not known yet."""
    leeway = min(max(1.2 * usual.leeway, 1.3 * _GAIN * learning, _GAIN), 1.5 * _GAIN)
    if abs(strayed) <= leeway:
        return None
    name = "too small" if strayed < -math.log(30) else "gain change"
    if name == "gain change" and abs(vitals.log_floor - usual.log_floor) < _GAIN / 2:
        return None
    return SensorFault(name, vitals.level / math.exp(strayed), vitals.level)


def offset(vitals: ChannelStats, usual: ChannelBaseline) -> SensorFault | None:
    wander = _WANDER * math.sqrt(usual.variance)
    if abs(vitals.trend) > max(wander, 2 * vitals.spread):
        return SensorFault("trend", 0, vitals.trend)
    if abs(vitals.mean - usual.mean) > max(wander, vitals.spread):
        return SensorFault("drift", usual.mean, vitals.mean)
    return None


_MODEL = "quality check"
_STRONG_MOTION = "strong motion"
_TO_RAISE = 3
_TO_CLEAR = 10


class Faults(BaseModel):
    counts: dict[str, int] = {}
    raised: dict[str, str] = {}
    shaken: bool = False

    def note(
        self, structure: str, channel: str, unit: str, t: float, fault: SensorFault | None
    ) -> list[Change]:
        cause = f"sensor:{channel}"
        if fault is None:
            if channel in self.counts:
                self.counts[channel] -= 1
            if self.counts.get(channel) == 0:
                del self.counts[channel]
                if self.raised.pop(channel, None):
                    return [Cleared(structure, cause, t)]
            return []
        self.counts[channel] = self.counts.get(channel, 0) + 1
        # A real knock on a sensor can pass for a spike, so spikes must last longer.
        needed = _TO_RAISE + 2 * (fault.name == "spikes")
        if channel not in self.raised and self.counts[channel] < needed:
            return []
        self.counts[channel] = _TO_CLEAR
        if channel in self.raised:
            return []
        self.raised[channel] = fault.name
        evidence = Evidence(
            channel, fault.expected, fault.observed, fault.unit or unit, None, _MODEL
        )
        return [Finding(structure, cause, "sensor", t, f"{channel}: {fault.name}", (evidence,))]

    def strong_motion(
        self, structure: str, record: Record, faults: dict[str, SensorFault]
    ) -> list[Change]:
        """Many channels that begin to clip together are being shaken, not failing."""
        clipped = tuple(
            Evidence(name, None, faults[name].observed, unit, model=_MODEL)
            for name, unit in zip(record.channels, record.units, strict=True)
            if name in faults and faults[name].name == "clipping" and name not in self.raised
        )
        was_shaken = self.shaken
        self.shaken = len(clipped) >= max(2, min(len(record.channels) / 2, 6))
        if self.shaken == was_shaken:
            return []
        if was_shaken:
            return [Cleared(structure, _STRONG_MOTION, record.end)]
        summary = f"{len(clipped)} channels clipped together: an earthquake or an impact?"
        finding = Finding(structure, _STRONG_MOTION, "structure", record.end, summary, clipped)
        return [replace(finding, source="limit", since=record.start)]
