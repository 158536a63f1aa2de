"""The engineer's fixed limits. They need no baseline, and nothing overrides them."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

import numpy as np
from pydantic import BaseModel

from spanwise.monitoring.findings import Change, Cleared, Evidence, Finding
from spanwise.monitoring.settings import Limit, MonitorSettings
from spanwise.signals import units
from spanwise.signals.types import Reading, Record

_BINS = 100


class Swing(BaseModel):
    """The lowest and highest value of a sliding span, in bins so that memory is bounded."""

    bins: list[tuple[float, float, float]] = []

    def change(self, t: float, value: float, span_s: float) -> float:
        """How far `value` is from the furthest value in the span before it."""
        first, low, high = t, value, value
        if self.bins and 0 <= t - self.bins[-1][0] < span_s / _BINS:
            first, low, high = self.bins.pop()
        self.bins = [*self.bins[-_BINS - 1 :], (first, min(low, value), max(high, value))]
        # The slack lets a limit "within an hour" see the last reading of an hourly gauge.
        near = [part for part in self.bins if 0 <= t - part[0] <= 1.02 * span_s]
        return max(max(value - low, high - value) for _, low, high in near)


class Limits:
    """One structure's limits. After a restart, give the causes that are `broken`, and `swings`."""

    def __init__(
        self,
        structure: str,
        settings: MonitorSettings,
        broken: Iterable[str] = (),
        swings: dict[str, Swing] | None = None,
    ) -> None:
        self._structure = structure
        self._clear_s = settings.clear_s
        self._limits = settings.limits
        self._applying: dict[tuple[str, str], list[Limit]] = {}
        self._swings = {} if swings is None else swings
        self._within_since: dict[str, float | None] = dict.fromkeys(broken)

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
        cause = f"limit:{channel}:{rule} {bound:g} {limit.unit}{span}"
        over = bound - observed if rule == "below" else observed - bound
        if over > 1e-9 * abs(bound):  # a value on the limit survives its change of unit
            known = cause in self._within_since
            self._within_since[cause] = None
            if known:
                return None
            summary = f"{channel} broke its limit ({rule} {bound:g} {limit.unit}{span})"
            evidence = Evidence(channel, bound, observed, limit.unit, model="fixed limit")
            return Finding(
                self._structure,
                cause,
                "structure",
                t,
                f"{summary}: {observed:.4g} {limit.unit}",
                (evidence,),
                source="limit",
                level=limit.level,
            )
        if cause not in self._within_since:
            return None
        since = self._within_since[cause]
        if since is None:
            since = self._within_since[cause] = t
        if t - since < self._clear_s:
            return None
        del self._within_since[cause]
        return Cleared(self._structure, cause, t)


def applies(limit: Limit, structure: str, channel: str, unit: str) -> bool:
    return (
        units.si_unit(limit.unit) == (units.si_unit(unit) or "raw")
        and _matches(structure, limit.structure)
        and any(_matches(name, limit.channel) for name in (channel, channel.split("/")[0]))
    )


def _matches(name: str, pattern: str) -> bool:
    """Only * and ? are wildcards: loggers put brackets in channel names."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))
