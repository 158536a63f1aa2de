"""Sums under differential privacy: the noise that a site adds, and how the cloud allows for it.

A release is one Gaussian mechanism over counts, totals and second moments (Dwork et al., 2014,
"Analyze Gauss"). No row is longer than 1, and the weights of a unit's rows add up to 1. So a unit
moves each of the three by a length of 1 at most.
"""

import math
from dataclasses import replace

import numpy as np

from spanwise.federation import noise
from spanwise.federation.layout import Tensors
from spanwise.federation.sums import BIAS, Sums
from spanwise.federation.tasks.privacy import VOTES_SHARE, Privacy

_COUNTS_SHARE, _TOTALS_SHARE, _MOMENTS_SHARE = 0.1, 0.65, 0.25
"""Of a release's budget."""
_MOST_CORRECTION = 5.0
"""In logits. A class that needs more is mostly noise, and may have no examples at all."""


def release(
    rows: np.ndarray, targets: np.ndarray, units: np.ndarray, classes: int, spread: float
) -> Sums:
    """Return noised sums about zero. `spread` is the noise of one value with the whole budget.

    `units` numbers each row's file or group. A row that is not finite counts as zeros.
    """
    rows = np.where(np.isfinite(rows).all(1, keepdims=True), rows, 0).astype(float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1)
    weights = 1 / np.bincount(units)[units]
    members = (targets == np.arange(classes)[:, None]) * weights

    def noised(values: np.ndarray, share: float) -> np.ndarray:
        return values + spread / math.sqrt(share) * noise.gaussian(values.size).reshape(
            values.shape
        )

    counts, totals = noised(members.sum(1), _COUNTS_SHARE), noised(members @ rows, _TOTALS_SHARE)
    moments = noised(rows.T * weights @ rows, _MOMENTS_SHARE)
    return Sums(counts[None], totals[None], (moments + moments.T) / 2)


def repaired(noised: Sums, spread: float) -> Sums:
    """Return noised sums as ones that data could have given, with their scatter about the means.

    Every variance gains half of the most that the noise could take from it, so that the head does
    not lean on a direction that only looks quiet.
    """
    counts = noised.counts.round().clip(min=0)
    sums = Sums(counts, noised.totals * (counts > 0)[..., None], noised.scatter).about_means()
    variances, axes = np.linalg.eigh(sums.scatter)
    largest_noise = spread * math.sqrt(2 * len(axes) / _MOMENTS_SHARE)
    return replace(sums, scatter=axes * (variances.clip(min=0) + largest_noise / 2) @ axes.T)


def corrected(head: Tensors, sums: Sums, sites: int, privacy: Privacy) -> Tensors:
    """Return a head that was solved from noised sums, without its bias against rare classes.

    Noise moves a class's mean away from the examples, by more the fewer they are. This takes each
    site to have made one release, so it corrects too little where they made more.
    """
    assert privacy.epsilon is not None
    share = (1 - VOTES_SHARE) * _TOTALS_SHARE
    variance = sites / share / noise.separation(privacy.epsilon, privacy.delta) ** 2
    pooled = sums.pooled()
    precision = np.trace(np.linalg.inv(pooled.covariance()))
    lost = variance * precision / pooled.counts[0].clip(min=1) ** 2 / 2
    return head | {BIAS: (head[BIAS] + lost.clip(max=_MOST_CORRECTION)).astype("f4")}
