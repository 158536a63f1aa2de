"""Finds sites whose labels disagree with the others', as pure functions.

Sites differ in light, material and structure, so a class is judged by how it differs from the
site's other classes. Only classes that other sites hold too are judged, so a new one never counts.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, permutations

import numpy as np

from spanwise.federation.sums import Sums

_PEERS = 15
"""A site is compared with at most so many others."""
_LEAST_PEERS = 2
_STANDARD_ERRORS = 3.0
_REVERSED_COSINE = -0.2
_MUCH_NEARER = 0.25
"""As a ratio of squared distances."""
_FAR = 10.0
"""In typical distances of a site's class from the fleet's."""
_SHORTFALL = 0.5
"""A class is missed at a site if its recall there is this far below the other sites' median."""
_FEWEST_MISSED = 2


def by_means(sums: Sums, labels: Sequence[str]) -> dict[int, str]:
    """Return the parts whose class means contradict most of the others', each with the reason."""
    held = sums.counts > 0
    if held.any(1).sum() <= _LEAST_PEERS:
        return {}
    covariance = sums.covariance()
    means = np.zeros(sums.means.shape)
    means[held] = np.linalg.solve(np.linalg.cholesky(covariance), sums.means[held].T).T
    spread = float(np.trace(np.linalg.solve(covariance, sums.scatter)) / sums.counts.sum())
    far = _far_off(means, held, spread)
    found = dict(far)
    for site in range(len(means)):
        peers = [
            int(p) for p in np.flatnonzero((held & held[site]).any(1)) if p not in {site, *far}
        ]
        views = [
            _compare(means[[site, peer]], sums.counts[[site, peer]], spread)
            for peer in peers[:: -(-len(peers) // _PEERS) or 1]
        ]
        clashes = [view for view in views if isinstance(view, tuple)]
        if len(clashes) >= _LEAST_PEERS and len(clashes) > views.count(True):
            own, theirs = max(clashes, key=clashes.count)
            found[site] = (
                f"what it labels {labels[own]} is more like what {len(clashes)} other sites label "
                f"{labels[theirs]}, so its class sums are left out"
            )
    return found


def by_recall(recalls: Mapping[str, Mapping[str, float]]) -> dict[str, str]:
    """Return the sites at which a version misses most of the classes that it recognises elsewhere.

    `recalls` are by site and then by label.
    """
    by_label = defaultdict(list)
    for own in recalls.values():
        for label, recall in own.items():
            by_label[label].append(recall)
    elsewhere = {k: _medians_without(v) for k, v in by_label.items() if len(v) > _LEAST_PEERS}
    found = {}
    for site, own in recalls.items():
        medians = {label: elsewhere[label][own[label]] for label in own if label in elsewhere}
        known = {label: usual for label, usual in medians.items() if usual >= _SHORTFALL}
        missed = [label for label, usual in known.items() if own[label] <= usual - _SHORTFALL]
        if len(missed) >= _FEWEST_MISSED and 2 * len(missed) > len(known):
            found[site] = (
                f"its labels {', '.join(missed[:4])} disagree with a model that fits the other "
                "sites' labels, so its votes are left out"
            )
    return found


def _medians_without(values: Sequence[float]) -> dict[float, float]:
    """Return, for each value, the median of the others."""
    ordered = sorted(values)
    low, high = (len(ordered) - 2) // 2, (len(ordered) - 1) // 2
    return {
        value: (ordered[low + (low >= at)] + ordered[high + (high >= at)]) / 2
        for at, value in enumerate(ordered)
    }


def _compare(means: np.ndarray, counts: np.ndarray, spread: float) -> tuple[int, int] | bool:
    """Return a class of the site and the peer's class that it resembles, or else whether the two
    sites clearly agree. Means are whitened, and `spread` is one example's squared distance."""
    (own, peer), variances = means, 1 / np.maximum(counts, 1)
    shared, agrees = np.flatnonzero(counts.all(0)).tolist(), False
    for a, b in combinations(shared, 2):
        ours, theirs = own[a] - own[b], peer[a] - peer[b]
        lengths = np.array([theirs @ theirs, ours @ ours])
        error = _STANDARD_ERRORS * np.sqrt(lengths @ variances[:, [a, b]].sum(1))
        if ours @ theirs < min(-error, _REVERSED_COSINE * np.sqrt(lengths.prod())):
            return a, b
        agrees |= bool(ours @ theirs > error)
    for a, b in permutations(np.flatnonzero(counts[1]).tolist(), 2):
        if a in shared:
            noise = variances[0, a] + variances[1, [a, b]]
            same, other = np.square(own[a] - peer[[a, b]]).sum(1) - spread * noise
            error = 2 * _STANDARD_ERRORS * np.linalg.norm(peer[a] - peer[b]) * noise.max() ** 0.5
            if other < _MUCH_NEARER * same and same - other > error:
                return a, b
            agrees |= bool(other - same > error)
    return agrees


def _far_off(means: np.ndarray, held: np.ndarray, spread: float) -> dict[int, str]:
    """Return the parts of which every class lies far from that class at the other sites."""
    distances = np.full(held.shape, np.inf)
    for label in np.flatnonzero(held.sum(0) > _LEAST_PEERS):
        own = means[held[:, label], label]
        distances[held[:, label], label] = np.linalg.norm(own - np.median(own, 0), axis=1)
    if not (judged := np.isfinite(distances)).any():
        return {}
    limit = _FAR * max(np.median(distances[judged]), spread**0.5)
    far = np.flatnonzero(judged.any(1) & (distances.min(1) > limit)).tolist()
    return dict.fromkeys(far, "its classes lie far from the other sites', so its sums are left out")
