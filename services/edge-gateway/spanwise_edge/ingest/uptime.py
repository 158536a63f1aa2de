"""Finds real time for a device that counts from its boot, on a clock that may run fast or slow.

A message can arrive late but never early, so the true relation is the line under all the
(uptime, arrival − uptime) pairs: the edge of their lower convex hull at the middle of their span.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from spanwise_edge.ingest.message import Repeated

_WINDOW_S = 3600
_SKEW_AFTER_S = 10
_MAX_SKEW = 0.03
_SKEW_DRIFT = 2e-4
"""How far a known skew may move, with temperature."""
_LATE_S = 1.0
_SETTLED_AFTER_S = 30
_MAX_REORDER_S = 60
_REMEMBERED = 64


@dataclass
class UptimeClock:
    """The map from one device's uptime to Unix time. Its fields are stored as JSON."""

    offset_s: float | None = None
    skew: float | None = None
    hull: list[list[float]] = field(default_factory=list)
    newest: list[float] | None = None
    """The uptime and arrival of the message with the highest uptime."""
    late_since: list[float] | None = None
    recent: list[int] = field(default_factory=list)
    """Checksums of the latest payloads."""

    @property
    def stretch(self) -> float:
        """The real seconds in one of the device's seconds."""
        return 1 + (self.skew or 0)

    def unix(self, uptime_s: float) -> float:
        return (self.offset_s or 0) + uptime_s * self.stretch

    def observe(self, uptime_s: float, arrival: float, checksum: int) -> None:
        """Update the map with one message, whose last sample was taken at `uptime_s`."""
        if checksum in self.recent:
            raise Repeated
        self.recent = [*self.recent[1 - _REMEMBERED :], checksum]
        if self.newest is None:
            self._anchor(uptime_s, arrival)
        elif uptime_s > self.newest[0]:
            self._follow(uptime_s, arrival)
        elif self.newest[0] - uptime_s > _MAX_REORDER_S or uptime_s <= arrival - self.newest[1]:
            # A reboot. In a backlog arrival says nothing, so assume that it took no time.
            earliest = self.unix(self.newest[0]) + uptime_s * self.stretch
            self._anchor(uptime_s, min(earliest, arrival) if self.late_since else arrival)
        else:
            return
        self.newest = [uptime_s, arrival]

    def _anchor(self, uptime_s: float, t: float) -> None:
        self.hull, self.late_since = [[uptime_s, t - uptime_s]], None
        self.offset_s = t - uptime_s * self.stretch

    def _follow(self, uptime_s: float, arrival: float) -> None:
        late_s = arrival - self.unix(uptime_s)
        skew_uncertainty = _MAX_SKEW if self.skew is None else _SKEW_DRIFT
        allowed_s = _LATE_S + skew_uncertainty * (uptime_s - self.hull[-1][0])
        since_s, then_s = self.late_since or (uptime_s, late_s)
        if late_s < -allowed_s:
            self._anchor(uptime_s, arrival)
        elif then_s - late_s > (uptime_s - since_s) / 2:  # a backlog is draining
            self.late_since = [uptime_s, late_s]
        elif late_s <= allowed_s:
            self.late_since = None
            self._fit(uptime_s, arrival - uptime_s)
        elif self.late_since is None or abs(late_s - then_s) > _LATE_S:
            self.late_since = [uptime_s, late_s]
        elif uptime_s - since_s > _SETTLED_AFTER_S:  # always equally late: the line is wrong
            self._anchor(uptime_s, arrival)

    def _fit(self, x: float, y: float) -> None:
        hull = self.hull
        while len(hull) > 1 and _slope(hull[-2], hull[-1]) >= _slope(hull[-1], [x, y]):
            hull.pop()
        hull.append([x, y])
        while hull[1][0] < x - _WINDOW_S:
            hull.pop(0)
        if x - hull[0][0] >= _SKEW_AFTER_S:
            middle = (max(hull[0][0], x - _WINDOW_S) + x) / 2
            skew = next(_slope(a, b) for a, b in pairwise(hull) if b[0] >= middle)
            if abs(skew) <= _MAX_SKEW:
                self.skew = skew
        self.offset_s = min(y - (self.skew or 0) * x for x, y in hull)


def _slope(a: list[float], b: list[float]) -> float:
    return (b[1] - a[1]) / (b[0] - a[0])
