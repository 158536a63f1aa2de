"""The sentences that say how a gauge, or the modes together, have moved."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from spanwise.durations import DAY_S
from spanwise.monitoring.channels import is_modal
from spanwise.monitoring.shifts import Speed
from spanwise.signals import display


class Wording(NamedTuple):
    """The wording for one group, whose values are in `unit` and are shown in `sent`."""

    name: str
    unit: str
    sent: str | None

    def size(self, size: float, sign: bool = True) -> str:
        """Return a change of value, which for modes is a share."""
        if is_modal(self.name):
            return f"{math.expm1(size):{'+' * sign}.2%}"
        text = display.difference(float(f"{size:.3g}"), self.unit, self.sent)
        return "+" + text if sign and size > 0 else text

    def moved(self, verb: str, size: float, since: float, threshold: float, scatter: float) -> str:
        subject = "the modes have" if is_modal(self.name) else f"{self.name} has"
        return (
            f"{subject} {verb} by {self.size(size)} since {date(since)}, against a threshold of "
            f"{self.size(threshold, sign=False)} and a scatter of {self.size(scatter, sign=False)}"
        )

    def sped_up(self, rate: float, usual: float, since: float) -> str:
        now, before = self.size(rate * DAY_S), self.size(usual * DAY_S)
        return f"{self.name} has sped up to {now} a day since {date(since)}, from {before} a day"

    def forecast(self, speed: Speed, value: float, bounds: Iterable[float]) -> str:
        """Return when it would reach the nearest bound ahead of it, or "" if there is none."""
        ahead = [bound for bound in bounds if (bound - value) * speed.rate > 0]
        if not ahead:
            return ""
        bound = min(ahead, key=lambda each: abs(each - value))
        rates = [rate for rate in (speed.low, speed.high) if rate * speed.rate > 0]
        spans = [*map(display.duration, sorted((bound - value) / rate for rate in rates)), "never"]
        return (
            f"At this rate it reaches {display.amount(bound, self.unit, self.sent)} in "
            f"{display.duration((bound - value) / speed.rate)} ({spans[0]} to {spans[1]})"
        )


def ruled_out(causes: Sequence[str]) -> str:
    if not causes:
        return "No temperature or load could be taken out"
    return f"The effect of {' and '.join(causes)} is taken out"


def date(t: float) -> str:
    return f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M} UTC"
