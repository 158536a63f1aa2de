"""Finds faults in the channels of a record. The thresholds are engineering judgement."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from spanwise.monitoring.debounce import Debounce
from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding
from spanwise.signals import spectra
from spanwise.signals.types import Record

_BLOCKS = 20
FEWEST_SAMPLES = 4 * _BLOCKS
_AROUND = 12
_GAIN = math.log(4)
_FAINT = 1000
_WANDER = 10
_MODEL = "quality check"
_STRONG_MOTION = Cause("strong motion")
_DEBOUNCE = Debounce(to_raise=3, to_clear=10)
_SPIKES = _DEBOUNCE._replace(to_raise=5)  # a real knock on a sensor can pass for a spike


@dataclass(frozen=True)
class SensorFault:
    name: str
    expected: float | None = None
    observed: float | None = None
    unit: str | None = None
    """None for the channel's own."""


@dataclass(frozen=True)
class ChannelStats:
    """The statistics of one channel in one record. `level` is its sample-to-sample noise."""

    fault: SensorFault | None
    level: float = math.nan
    mean: float = math.nan
    spread: float = math.nan
    trend: float = math.nan
    log_floor: float = math.nan
    """Of the median of its spectrum, which a gain moves and a machine's tone does not."""


class ChannelBaseline(BaseModel):
    """A channel's statistics over the baseline. `log_mean`, `_low` and `_high` are of its level."""

    records: int = 0
    log_mean: float = 0
    log_low: float = 1e9
    log_high: float = -1e9
    log_floor: float = 0
    mean: float = 0
    variance: float = 0
    leeway: float = 0
    """The furthest that its level strayed from the other channels'."""

    def learn(self, stats: ChannelStats, residual: float) -> None:
        self.records += 1
        share, log_level = 1 / self.records, math.log(stats.level)
        self.log_mean += share * (log_level - self.log_mean)
        self.log_low, self.log_high = min(self.log_low, log_level), max(self.log_high, log_level)
        self.log_floor += share * (stats.log_floor - self.log_floor)
        step = stats.mean - self.mean
        self.mean += share * step
        self.variance += share * (stats.spread**2 + (1 - share) * step**2 - self.variance)
        self.leeway = max(self.leeway, abs(residual))


def examine(samples: np.ndarray) -> ChannelStats:
    """Return a channel's statistics, with any fault that shows without a baseline."""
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
    lines = np.abs(spectra.transform(blocks.ravel(), np.hanning))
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
    stats: dict[str, ChannelStats], learned: dict[str, ChannelBaseline]
) -> dict[str, float]:
    """Return the log of each channel's change in level that the loading does not explain.

    Wind and traffic move every channel together, or leave one on its noise floor: anything
    from no change to the other channels' change is explained.
    """
    names = [name for name in stats if name in learned]
    changes = np.array([math.log(stats[name].level) - learned[name].log_mean for name in names])
    result = {}
    for index, name in enumerate(names):
        if len(names) > 1:
            common = float(np.median(np.delete(changes, index)))
            low, high = min(0, common), max(0, common)
        else:
            low, high = (
                x - learned[name].log_mean for x in (learned[name].log_low, learned[name].log_high)
            )
        result[name] = float(changes[index] - min(max(changes[index], low), high))
    return result


def faint(stats: ChannelStats, typical_level: float) -> SensorFault | None:
    """Return a fault if the channel is far quieter than its peers, as an unplugged input is."""
    if stats.level * _FAINT < typical_level:
        return SensorFault("too small", typical_level, stats.level)
    return None


def gain(
    stats: ChannelStats, learned: ChannelBaseline, residual: float, learning: bool = False
) -> SensorFault | None:
    """Return a fault if the level has moved too far. The margin is wider while learning."""
    leeway = min(max(1.2 * learned.leeway, 1.3 * _GAIN * learning, _GAIN), 1.5 * _GAIN)
    if abs(residual) <= leeway:
        return None
    name = "too small" if residual < -math.log(30) else "gain change"
    if name == "gain change" and abs(stats.log_floor - learned.log_floor) < _GAIN / 2:
        return None
    return SensorFault(name, stats.level / math.exp(residual), stats.level)


def offset(stats: ChannelStats, learned: ChannelBaseline) -> SensorFault | None:
    wander = _WANDER * math.sqrt(learned.variance)
    if abs(stats.trend) > max(wander, 2 * stats.spread):
        return SensorFault("trend", 0, stats.trend)
    if abs(stats.mean - learned.mean) > max(wander, stats.spread):
        return SensorFault("drift", learned.mean, stats.mean)
    return None


class Faults(BaseModel):
    """The saved state of the sensor fault detector."""

    counts: dict[str, int] = {}
    """Each channel's faulty records less its sound ones, or once raised, the sound ones needed."""
    raised: dict[str, str] = {}
    shaken: bool = False


class SensorFaults(Detector):
    """The detector of lasting faults. The monitor tells it what each check of a channel found."""

    causes = ("sensor",)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.saved = context.saved.part("faults", Faults)

    def resume(self, raised: Collection[Cause], now: float) -> None:
        saved = self.saved
        saved.raised = {n: each for n, each in saved.raised.items() if Cause("sensor", n) in raised}
        saved.counts = {n: count for n, count in saved.counts.items() if n in saved.raised}

    def note(self, channel: str, unit: str, t: float, fault: SensorFault | None) -> list[Change]:
        """Count one check of a channel, and return what that raises or clears."""
        saved, structure, cause = self.saved, self.context.structure, Cause("sensor", channel)
        count = saved.counts.get(channel, 0) + (1 if fault else -1)
        debounce = _SPIKES if fault and fault.name == "spikes" else _DEBOUNCE
        present, absent = (count, 0) if fault else (0, debounce.to_clear - count)
        outcome = debounce.step(channel in saved.raised, present, absent)
        if fault and (outcome or channel in saved.raised):
            count = int(debounce.to_clear)
        saved.counts[channel] = count
        if count <= 0:
            del saved.counts[channel]
        if outcome == "cleared":
            del saved.raised[channel]
            return [Cleared(structure, cause, t)]
        if fault is None or outcome != "raised":
            return []
        saved.raised[channel] = fault.name
        evidence = Evidence(
            channel, fault.expected, fault.observed, fault.unit or unit, None, _MODEL
        )
        return [Finding(structure, cause, "sensor", t, f"{channel}: {fault.name}", (evidence,))]

    def strong_motion(self, record: Record, faults: dict[str, SensorFault]) -> list[Change]:
        """Report many channels that begin to clip together as shaking, and not as faults."""
        saved, structure = self.saved, self.context.structure
        clipped = tuple(
            Evidence(name, None, faults[name].observed, unit, model=_MODEL)
            for name, unit in zip(record.channels, record.units, strict=True)
            if name in faults and faults[name].name == "clipping" and name not in saved.raised
        )
        shaken = len(clipped) >= max(2, min(len(record.channels) / 2, 6))
        outcome, saved.shaken = Debounce().step(saved.shaken, shaken, not shaken), shaken
        if outcome != "raised":
            return [Cleared(structure, _STRONG_MOTION, record.end)] if outcome == "cleared" else []
        summary = f"{len(clipped)} channels clipped together: an earthquake or an impact?"
        finding = Finding(structure, _STRONG_MOTION, "structure", record.end, summary, clipped)
        return [replace(finding, source="limit", since=record.start)]
