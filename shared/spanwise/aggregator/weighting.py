"""How much each site counts, and how long its update may be."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate
from statistics import median_low

from spanwise.federation.update import Update
from spanwise.tasks.merge import Merge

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
