"""A merge's defences, as pure functions. The merge reads their history first, and writes it last.

In order: `screen` caps weights, clips updates and looks for poisoning; `pool_statistics` leaves out
outliers; the task's rule merges; `add_site_noise` protects privacy; and `judge` lists the suspects.

Clipping leaves room for a first round's length, since a site with news needs it. Nothing here can
tell one such update from an attack. But news is soon learned, while an attack goes on, and the
other children's updates grow again to repair it.

Suspicion alone shuts nobody out: a site whose structure has really changed looks the same.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from spanwise.federation import noise
from spanwise.federation.layout import Layout
from spanwise.federation.rules import median
from spanwise.federation.rules.robust import FEWEST
from spanwise.federation.rules.rule import Reader, windows
from spanwise.federation.tasks.merge import Merge
from spanwise.federation.tasks.privacy import Privacy
from spanwise.federation.update import Update

_MOST_ALLOWANCE = 3.0
# A model is being damaged when the typical update is back at this share of its longest, and at
# this many times its shortest. Updates that are `_LONG` typical lengths then earn strikes.
_RELAPSE = 0.25
_REGROWTH = 3.0
_LONG = 2.0
_STRIKES = 2
_CLIPPED_HARD = 0.5
_FORGIVEN_AFTER = 20
"""Merges in which a child was not suspected."""
MOST_LISTED = 100
# A tensor is an outlier beyond so many typical distances from the centre, plus so many lengths.
_DISTANCES = 4.0
_LENGTHS = 1.5
_LENGTHS_OF_A_PAIR = 8.0


class Submission(NamedTuple):
    """What the defences know of a child's latest update."""

    update: Update
    norm: float
    peak_norm: float
    fresh: bool
    fade: float


class Poisoning(BaseModel):
    """The signs of poisoning since the last rollback."""

    epoch: int
    shortest: float | None = None
    strikes: dict[str, int] = {}
    """Successive long updates, the first two of them while the model was being damaged."""


@dataclass(frozen=True)
class History:
    """What the defences carry from one merge to the next, and which children are regions."""

    poisoning: Poisoning
    suspects: dict[str, dict[str, Any]]
    regions: set[str]


class Screening(NamedTuple):
    """How much each update in a merge counts, by child, and the history after looking at them."""

    sites: dict[str, dict[str, float]]
    weights: dict[str, float]
    scales: dict[str, float]
    typical_peak: float
    history: History


def screen(
    everyone: Mapping[str, Submission],
    taken: Mapping[str, Submission],
    history: History,
    settings: Merge,
    scaffold: bool,
) -> Screening:
    """Weigh and clip the `taken` updates, measured against those of `everyone`."""
    updates = {child: each.update for child, each in everyone.items()}
    sites = site_weights({child: each.update for child, each in taken.items()}, settings)
    weights = {child: each.fade * sum(sites[child].values()) for child, each in taken.items()}
    peak = typical_length([each.peak_norm for each in everyone.values()], updates.values())
    longest, allowed = longest_update(peak, settings), allowances(updates)
    scales = {child: clip_scale(s.norm, longest * allowed[child]) for child, s in taken.items()}
    # SCAFFOLD's corrections are long by design, and cancel only if they are whole.
    if settings.clip_lengths and not settings.algorithm.robust and not scaffold:
        history = replace(history, poisoning=_strike(taken, allowed, peak, history.poisoning))
        scales = _clip_suspects(taken, scales, history)
    return Screening(sites, weights, scales, peak, history)


def pool_statistics(
    readers: Mapping[str, Reader],
    populations: Mapping[str, float],
    layout: Layout,
    present: np.ndarray,
    settings: Merge,
) -> tuple[np.ndarray, dict[str, str]]:
    """Return the new statistics, and the children that were left out of them, with the reason."""
    if not (size := len(present)):
        return present, {}
    if settings.algorithm.robust and len(readers) >= FEWEST:
        return median.of(list(readers.values()), size), {}
    is_checked = settings.clip_lengths and len(readers) > 1
    outliers = _outliers(readers, layout, present) if is_checked else {}
    kept = [child for child in readers if child not in outliers] or list(readers)
    total = np.zeros(size)
    for child in kept:
        total += np.float64(populations[child]) * readers[child](0, size)
    return total / sum(populations[child] for child in kept), outliers


def add_site_noise(
    step: np.ndarray, privacy: Privacy, updates: Sequence[Update], gains: Sequence[float]
) -> None:
    """Add the noise of site-level privacy to `step`, which is Σ gain · update.

    One draw, as large as any update asks for, covers them all. Each gateway clips, accounts and
    states its noise itself. A region's update is noised already.
    """
    if not privacy.trusts_aggregator:
        return
    most = _most_needed(privacy)
    spread = max(gain * min(u.noise, most) for u, gain in zip(updates, gains, strict=True))
    for start, stop in windows(len(step)) if spread else ():
        step[start:stop] = step[start:stop] + spread * noise.gaussian(stop - start)


def judge(
    screening: Screening, fresh: Iterable[str], flagged: dict[str, str], merge: int, now: float
) -> tuple[dict[str, str], History]:
    """Return this merge's suspects with the reasons, and the history that lists the fresh ones.

    `flagged` are those that the rule or the statistics distrust. The final scales are used, so a
    suspect stays one for as long as its updates must be cut hard.
    """
    history = screening.history
    found, before = flagged | _caught(screening.scales, history), history.suspects
    after = {child: old for child, old in before.items() if merge - old["merge"] < _FORGIVEN_AFTER}
    for child in fresh:
        if child in found:
            times = before.get(child, {}).get("times", 0) + 1
            after[child] = {"reason": found[child], "times": times, "last": now, "merge": merge}
    worst = dict(sorted(after.items(), key=lambda item: -item[1]["times"])[:MOST_LISTED])
    return found, replace(history, suspects=worst)


def site_weights(updates: Mapping[str, Update], settings: Merge) -> dict[str, dict[str, float]]:
    """Return the weight of each site (`gateway`, or `region/gateway`) in each child's update.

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
    """Return the examples behind each child's statistics, under the same cap for each site."""
    counts = {child: len(update.sites) or 1 for child, update in updates.items()}
    each = {child: (u.population or u.weight) / counts[child] for child, u in updates.items()}
    most = _heaviest([size for child, size in each.items() for _ in range(counts[child])], settings)
    return {child: min(size, most) * counts[child] for child, size in each.items()}


def fade(age_s: float, settings: Merge) -> float:
    return min(1.0, max(0.0, 2 - age_s / settings.slot_life_s))


def typical_length(lengths: Iterable[float], updates: Iterable[Update]) -> float:
    """Return the median length, weighted by examples.

    A site with a handful takes one short step, and must not make every other look too long. No
    third of the children can claim more than the next has.
    """
    pairs = sorted((n, update.weight) for n, update in zip(lengths, updates, strict=True) if n)
    if len(pairs) < 2:
        return pairs[0][0] if pairs else 0.0
    most = sorted(weight for _, weight in pairs)[-1 - max(1, (len(pairs) - 1) // 3)]
    sums = list(accumulate(min(weight / most, 1.0) for _, weight in pairs))
    return pairs[bisect_left(sums, sums[-1] / 2)][0]


def longest_update(typical_peak: float, settings: Merge) -> float:
    """Return the length at which updates are clipped.

    It follows each child's longest update so far, and not its latest: sites that have converged
    send almost nothing, and must not silence one that has found something new.
    """
    return settings.clip_lengths * typical_peak or math.inf


def allowances(updates: Mapping[str, Update]) -> dict[str, float]:
    """Return how many times longer each update may be, for its extra rounds or examples."""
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


def _strike(
    taken: Mapping[str, Submission], allowed: Mapping[str, float], peak: float, before: Poisoning
) -> Poisoning:
    """Count a strike against each fresh update that is long while the model is being damaged."""
    typical = typical_length([s.norm for s in taken.values()], [s.update for s in taken.values()])
    if len(taken) < FEWEST or not typical:
        return before
    shortest = typical if before.shortest is None else min(typical, before.shortest)
    bar, strikes = _RELAPSE * peak, dict(before.strikes)
    is_damaged = typical > max(bar, _REGROWTH * shortest)
    for child, each in taken.items():
        if each.fresh:
            count = strikes.pop(child, 0)
            is_long = each.norm > _LONG * max(typical, bar) * allowed[child]
            if is_long and (is_damaged or count == _STRIKES):
                strikes[child] = min(count + 1, _STRIKES)
    return Poisoning(epoch=before.epoch, shortest=shortest, strikes=strikes)


def _clip_suspects(
    taken: Mapping[str, Submission], scales: dict[str, float], history: History
) -> dict[str, float]:
    """Cut each suspect's update to the length that is typical now.

    Clipping allows twice the longest updates so far, which would let one site outweigh many as
    they converge. A child that has been caught loses that allowance, but not its say.
    """
    caught = {*history.suspects, *_caught(scales, history)}
    trusted = [0.0 if child in caught else each.norm for child, each in taken.items()]
    typical = typical_length(trusted, [each.update for each in taken.values()]) or math.inf
    return scales | {
        child: min(scales[child], typical / each.norm)
        for child, each in taken.items()
        if child in caught and each.norm
    }


def _caught(scales: Mapping[str, float], history: History) -> dict[str, str]:
    """Return the children that their lengths give away, with the reason.

    Of two regions, neither is blamed: the shorter may be the one that holds an attacker.
    """
    exempt = history.regions if len(scales) < FEWEST else set()
    poisoners = [child for child in scales if history.poisoning.strikes.get(child) == _STRIKES]
    return {
        child: f"its update is {1 / max(scale, 1e-30):.3g} times the longest allowed"
        for child, scale in scales.items()
        if scale < _CLIPPED_HARD and child not in exempt
    } | dict.fromkeys(sorted(poisoners), "its long updates keep setting the others back")


def _outliers(readers: Mapping[str, Reader], layout: Layout, present: np.ndarray) -> dict[str, str]:
    """Find statistics to leave out. A clipped mean and mean square might fit no data at all."""
    size = len(present)
    if len(readers) >= FEWEST:
        centre, lengths = median.of(list(readers.values()), size), _LENGTHS
    else:  # two cannot outvote each other, so the present statistics choose between them
        pair = [read(0, size) for read in readers.values()]
        centre = min(pair, key=lambda values: float(np.linalg.norm(values - present)))
        lengths = _LENGTHS_OF_A_PAIR
    spans = {
        name: slice(span.start - layout.trained, span.stop - layout.trained)
        for name, span in layout.spans.items()
        if span.start >= layout.trained
    }

    def norms(values: np.ndarray) -> np.ndarray:
        return np.array([np.linalg.norm(values[span].astype(float)) for span in spans.values()])

    distances = np.array([norms(read(0, size) - centre) for read in readers.values()])
    typical = np.quantile(distances, 0.5, axis=0, method="lower")
    limits = _DISTANCES * typical + lengths * norms(centre)
    children, names = list(readers), list(spans)
    return {
        children[child]: f"its {names[tensor]} is far from the others', and was left out"
        for child, tensor in np.argwhere((distances > limits) & (limits > 0))
    }


def _most_needed(privacy: Privacy) -> float:
    """Return the most noise that a gateway may ask for, so that none can drown the model: twice
    what the loose zCDP bound asks."""
    assert privacy.epsilon is not None
    log = math.log(1 / privacy.delta)
    rho = (math.sqrt(log + privacy.epsilon) - math.sqrt(log)) ** 2
    return 2 * privacy.site_sensitivity * math.sqrt(privacy.rounds / (2 * rho))
