"""The engineer's fixed limits. They need no baseline, and nothing overrides them."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

import numpy as np
from pydantic import BaseModel

from spanwise.monitoring.debounce import Debounce
from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding
from spanwise.monitoring.settings import Limit
from spanwise.signals import units
from spanwise.signals.types import Measurement, Reading, Record

_BINS = 100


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


class Limits(Detector):
    """The detector of broken limits. One value raises a cause, and `clear_s` within clears it."""

    stage = "arrival"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._structure = context.structure
        self._limits = context.settings.limits
        self._debounce = Debounce(to_clear=context.settings.clear_s)
        self._applying: dict[tuple[str, str], list[Limit]] = {}
        self._swings = context.saved.part("swings", dict[str, Swing])
        self._within_since: dict[Cause, float | None] = {}

    def resume(self, raised: Collection[Cause], now: float) -> None:
        self._within_since = dict.fromkeys(raised)

    def wants(self, channel: str, unit: str) -> bool:
        return bool(self.applying(channel, unit))

    def arrive(self, item: Measurement) -> list[Change]:
        sensor, value = item.sensor, item.value
        if isinstance(value, Record):
            return self.record(value, f"{sensor}/" if any(value.channels) else sensor)
        return self.reading(sensor, value) if isinstance(value, Reading) else []

    def reading(self, sensor: str, reading: Reading) -> list[Change]:
        return self._check(sensor, reading.unit, reading.t, np.array([reading.value]))

    def record(self, record: Record, prefix: str = "") -> list[Change]:
        return [
            change
            for name, unit, row in zip(record.channels, record.units, record.samples, strict=True)
            for change in self._check(prefix + name, unit, record.end, row)
        ]

    def applying(self, channel: str, unit: str) -> Sequence[Limit]:
        if (channel, unit) not in self._applying:
            self._applying[channel, unit] = [
                limit for limit in self._limits if applies(limit, self._structure, channel, unit)
            ]
        return self._applying[channel, unit]

    def _check(self, channel: str, unit: str, t: float, values: np.ndarray) -> list[Change]:
        limits = self.applying(channel, unit)
        if not limits or not (values := values[np.isfinite(values)]).size:
            return []
        values = units.to_si(values.astype(float), unit)[0]
        return [
            change
            for limit in limits
            for rule, bound, observed in self._measure(channel, limit, t, values)
            if (change := self._judge(channel, limit, t, rule, bound, observed))
        ]

    def _measure(
        self, channel: str, limit: Limit, t: float, si: np.ndarray
    ) -> Iterator[tuple[str, float, float]]:
        unit = units.find(limit.unit)
        assert unit is not None
        values = (si - unit.offset) / unit.scale
        if limit.above is not None:
            yield "above", limit.above, float(values.max())
        if limit.below is not None:
            yield "below", limit.below, float(values.min())
        if limit.peak is not None:
            rest = np.median(values) if values.size > 1 else 0
            yield "peak", limit.peak, float(np.abs(values - rest).max())
        if limit.change is not None:
            swing = self._swings.setdefault(f"{channel} {limit.unit} {limit.within_s:g}", Swing())
            yield "change", limit.change, swing.change(t, float(values.mean()), limit.within_s)

    def _judge(
        self, channel: str, limit: Limit, t: float, rule: str, bound: float, observed: float
    ) -> Change | None:
        span = f" in {limit.within_s:g} s" if rule == "change" else ""
        text = f"{rule} {bound:g} {limit.unit}{span}"
        cause = Cause("limit", channel, text)
        over = bound - observed if rule == "below" else observed - bound
        broken = over > 1e-9 * abs(bound)  # a value on the limit survives its change of unit
        raised, since = cause in self._within_since, self._within_since.get(cause)
        since = t if since is None else since
        if broken or raised:
            self._within_since[cause] = None if broken else since
        outcome = self._debounce.step(raised, broken, t - since)
        if outcome == "cleared":
            del self._within_since[cause]
            return Cleared(self._structure, cause, t)
        if outcome != "raised":
            return None
        summary = f"{channel} broke its limit ({text}): {observed:.4g} {limit.unit}"
        evidence = (Evidence(channel, bound, observed, limit.unit, model="fixed limit"),)
        return Finding(
            self._structure, cause, "structure", t, summary, evidence, "limit", limit.level
        )


def applies(limit: Limit, structure: str, channel: str, unit: str) -> bool:
    return (
        units.si_unit(limit.unit) == (units.si_unit(unit) or "raw")
        and _matches(structure, limit.structure)
        and any(_matches(name, limit.channel) for name in (channel, channel.split("/")[0]))
    )


def _matches(name: str, pattern: str) -> bool:
    """Match with only * and ? as wildcards, since loggers put brackets in channel names."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))
