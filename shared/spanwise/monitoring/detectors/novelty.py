"""Finds modes that have left the envelope of their baseline, and stayed away."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from pydantic import BaseModel

from spanwise.durations import DAY_S
from spanwise.monitoring.baseline import QUICK, Baseline, Observation
from spanwise.monitoring.channels import MODES, is_modal
from spanwise.monitoring.debounce import Debounce
from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding, State
from spanwise.monitoring.settings import MonitorSettings
from spanwise.monitoring.temperature import COLDEST_C, FROST_C, GRID_C, STEP_C, Prior, Weather


class ScoredPoint(NamedTuple):
    t: float
    excess: float
    """How far outside the envelope; zero within it."""
    observed: float
    expected: float
    celsius: float | None
    known: bool


class GroupState(BaseModel):
    """The saved state of one group: its latest values, and its sliding windows."""

    start: float
    latest: float
    covered_s: float = 0
    """The time since `start` for which there was data."""
    values: dict[str, float] = {}
    """The latest of each series."""
    kept: dict[str, float] = {}
    windows: dict[str, tuple[list[ScoredPoint], list[ScoredPoint]]] = {}
    raised: float = 0
    """The size of the change, in thresholds, when it was last raised."""
    raised_t: float = 0
    calm: int = 0
    state: State = "learning"
    reason: str = ""
    """Why it is not judged, where the state does not say."""

    def from_start(self, start: float) -> "GroupState":
        """Return the state of a group that has been learning since `start`."""
        covered_s = min(self.covered_s, max(self.latest - start, 0))
        return GroupState(start=start, latest=self.latest, covered_s=covered_s)


_WORSE = 2.5
_ALONE = 1.2, 1.6
"""One mode among several must fall this much further than all: as a share, and in scatters."""
_MOST_FALL = 0.08
"""However unsure the temperature, no weather lowers an unfrozen frequency by this share."""
_SHOWS = 0.3
"""A mode is named in the evidence from this share of the largest change."""
_ARRIVED = 0.7
"""A change began with the first reading that shows this share of it."""
_SEASON, _SEASON_S = 0.01, 30 * DAY_S
"""With no thermometer, seasons may move the modes by this share, once this time has passed."""
_CLEAR = 0.4
"""A change has gone once it is under this share of what raises one."""


def _place(celsius: float) -> int:
    return round((celsius - COLDEST_C) / STEP_C)


_ANY_WEATHER = slice(_place(-10), _place(45))


class Novelty:
    """The scores of one group's observations against its frozen baseline."""

    def __init__(
        self, group: str, baseline: Baseline, settings: MonitorSettings, fleet: Prior
    ) -> None:
        self._baseline = baseline
        self._group = group
        fleet = fleet if group == MODES else {}
        self._uses_fleet = bool(fleet)
        self._envelopes = {
            name: [row.tolist() for row in series.thermal.envelope(fleet)]
            for name, series in baseline.series.items()
        }
        self._weights = [
            dict(zip(baseline.series, baseline.weights(window), strict=True)) for window in (0, 1)
        ]
        self._sizes = (QUICK, baseline.steady)

        def thresholds(least: float, sigmas: float, scatter: Sequence[float]) -> list[float]:
            steady = max(least, sigmas * scatter[1])
            return [max(baseline.haste * steady, sigmas * scatter[0]), steady]

        least, sigmas = settings.least_change, settings.sigmas
        self._joint = thresholds(least, sigmas, baseline.joint_scatter)
        if len(baseline.series) > 1:  # wind or rain can move one mode alone, and each is a chance
            least, sigmas = _ALONE[0] * least, _ALONE[1] * sigmas
        self._thresholds = {
            name: thresholds(least, sigmas, series.scatter)
            for name, series in baseline.series.items()
        }

    def score(self, recent: GroupState, seen: Observation, may_be_frozen: bool) -> float | None:
        """Return the size of the change in thresholds, or None if nothing can be judged."""
        known = []
        for name, value in seen.values.items():
            if name in self._envelopes:
                point = self._point(name, value, seen, may_be_frozen)
                self._remember(recent.windows.setdefault(name, ([], [])), point)
                known.append(point.known)
        if not known:
            return None
        recent.state = "normal" if 2 * sum(known) >= len(known) else "outside learned conditions"
        return max(self._size(self._shifts(recent, w, seen.t), w) for w in (0, 1))

    def changes(
        self,
        structure: str,
        model: str,
        recent: GroupState,
        t: float,
        size: float,
        may_be_frozen: bool,
    ) -> list[Change]:
        """Return what a score of `size` raises or clears. `model` names the baseline."""
        cause = Cause("change", self._group)
        news = self._is_news(recent, t, size)
        if recent.raised and not news:
            # Only a full window of conditions that are well known can show that a change has gone.
            clear_sight = recent.state == "normal" and not may_be_frozen
            recent.calm = recent.calm + 1 if size < _CLEAR and clear_sight else 0
        debounce = Debounce(to_clear=2 * self._baseline.steady)
        outcome = debounce.step(bool(recent.raised), news, recent.calm)
        if outcome in ("raised", "held"):
            model += " with the fleet's temperature behaviour" if self._uses_fleet else ""
            since, evidence = self._explain(recent, t, model)
            worse, recent.raised, recent.raised_t, recent.calm = bool(recent.raised), size, t, 0
            finding = Finding(structure, cause, "structure", t, _describe(evidence), evidence)
            return [replace(finding, source="vibration", since=since, worse=worse, severity=size)]
        if outcome == "cleared":
            recent.raised = 0
            return [Cleared(structure, cause, t)]
        return []

    def curve(self, name: str) -> dict[str, list[float]]:
        """Return the envelope of one series for each whole degree, for a plot."""
        each = slice(_ANY_WEATHER.start, _ANY_WEATHER.stop, round(1 / STEP_C))
        rows = zip(("expected", "low", "high"), self._envelopes[name], strict=True)
        return {"temperature_c": GRID_C[each].tolist()} | {
            key: [math.exp(value) for value in row[each]] for key, row in rows
        }

    def _is_news(self, recent: GroupState, t: float, size: float) -> bool:
        """A change is told once, and again if it grows much after the windows have filled."""
        if recent.raised and any(
            steady[0].t <= recent.raised_t and t - steady[-1].t <= DAY_S
            for _, steady in recent.windows.values()
        ):
            recent.raised = max(recent.raised, size)
        return size > max(1, _WORSE * recent.raised)

    def _explain(
        self, recent: GroupState, t: float, model: str
    ) -> tuple[float, tuple[Evidence, ...]]:
        """When the change began, and the series that show it."""
        sizes = [self._size(self._shifts(recent, window, t), window) for window in (0, 1)]
        window = int(sizes[1] > sizes[0])
        shifts = self._shifts(recent, window, t)
        shares = {name: shift / self._thresholds[name][window] for name, shift in shifts.items()}
        if -min(shares.values()) >= min(1, max(shares.values())) or sum(shares.values()) < 0:
            shares = {name: -share for name, share in shares.items()}
        evidence, onsets = [], []
        for name in (name for name in shares if shares[name] >= _SHOWS * max(shares.values())):
            points = [
                p for p in recent.windows[name][window] if p.excess / shifts[name] >= _ARRIVED
            ]
            typical = sorted(points, key=lambda point: point.excess)[len(points) // 2]
            onsets.append(points[0].t)
            expected, observed = math.exp(typical.expected), math.exp(typical.observed)
            unit = self._baseline.unit
            evidence.append(Evidence(name, expected, observed, unit, typical.celsius, model))
        return median(onsets), tuple(evidence)

    def _point(
        self, name: str, value: float, seen: Observation, may_be_frozen: bool
    ) -> ScoredPoint:
        y = math.log(value)
        lag = self._baseline.series[name].lag
        expected, lows, highs = self._envelopes[name]
        celsius = None if lag is None or seen.lagged_c is None else seen.lagged_c[lag]
        at = _place(15 if celsius is None else celsius)
        low, high = lows[at], highs[at]
        if lag is not None and celsius is None:  # the thermometer has failed
            low, high = min(lows[_ANY_WEATHER]), max(highs[_ANY_WEATHER])
        threshold = self._thresholds[name][1]
        known = high - low < 2 * threshold and (lag is None or celsius is not None)
        if (thermal := self._baseline.series[name].thermal).seen_c[1] > FROST_C:
            warmest = expected[_place(thermal.seen_c[1])]
            low = max(low, min(expected[at], warmest) - _MOST_FALL)
        if lag is None:
            season = _SEASON * min(abs(seen.t - self._baseline.end) / _SEASON_S, 1)
            low, high = low - season, high + season
        if may_be_frozen and y > high:
            known, high = known and y < high + threshold, y
        return ScoredPoint(seen.t, y - min(max(y, low), high), y, expected[at], celsius, known)

    def _remember(
        self, windows: tuple[list[ScoredPoint], list[ScoredPoint]], point: ScoredPoint
    ) -> None:
        quick, steady = windows
        quick.append(point)
        if not steady or abs(point.t - steady[-1].t) >= self._baseline.spacing_s:
            steady.append(point)
        del quick[:-QUICK], steady[: -self._baseline.steady]

    def _shifts(self, recent: GroupState, window: int, t: float) -> dict[str, float]:
        """The median excess of each series. A window not yet full is filled with zeros."""
        size, shifts = self._sizes[window], {}
        for name, windows in recent.windows.items():
            points = windows[window]
            if points and abs(t - points[-1].t) <= DAY_S:
                excesses = [point.excess for point in points] + [0.0] * (size - len(points))
                shifts[name] = sorted(excesses)[size // 2]
        return shifts

    def _size(self, shifts: dict[str, float], window: int) -> float:
        sizes = [shift / self._thresholds[name][window] for name, shift in shifts.items()]
        if len(self._envelopes) == 1:
            return max(map(abs, sizes), default=0)
        # One mode rising alone is most often the other mode of a close pair, not the structure.
        weights = self._weights[window]
        joint = sum(weights[name] * shift for name, shift in shifts.items()) / sum(weights.values())
        together = abs(joint) / self._joint[window]
        if joint > 0 and 2 * sum(size > _CLEAR for size in sizes) <= len(sizes):
            together = 0
        alone = zip(shifts, sizes, strict=True)
        falls = [-size for name, size in alone if not self._baseline.series[name].rare]
        return max([together, *falls])


class NoveltyDetector(Detector):
    """The detector of modes that their baseline and the temperature do not explain."""

    causes = ("change",)
    roles = ("vibration", "member")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._recent = context.saved.part("recent", dict[str, GroupState])
        self._weather = context.saved.part("weather", Weather)
        self._version = context.saved.part("version", int)
        self._scorers: dict[str, tuple[Baseline, Prior, Novelty]] = {}

    def scorer(self, group: str) -> Novelty:
        """Return the scorer for a group's present baseline and the fleet's present prior."""
        context, cached = self.context, self._scorers.get(group)
        baseline, fleet = context.baselines[group], context.fleet
        if cached is None or cached[0] is not baseline or cached[1] != fleet:
            novelty = Novelty(group, baseline, context.settings, fleet)
            cached = self._scorers[group] = baseline, fleet, novelty
        return cached[2]

    def observe(self, seen: Observation) -> list[Change]:
        recent, weather = self._recent[seen.group], self._weather.at(seen.t)
        if seen.group not in self.context.baselines:
            recent.state = "learning"
            return []
        novelty, frozen = self.scorer(seen.group), bool(weather and weather.may_be_frozen)
        if (size := novelty.score(recent, seen, frozen)) is None:
            return []
        model = f"baseline {self._version}"
        return novelty.changes(self.context.structure, model, recent, seen.t, size, frozen)

    def resume(self, raised: Collection[Cause], now: float) -> None:
        for group, recent in self._recent.items():
            if Cause("change", group) not in raised:
                recent.raised = 0

    def states(self) -> dict[str, State]:
        return {group: state for group in self._recent if (state := self.judgement(group))}

    def judgement(self, group: str) -> State | None:
        if not is_modal(group) or (recent := self._recent.get(group)) is None:
            return None
        return "changed" if recent.raised else recent.state


def _describe(evidence: Sequence[Evidence]) -> str:
    return "; ".join(
        f"{item.channel} is {item.observed:.4g} {item.unit}, expected {item.expected:.4g}"
        + ("" if item.temperature_c is None else f" at {item.temperature_c:.1f} °C")
        for item in evidence
    )
