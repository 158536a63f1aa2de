"""Finds a gauge, or the modes together, that has jumped, shifted, sped up or drifted."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from pydantic import BaseModel

from spanwise.durations import DAY_S, HOUR_S
from spanwise.monitoring.baseline import Baseline, Observation
from spanwise.monitoring.channels import EXPLAINING_ROLES, JUDGED_ROLES, is_modal
from spanwise.monitoring.detectors.base import Context, Detector
from spanwise.monitoring.detectors.limits import applies
from spanwise.monitoring.detectors.novelty import GroupState
from spanwise.monitoring.findings import Cause, Change, Cleared, Evidence, Finding, State
from spanwise.monitoring.influences import KEPT_S, Influence
from spanwise.monitoring.outlook import Outlook
from spanwise.monitoring.series import NO_TEMPERATURE, TEMPERATURE, Comparisons, ModelledSeries
from spanwise.monitoring.shifts import WINDOWS, Series, Shift, ShiftModel, Speed
from spanwise.monitoring.temperature import FROST_C, THAW_S
from spanwise.monitoring.wording import Wording, ruled_out
from spanwise.signals import units

_MOST_INFLUENCES = 8
"""Thermometers, and loads, that explain by themselves. Every thermometer joins the median."""
_RETURNED = 0.4
"""A change has gone once less than this share of it, as first seen, is left, and less than
its threshold."""
_BACK_AGAIN = 2.0
"""A change that has lately gone is back once it passes so many of its thresholds."""
_GROWN = 1.5
"""An open finding is reported again when it has grown by this factor."""
_REFERENCE_WINDOWS = 10
"""A reference stays good for so many windows. After that only a move back undoes a change."""
_FOLLOWED = 1.6
"""A series followed the temperature if it moved within this factor of what was expected."""
_MILD_C = 15.0
_MODAL_SHARE = 0.6
"""The least shift of the modes that counts, as a share of `least_change`, which it must find."""
_TOO_COARSE = "its history is too short, uneven or unlike the present for a change to be seen"


class OpenFinding(BaseModel):
    """A finding that has been raised, and not yet measured to be gone."""

    size: float
    """The whole change, or for a speed-up the rate beyond the usual one."""
    first: float
    """Its size when it was raised."""
    threshold: float
    since: float
    window_s: float
    reference: tuple[float, float] = (0, 0)
    good_until: float = 0
    earlier: float = 0
    """The part of `size` that came before `reference`."""
    told: float = 0
    """Its size when last reported, or zero if it is yet to be."""
    scatters: list[float] = []
    """That of each length of window, when it was raised."""


class MovementState(BaseModel):
    """The saved state of one group."""

    judged_t: float | None = None
    open: dict[str, OpenFinding] = {}
    """By type of cause."""
    not_before: float = -1e18
    """When a finding last ended. The readings before this are no reference for a new one."""
    ended: OpenFinding | None = None
    """A gauge's change that has lately gone. Its reference serves until the windows are clear."""


@dataclass
class Group:
    """A gauge, or a structure's modes, whose series is the weighted mean of their logarithms."""

    name: str
    unit: str
    baseline: Baseline
    modelled: ModelledSeries
    moves: MovementState
    frost_t: float = -math.inf

    def add(self, seen: Observation) -> bool:
        """Add an observation, and return whether it had a value."""
        if (value := self.value(seen)) is not None:
            self.modelled.add(seen.t, value, seen.lagged_c)
        return value is not None

    def extend(self, history: Sequence[Observation]) -> None:
        rows = [
            (row.t, value, *(row.lagged_c or NO_TEMPERATURE))
            for row in history
            if (value := self.value(row)) is not None
        ]
        if rows:
            table = np.array(rows)
            self.modelled.extend(table[:, 0], table[:, 1], table[:, 2:])

    def value(self, seen: Observation) -> float | None:
        """Return the series' value, or None for modes that are too few, or may be iced."""
        if not is_modal(self.name):
            return seen.values[self.name]
        if seen.lagged_c and seen.lagged_c[0] < FROST_C:
            self.frost_t = seen.t
        if not seen.lagged_c and any(m.lag is not None for m in self.baseline.series.values()):
            return None  # the thermometer has failed, so frost would go unseen
        modes = [(self.baseline.series.get(name), hz) for name, hz in seen.values.items()]
        terms = [(m.scatter[0] ** -2, math.log(hz) - m.thermal.centre) for m, hz in modes if m]
        weight = sum(weight for weight, _ in terms)
        if abs(seen.t - self.frost_t) < THAW_S or 2 * weight < sum(self.baseline.weights(0)):
            return None
        return float(sum(each * share for each, share in terms) / weight)


class MovementDetector(Detector):
    """The detector of changes against a series' own recent past, and against earlier years."""

    causes = ("change", "speeding", "drift")
    roles = (*JUDGED_ROLES, "temperature", "load")

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._recent = context.saved.part("recent", dict[str, GroupState])
        self._moves = context.saved.part("moves", dict[str, MovementState])
        self._version = context.saved.part("version", int)
        self._influences: dict[str, Influence] = {}
        self._groups: dict[str, Group] = {}
        for name, recent in self._recent.items():
            if not is_modal(name) and recent.windows:
                self._moves[name] = _taken_over(recent)

    def observe(self, seen: Observation) -> list[Change]:
        name = seen.group
        if self.context.role(name) in EXPLAINING_ROLES:
            if influence := self._influence(name, seen.t):
                influence.add(seen.t, seen.values[name])
            return []
        if name not in self.context.baselines:
            return []
        group = self._groups.get(name)
        changes: list[Change] = []
        if group is None or group.baseline is not self.context.baselines[name]:
            group, changes = self._load(name, seen.t)
        if group.add(seen):
            changes += self._judge(group, seen)
        return changes

    def resume(self, raised: Collection[Cause], now: float) -> None:
        for name, moves in self._moves.items():
            for kind, each in moves.open.items():
                each.told = each.told if Cause(kind, name) in raised else 0

    def judgement(self, group: str) -> State | None:
        if group in self._moves and self._moves[group].open:
            return "changed"
        return None if is_modal(group) or group not in self._recent else self._recent[group].state

    def states(self) -> dict[str, State]:
        return {name: state for name in self._recent if (state := self.judgement(name))}

    def outlook(self, name: str, times: Sequence[float] = ()) -> Outlook | None:
        """Return a gauge's expected band at `times` and its rate, or None if it has no model."""
        if is_modal(name) or name not in self.context.baselines:
            return None
        group = self._groups.get(name) or self._read(name, math.inf)[0]
        modelled = group.modelled
        if name not in self._groups and modelled.rows.t.size:
            modelled.measure(group.baseline.end)
        if (model := modelled.model) is None:
            return None
        began = [each.since for kind, each in group.moves.open.items() if kind != "drift"]
        words, moving_since = self._wording(group), min(began, default=math.inf)
        return Outlook.of(modelled, model, group.baseline, words, times, moving_since)

    def followed_temperature(self, t: float, leap_c: float) -> bool | None:
        """Return whether most series moved as a leap of the temperature at `t` would move them.

        Those on which it would have no clear effect have no say.
        """
        votes = []
        for name, baseline in self.context.baselines.items():
            before = self.context.history(name, t - DAY_S, t - HOUR_S)
            after = self.context.history(name, t, t + DAY_S)
            celsius = median([row.lagged_c[0] for row in before if row.lagged_c] or [_MILD_C])
            effects = {
                mode: (each.thermal.effect(celsius, celsius + leap_c), each.scatter[1])
                for mode, each in baseline.series.items()
                if is_modal(name)
            }
            if not is_modal(name) and (group := self._groups.get(name)) and group.modelled.model:
                scatter = group.modelled.model.scales[0].scatter
                effects[name] = group.modelled.per_c * leap_c, scatter
            for channel, (effect, scatter) in effects.items():
                old, new = (
                    [r.values[channel] for r in rows if channel in r.values]
                    for rows in (before, after)
                )
                if old and new and abs(effect) > 2 * scatter:
                    start, end = median(old), median(new)
                    moved = math.log(end / start) if is_modal(name) else end - start
                    votes.append(1 / _FOLLOWED < moved / effect < _FOLLOWED)
        return 2 * sum(votes) > len(votes) if votes else None

    def _influence(self, name: str, t: float) -> Influence | None:
        role = self.context.role(name)
        alike = sum(each.role == role for each in self._influences.values())
        if name not in self._influences and alike < _MOST_INFLUENCES:
            rows = self.context.history(name, -math.inf, t)
            readings = ((row.t, row.values[name]) for row in rows if row.t < t)
            self._influences[name] = Influence(role, readings)
        return self._influences.get(name)

    def _read(self, name: str, t: float) -> tuple[Group, list[Observation]]:
        """A group with the stored values that it has judged, and those before `t` it has not."""
        context = self.context
        for other in context.channels:
            if context.role(other) in EXPLAINING_ROLES:
                self._influence(other, math.inf)
        baseline, moves = context.baselines[name], self._moves.setdefault(name, MovementState())
        modelled = ModelledSeries(self._influences, context.settings.sigmas)
        group = Group(name, baseline.unit, baseline, modelled, moves)
        judged_t = baseline.end if moves.judged_t is None else moves.judged_t
        start = max(self._recent[name].start, min(t, self._recent[name].latest) - KEPT_S)
        rows = [r for r in context.history(name, start, t) if r.t < t and r.unit == baseline.unit]
        group.extend([row for row in rows if row.t <= judged_t])
        return group, [row for row in rows if row.t > judged_t]

    def _load(self, name: str, t: float) -> tuple[Group, list[Change]]:
        """Take up a group, and report what is still open of all that followed its baseline."""
        group, unjudged = self._read(name, t)
        self._groups[name] = group
        told = {kind: each.told for kind, each in group.moves.open.items()}
        cleared: dict[str, Change] = {}
        for row in unjudged:
            changes = self._judge(group, row) if group.add(row) else []
            cleared |= {each.cause: each for each in changes if isinstance(each, Cleared)}
        for kind, each in group.moves.open.items():
            each.told = told.get(kind, 0)
        gone = [Cause(kind, name) for kind in told.keys() - group.moves.open.keys()]
        return group, [cleared[cause] for cause in gone if cause in cleared]

    def _judge(self, group: Group, seen: Observation) -> list[Change]:
        modelled, moves, t = group.modelled, group.moves, seen.t
        recent, modal = self._recent[group.name], is_modal(group.name)
        change = moves.open.get("change")  # once it has slowed again, its present scatter counts
        calm = change.scatters if change and change.since >= moves.not_before else []
        measured, moves.judged_t = modelled.measure(group.baseline.end, calm), t
        model = modelled.model
        if not modal:
            # One thermometer among several is not missed.
            roles = (self._influences[n].role if n else "load" for n in modelled.lacks)
            blind = model is None or "load" in roles or modelled.is_blind
            recent.state = "outside learned conditions" if blind else "normal"
            recent.reason = _TOO_COARSE if modelled.is_blind else ""
        elif recent.raised:  # the envelope has found it, and will say when it has gone
            moves.open, moves.not_before = {}, t
            return []
        if model is None:
            return []
        gone = self._shift(group, model, measured, t)
        if not modal:
            gone += self._speed(group, model, measured) + self._drift(group, model, measured)
        structure = self.context.structure
        changes: list[Change] = [Cleared(structure, Cause(kind, group.name), t) for kind in gone]
        for kind, each in moves.open.items():
            each.scatters = each.scatters or [scale.scatter for scale in model.scales]
            if abs(each.size) > _GROWN * each.told:
                each.told = abs(each.size)
                changes.append(self._finding(group, model, kind, each, seen, measured))
        return changes

    def _shift(self, group: Group, model: ShiftModel, measured: Comparisons, t: float) -> list[str]:
        """Open, measure or close a group's change, and return the types of cause that closed."""
        moves, shifts = group.moves, measured.shifts
        if is_modal(group.name):  # their envelope judges anything quicker than a day
            least = _MODAL_SHARE * self.context.settings.least_change
            shifts = [
                each._replace(threshold=max(each.threshold, least))
                for each in shifts
                if t - each.since >= DAY_S and each.reference[0] > moves.not_before
            ]
        elif "change" not in moves.open:  # a move back, seen late, is no new change
            shifts = [each for each in shifts if sum(each.reference) / 2 > moves.not_before]
        found = max(shifts, key=lambda each: each.severity, default=None)
        found = found if found and found.severity > 1 else None
        change = moves.open.get("change")
        if moves.ended and t > moves.ended.good_until:
            moves.ended = None
        if change is None:
            again = _back_again(group, model, t) if measured.looked or found else None
            if change := again or (_opened(found, t) if found else None):
                moves.open["change"] = change
            return []
        if found and found.reference[0] > change.reference[1] + change.window_s * 2:
            if t > change.good_until:  # a further move, measured from where the last one ended
                change.earlier, change.reference = change.size, found.reference
                change.window_s, change.size = found.window_s, change.size + found.size
            change.good_until = t + _REFERENCE_WINDOWS * found.window_s
        if t > change.good_until or not (measured.looked or found):
            return []
        if (now := _left(group, model, change)) is None:
            return []
        left, window_s = now.y, model.scales[0].window_s
        if now.t[0] - window_s / 2 < change.since and not found:
            return []  # these windows are mostly from before the change
        left = np.append(left, change.size) if now.t[0] - window_s / 2 < change.since else left
        change.size = float(max(left, key=abs))
        if abs(change.size) >= min(_RETURNED * abs(change.first), change.threshold):
            return []
        del moves.open["change"]
        if not is_modal(group.name):
            moves.ended = moves.ended or change
            moves.ended.good_until = t + WINDOWS * window_s
        moves.not_before = float(now.t[0])
        return ["change"]

    def _speed(self, group: Group, model: ShiftModel, measured: Comparisons) -> list[str]:
        found = max(measured.speeds, key=lambda each: each.severity, default=None)
        speeding, opened = group.moves.open.get("speeding"), group.moves.open
        if found and found.severity > 1 and found.since > group.moves.not_before:
            size = found.rate - found.usual
            opened.setdefault("speeding", _sped_up(found)).size = size
        elif speeding and measured.looked:
            t, y, _ = model.windows(group.modelled.tail(speeding.window_s), speeding.window_s)
            rate = (y[-1] - y[0]) / (t[-1] - t[0]) - model.scales[0].rate if t.size > 1 else np.inf
            if t[0] > speeding.since and rate / speeding.first < _RETURNED / 2:
                del opened["speeding"]
                group.moves.not_before = float(t[-1])
                return ["speeding"]
        return []

    def _drift(self, group: Group, model: ShiftModel, measured: Comparisons) -> list[str]:
        opened = group.moves.open
        if not measured.refitted or not (found := model.drift(group.modelled.series())):
            return []
        if drift := opened.get("drift"):
            if found.reference[0] > drift.good_until - DAY_S * 180:
                return []  # the stored values no longer reach back to before the drift
            drift.size = found.size
            if abs(found.size) < _RETURNED * abs(drift.first):
                del opened["drift"]
                return ["drift"]
        elif found.severity > 1 and "change" not in opened:
            opened["drift"] = _opened(found, 0)
            opened["drift"].good_until = group.modelled.rows.last
        return []

    def _finding(
        self,
        group: Group,
        model: ShiftModel,
        kind: str,
        found: OpenFinding,
        seen: Observation,
        measured: Comparisons,
    ) -> Finding:
        name, modelled = group.name, group.modelled
        words, scale = self._wording(group), model.scales[0]
        if kind == "speeding":
            sentences = [words.sped_up(found.size + scale.rate, scale.rate, found.since)]
            if speed := max(measured.speeds, key=lambda each: each.severity, default=None):
                sentences.append(words.forecast(speed, seen.values[name], self._bounds(group)))
        else:
            verb = "drifted" if kind == "drift" else "moved"
            sentences = [
                words.moved(verb, found.size, found.since, found.threshold, found.scatters[0])
            ]
        loads = [each for each in modelled.uses if self.context.role(each) == "load"]
        sentences.append(ruled_out(["temperature"] * (len(modelled.uses) > len(loads)) + loads))
        moved = _covered(modelled, model, found, seen.t) if kind == "speeding" else found.size
        celsius = seen.lagged_c[0] if seen.lagged_c and TEMPERATURE in modelled.uses else None
        evidence = tuple(
            Evidence(
                channel,
                value * math.exp(-moved) if is_modal(name) else value - moved,
                value,
                group.unit,
                celsius,
                f"baseline {self._version}",
            ).in_unit(self._sent(channel))
            for channel, value in seen.values.items()
        )
        return Finding(
            self.context.structure,
            Cause(kind, name),
            "structure",
            seen.t,
            ". ".join(filter(None, sentences)),
            evidence,
            source="vibration" if is_modal(name) else "slow",
            since=found.since,
            severity=abs(found.size) / found.threshold,
        )

    def _bounds(self, group: Group) -> list[float]:
        """The owner's fixed limits on a gauge."""
        return [
            units.to_si(bound, limit.unit)[0]
            for limit in self.context.settings.limits
            if applies(limit, self.context.structure, group.name, group.unit)
            for bound in (limit.above, limit.below)
            if bound is not None
        ]

    def _wording(self, group: Group) -> Wording:
        return Wording(group.name, group.unit, self._sent(group.name))

    def _sent(self, name: str) -> str | None:
        channel = self.context.channels.get(name)
        return channel.unit if channel else None


def _covered(modelled: ModelledSeries, model: ShiftModel, speeding: OpenFinding, t: float) -> float:
    """Return how far a series has moved since it sped up. Its rate may since have grown."""
    half_s = speeding.window_s / 2
    then = model.rest(modelled.between(speeding.since - half_s, speeding.since + half_s))
    now = model.rest(modelled.tail(speeding.window_s, 1))
    if not then.t.size or not now.t.size:
        return speeding.size * (t - speeding.since)
    return float(now.y[-1] - np.median(then.y))


def _left(group: Group, model: ShiftModel, change: OpenFinding) -> Series | None:
    """Return what is left of a change in each of the last two windows."""
    modelled, window_s = group.modelled, model.scales[0].window_s
    before, tail = model.rest(modelled.between(*change.reference)), modelled.tail(window_s)
    if not before.t.size or not tail.t.size:
        return None
    now = model.windows(tail, window_s, 2)
    return now._replace(y=change.earlier + now.y - np.median(before.y))


def _back_again(group: Group, model: ShiftModel, t: float) -> OpenFinding | None:
    """Return a new change from the level before the last one, which still fills the windows."""
    ended, window_s = group.moves.ended, model.scales[0].window_s
    if ended is None or (now := _left(group, model, ended)) is None:
        return None
    size = float(min(now.y, key=abs))
    if now.y.min() * now.y.max() <= 0 or abs(size) <= _BACK_AGAIN * ended.threshold:
        return None
    since, good_until = float(now.t[0] - window_s / 2), t + _REFERENCE_WINDOWS * window_s
    return ended.model_copy(
        update={"size": size, "first": size, "since": since, "good_until": good_until, "told": 0}
    )


def _opened(found: Shift, t: float) -> OpenFinding:
    return OpenFinding(
        size=found.size,
        first=found.size,
        threshold=found.threshold,
        since=found.since,
        window_s=found.window_s,
        reference=found.reference,
        good_until=t + _REFERENCE_WINDOWS * found.window_s,
    )


def _sped_up(found: Speed) -> OpenFinding:
    size = found.rate - found.usual
    threshold = abs(size) / found.severity
    return OpenFinding(
        size=size, first=size, threshold=threshold, since=found.since, window_s=found.window_s
    )


def _taken_over(recent: GroupState) -> MovementState:
    """The state of a gauge that release 0.1.0 judged. A change that it had found stays open."""
    moves, points = MovementState(judged_t=recent.latest), next(iter(recent.windows.values()))[0]
    if recent.raised and points and (size := points[-1].observed - points[-1].expected):
        threshold, since = abs(size) / recent.raised, recent.raised_t
        moves.open["change"] = OpenFinding(
            size=size, first=size, threshold=threshold, since=since, window_s=0, told=abs(size)
        )
    recent.windows, recent.raised = {}, 0
    return moves
