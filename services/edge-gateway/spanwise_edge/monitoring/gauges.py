"""Whether the readings of a slow channel can be believed."""

from pydantic import BaseModel

from spanwise.signals import units
from spanwise_edge.monitoring.quality import Fault
from spanwise_edge.monitoring.settings import HOUR_S
from spanwise_edge.monitoring.weather import COLDEST_C, HOTTEST_C

ABSURD = 1e15


def out_of_range(value: float, unit: str) -> Fault | None:
    si, si_unit = units.to_si(value, unit)
    if abs(value) > ABSURD or (si_unit == "degC" and not COLDEST_C <= si <= HOTTEST_C):
        return Fault("out of range", observed=value)
    return None


class Gauge(BaseModel):
    """It is stuck when it repeats one value for far longer than it ever did."""

    t: float
    value: float
    same_since: float
    repeats: int = 0
    longest_s: float = 0
    changes: int = 0

    def check(self, t: float, value: float, unit: str) -> Fault | None:
        if value != self.value:
            if not self._is_stuck():
                self.longest_s = max(self.longest_s, t - self.same_since)
            self.same_since, self.repeats, self.changes = t, 0, self.changes + 1
        self.t, self.value, self.repeats = t, value, self.repeats + 1
        stuck = Fault("stuck", observed=value) if self._is_stuck() else None
        return out_of_range(value, unit) or stuck

    def may_be_stuck(self) -> bool:
        return self._has_repeated(2, 1.5 * self.longest_s)

    def _is_stuck(self) -> bool:
        return self._has_repeated(12, max(6 * HOUR_S, 5 * self.longest_s))

    def _has_repeated(self, times: int, for_s: float) -> bool:
        lively = self.changes >= 20  # a dry drain reads zero for months, and is not stuck
        return lively and self.repeats >= times and self.t - self.same_since > for_s
