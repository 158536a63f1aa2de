"""How much each update counts: weights, clipping, suspected poisoning and site-level noise.

Clipping leaves room for a first round's length, since a site with news needs it. Nothing here can
tell one such update from an attack. But news is soon learned, while an attack goes on, and the
other children's updates grow again to repair it.

Suspicion alone shuts nobody out: a site whose structure has really changed looks the same.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import median_low
from typing import Any

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from spanwise.federation import noise, reports
from spanwise.federation.rules.robust import FEWEST
from spanwise.federation.rules.rule import Slot, windows
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.merge import Merge
from spanwise.federation.tasks.privacy import Privacy
from spanwise.federation.update import Update
from spanwise.node.access import accounts
from spanwise.node.store import state as stored
from spanwise.node.store.database import Connection

_MOST_ALLOWANCE = 3.0


def site_weights(updates: Mapping[str, Update], settings: Merge) -> dict[str, dict[str, float]]:
    """For each child, the weight of each site in its update: `gateway`, or `region/gateway`.

    Regions are opened up, so that a large region is not mistaken for a large site.
    """
    sites = {
        child: {f"{child}/{site}": weight for site, weight in update.sites.items()}
        or {child: _importance(child, update, settings)}
        for child, update in updates.items()
    }
    most = _heaviest([w for weights in sites.values() for w in weights.values()], settings)
    return {
        child: {site: min(weight, most) for site, weight in weights.items()}
        for child, weights in sites.items()
    }


def populations(updates: Mapping[str, Update], settings: Merge) -> dict[str, float]:
    """The examples behind each child's statistics, under the same cap for each site."""
    counts = {child: len(update.sites) or 1 for child, update in updates.items()}
    each = {child: (u.population or u.weight) / counts[child] for child, u in updates.items()}
    most = _heaviest([size for child, size in each.items() for _ in range(counts[child])], settings)
    return {child: min(size, most) * counts[child] for child, size in each.items()}


def fade(age_s: float, settings: Merge) -> float:
    return min(1.0, max(0.0, 2 - age_s / settings.slot_life_s))


def typical_length(lengths: Iterable[float], updates: Iterable[Update]) -> float:
    """The median, by examples: a site with a handful takes one short step, and must not make every
    other look too long. No third of the children can claim more than the next has."""
    pairs = sorted((n, update.weight) for n, update in zip(lengths, updates, strict=True) if n)
    if len(pairs) < 2:
        return pairs[0][0] if pairs else 0.0
    most = sorted(weight for _, weight in pairs)[-1 - max(1, (len(pairs) - 1) // 3)]
    sums = list(accumulate(min(weight / most, 1.0) for _, weight in pairs))
    return pairs[bisect_left(sums, sums[-1] / 2)][0]


def longest_update(typical_peak: float, settings: Merge) -> float:
    """Measured against each child's longest update so far, and not its latest: sites that have
    converged send almost nothing, and must not silence one that has found something new."""
    return settings.clip_lengths * typical_peak or math.inf


def allowances(updates: Mapping[str, Update]) -> dict[str, float]:
    """How many times longer each may be for holding more rounds, or more examples than most."""
    usual = median_low(update.weight for update in updates.values())
    work = {child: max(u.rounds, 1) * max(u.weight / usual, 1) for child, u in updates.items()}
    return {child: min(math.sqrt(done), _MOST_ALLOWANCE) for child, done in work.items()}


def clip_scale(norm: float, allowed: float) -> float:
    return allowed / norm if norm > allowed else 1.0


def _heaviest(weights: list[float], settings: Merge) -> float:
    cap = settings.algorithm.weight_cap if settings.weight_cap is None else settings.weight_cap
    return max(cap, 1) * median_low(weights) if cap else math.inf


def _importance(gateway: str, update: Update, settings: Merge) -> float:
    structures = update.structures or {gateway: 1.0}
    priority = settings.priorities.get(gateway) or sum(
        part * settings.priorities.get(name, 1.0) for name, part in structures.items()
    ) / sum(structures.values())
    size = update.weight if settings.weighting == "samples" else 1.0
    return min(max(size * priority * update.quality, 1e-9), 1e15)


_SETBACK = 0.25
"""The typical update is back at this share of its longest…"""
_REGROWTH = 3.0
"""…and at this many times its shortest."""
_LONG = 2.0
_STRIKES = 2


class _Record(BaseModel):
    """Since the last rollback."""

    epoch: int
    shortest: float | None = None
    strikes: dict[str, int] = {}
    """Successive long updates, the first two of them in a setback."""


def watch_for_poisoning(
    db: Connection,
    state: TaskState,
    slots: Sequence[Slot],
    norms: Sequence[float],
    updates: Mapping[str, Update],
) -> None:
    typical = typical_length(norms, [updates[slot.child] for slot in slots])
    if len(slots) < FEWEST or not typical:
        return
    before = _load(db, state)
    shortest = typical if before.shortest is None else min(typical, before.shortest)
    bar = _SETBACK * state.progress.typical_norm
    is_setback = typical > max(bar, _REGROWTH * shortest)
    strikes, allowed = dict(before.strikes), allowances(updates)
    for slot, norm in zip(slots, norms, strict=True):
        if slot.fresh:
            count = strikes.pop(slot.child, 0)
            is_long = norm > _LONG * max(typical, bar) * allowed[slot.child]
            if is_long and (is_setback or count == _STRIKES):
                strikes[slot.child] = min(count + 1, _STRIKES)
    after = _Record(epoch=before.epoch, shortest=shortest, strikes=strikes)
    if after != before:
        stored.put(db, f"setbacks/{state.name}", after.model_dump())


def poisoners(db: Connection, state: TaskState) -> set[str]:
    return {child for child, count in _load(db, state).strikes.items() if count == _STRIKES}


def _load(db: Connection, state: TaskState) -> _Record:
    kept, epoch = stored.get(db, f"setbacks/{state.name}"), state.head.epoch
    return _Record(**kept) if kept and kept["epoch"] == epoch else _Record(epoch=epoch)


SUSPECTS = "suspects"

_CLIPPED_HARD = 0.5
_FORGIVEN_AFTER = 20
"""Merges in which a child was not suspected."""
_MOST_LISTED = 100


class _Finding(BaseModel):
    reason: str
    times: int
    last: FiniteFloat
    merge: int


def clip_suspects(
    db: Connection,
    state: TaskState,
    slots: Sequence[Slot],
    norms: Sequence[float],
    updates: Mapping[str, Update],
) -> list[Slot]:
    """Cuts a suspect's update to the length that is typical now.

    Clipping allows twice the longest updates so far, which would let one site outweigh many as
    they converge. A child that has been caught loses that allowance, but not its say.
    """
    if state.task.method.scaffold:  # its corrections are long by design, and cancel only if whole
        return list(slots)
    watch_for_poisoning(db, state, slots, norms, updates)
    caught = {*stored.get(db, _key(state), {}), *_caught(db, state, slots)}
    trusted = [0.0 if slot.child in caught else n for slot, n in zip(slots, norms, strict=True)]
    typical = typical_length(trusted, [updates[slot.child] for slot in slots]) or math.inf
    return [
        replace(slot, scale=min(slot.scale, typical / norm))
        if slot.child in caught and norm
        else slot
        for slot, norm in zip(slots, norms, strict=True)
    ]


def note_suspects(
    db: Connection, state: TaskState, slots: Sequence[Slot], by_rule: dict[str, str], now: float
) -> dict[str, str]:
    """Adds those caught by their lengths to the rule's suspects, and keeps the record."""
    found = by_rule | _caught(db, state, slots)
    key, merge = _key(state), state.progress.merges
    before = stored.get(db, key, {})
    after = {child: old for child, old in before.items() if merge - old["merge"] < _FORGIVEN_AFTER}
    for slot in slots:
        if slot.fresh and slot.child in found:
            times = before.get(slot.child, {}).get("times", 0) + 1
            finding = _Finding(reason=found[slot.child], times=times, last=now, merge=merge)
            after[slot.child] = finding.model_dump()
    if after != before:
        worst = dict(sorted(after.items(), key=lambda item: -item[1]["times"])[:_MOST_LISTED])
        stored.put(db, key, worst)
        reports.post(db, SUSPECTS, state.name, worst)
    return found


def all_suspects(db: Connection) -> list[dict[str, Any]]:
    """Here and in the regions below, the most often suspected first."""
    # Any node can post a report, but only an aggregator's accusations count.
    judges = {"", *_regions(db)}
    listed = []
    for report in reports.latest(db, SUSPECTS):
        if report.origin not in judges:
            continue
        for child, body in report.body.items():
            try:
                finding = _Finding.model_validate(body).model_dump(exclude={"merge"})
            except ValidationError:
                continue
            site = f"{report.origin}/{child}" if report.origin else child
            listed.append({"site": site, "task": report.key} | finding)
    return sorted(listed, key=lambda finding: (-finding["times"], finding["site"]))


def _caught(db: Connection, state: TaskState, slots: Sequence[Slot]) -> dict[str, str]:
    """Of two regions, neither is blamed: the shorter may be the one that holds an attacker."""
    culprits = poisoners(db, state) & {slot.child for slot in slots}
    clipped = [slot for slot in slots if slot.scale < _CLIPPED_HARD]
    exempt = _regions(db) if clipped and len(slots) < FEWEST else set()
    return {
        slot.child: f"its update is {1 / max(slot.scale, 1e-30):.3g} times the longest allowed"
        for slot in clipped
        if slot.child not in exempt
    } | dict.fromkeys(sorted(culprits), "its long updates keep setting the others back")


def _regions(db: Connection) -> set[str]:
    return {account.name for account in accounts.every(db) if account.role == "region"}


def _key(state: TaskState) -> str:
    return f"suspects/{state.name}"


def add_site_noise(
    step: np.ndarray, privacy: Privacy, updates: Sequence[Update], gains: Sequence[float]
) -> None:
    """`step` is Σ gain · update. One draw, as large as any update asks for, covers them all.

    Each gateway clips, accounts and states its noise itself. A region's update is noised already.
    """
    if not privacy.trusts_aggregator:
        return
    most = _most_needed(privacy)
    spread = max(gain * min(u.noise, most) for u, gain in zip(updates, gains, strict=True))
    for start, stop in windows(len(step)) if spread else ():
        step[start:stop] = step[start:stop] + spread * noise.gaussian(stop - start)


def _most_needed(privacy: Privacy) -> float:
    """Twice what the loose zCDP bound asks, so that no gateway can drown the model in noise."""
    assert privacy.epsilon is not None
    log = math.log(1 / privacy.delta)
    rho = (math.sqrt(log + privacy.epsilon) - math.sqrt(log)) ** 2
    return 2 * privacy.site_sensitivity * math.sqrt(privacy.rounds / (2 * rho))
