"""Sums of fixed features, and the linear head that is solved from them.

The head is linear discriminant analysis with shrinkage (Friedman, 1989), with equal priors. Sums
add up across sites and tiers, so it is the head that pooled data would give.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.layout import STATISTICS, Layout, Tensors

WEIGHT, BIAS = "head.weight", "head.bias"
FEWEST_RECORDINGS = 5
"""No statistic, nor change in one, leaves a site for fewer."""
MOST_FEATURES = 4096
"""The scatter of so many takes 34 MB."""
NEVER = 30.0
"""A class with no examples has a logit this far below the mean of the others."""

COUNTS, TOTALS, SCATTER = (f"{STATISTICS}{name}" for name in ("counts", "sums", "scatter"))
_LEAST_VARIANCE = 1e-3
"""As a share of the mean variance, so that a constant feature cannot blow up."""
_SHRINKAGE = 1.5
"""Correlations count for half when there are this many examples for each feature."""
_LEAST_SHRINKAGE = 0.05
_ROUNDING = 1e-4
_ROWS_AT_ONCE = 4096


def layout(parts: int, classes: int, features: int) -> Layout:
    """Return the layout in which sums travel. Of the scatter, that is the upper triangle."""
    shapes = {COUNTS: (parts, classes), TOTALS: (parts, classes, features)}
    return Layout(shapes | {SCATTER: (features * (features + 1) // 2,)})


@dataclass(frozen=True)
class Sums:
    """The sums of some parts of a fleet. A part is a site, or sites that were summed unseen."""

    counts: np.ndarray
    """The examples of each class, shaped (parts, classes)."""
    totals: np.ndarray
    """The sum of their features, shaped (parts, classes, features)."""
    scatter: np.ndarray
    """Σ (x − m)(x − m)ᵀ over all parts, where m is the mean of x's class in its own part."""

    @classmethod
    def zeros(cls, parts: int, classes: int, features: int) -> "Sums":
        totals = np.zeros((parts, classes, features))
        return cls(np.zeros((parts, classes)), totals, np.zeros((features, features)))

    @classmethod
    def of_rows(
        cls, features: np.ndarray, targets: np.ndarray, weights: np.ndarray, classes: int
    ) -> "Sums":
        """Return one part's sums. The `weights` of one example's rows add up to 1."""
        members = (targets == np.arange(classes)[:, None]) * weights
        runs = [slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(features), _ROWS_AT_ONCE)]
        sums = cls.zeros(1, classes, features.shape[1])
        sums.counts[0] = members.sum(1).round()
        sums.totals[0] = sum(members[:, run] @ features[run].astype(float) for run in runs)
        for run in runs:
            centred = (features[run] - sums.means[0, targets[run]]) * np.sqrt(weights[run, None])
            sums.scatter[:] += centred.T @ centred
        return sums

    @classmethod
    def of_vector(cls, vector: np.ndarray, shape: Layout) -> "Sums":
        tensors = shape.split(vector.astype(float))
        size = tensors[TOTALS].shape[-1]
        upper = np.zeros((size, size))
        upper[_upper(size)] = tensors[SCATTER]
        return cls(tensors[COUNTS], tensors[TOTALS], upper + np.triu(upper, 1).T)

    def vector(self) -> np.ndarray:
        triangle = self.scatter[_upper(len(self.scatter))]
        tensors = {COUNTS: self.counts, TOTALS: self.totals, SCATTER: triangle}
        return layout(*self.totals.shape).flatten(tensors)

    @cached_property
    def means(self) -> np.ndarray:
        return self.totals / np.maximum(self.counts, 1)[..., None]

    def widened(self, classes: int) -> "Sums":
        """Return these sums for a task that has since gained classes."""
        none, more = (0, 0), (0, classes - self.counts.shape[1])
        counts, totals = np.pad(self.counts, (none, more)), np.pad(self.totals, (none, more, none))
        return Sums(counts, totals, self.scatter)

    def beside(self, other: "Sums") -> "Sums":
        """Return the parts of both."""
        counts = np.concatenate([self.counts, other.counts])
        totals = np.concatenate([self.totals, other.totals])
        return Sums(counts, totals, self.scatter + other.scatter)

    def plus(self, other: "Sums", sign: int = 1) -> "Sums":
        """Add each value. That pools the data only for sums `about_zero`, or of other classes."""
        counts, totals = self.counts + sign * other.counts, self.totals + sign * other.totals
        return Sums(counts, totals, self.scatter + sign * other.scatter)

    def about_zero(self) -> "Sums":
        """Return these sums with Σ xxᵀ in place of the scatter."""
        return replace(self, scatter=self.scatter + self._scatter_of(self.means))

    def about_means(self) -> "Sums":
        """Undo `about_zero`."""
        return replace(self, scatter=self.scatter - self._scatter_of(self.means))

    def pooled(self, left_out: Sequence[int] = ()) -> "Sums":
        """Return one part that holds all the others, but for the class sums of those `left_out`.

        Their scatter cannot be told from the rest, so it stays, scaled to the examples that do.
        """
        counts, totals = self.counts.copy(), self.totals.copy()
        counts[list(left_out)], totals[list(left_out)] = 0, 0
        kept = Sums(counts, totals, self.scatter * counts.sum() / max(self.counts.sum(), 1))
        one = Sums(counts.sum(0, keepdims=True), totals.sum(0, keepdims=True), kept.scatter)
        return replace(one, scatter=kept.scatter + kept._scatter_of(kept.means - one.means))

    def covariance(self) -> np.ndarray:
        """Return the covariance within classes, shrunk towards its diagonal.

        The fewer examples there are for each feature, the less the correlations count.
        """
        examples, size = max(self.counts.sum(), 1), len(self.scatter)
        shrinkage = max(_SHRINKAGE * size / (_SHRINKAGE * size + examples), _LEAST_SHRINKAGE)
        variances = self.scatter.diagonal().clip(min=0) / examples
        floor = _LEAST_VARIANCE * variances.mean() + _ROUNDING**2 * self._mean_square() + 1e-12
        covariance = (1 - shrinkage) / examples * self.scatter
        np.fill_diagonal(covariance, variances + floor)
        return covariance

    def check(self) -> None:
        """Refuse sums that no data could have given."""
        if (self.counts < 0).any() or self.totals[self.counts == 0].any():
            raise BadInput("a class has a negative count, or a sum but no examples")
        slack = _ROUNDING * (
            self.scatter.diagonal().mean() + self.counts.sum() * self._mean_square()
        )
        try:
            np.linalg.cholesky(self.scatter + (slack + 1e-12) * np.eye(len(self.scatter)))
        except np.linalg.LinAlgError:
            raise BadInput("the scatter has a negative variance, which no data gives") from None

    def _mean_square(self) -> float:
        return float((self.totals * self.means).mean(-1).sum() / max(self.counts.sum(), 1))

    def _scatter_of(self, offsets: np.ndarray) -> np.ndarray:
        rows = (offsets * np.sqrt(self.counts)[..., None]).reshape(-1, len(self.scatter))
        return rows.T @ rows


def solve(sums: Sums, left_out: Sequence[int] = ()) -> Tensors:
    """Return the head's tensors. A class with no examples is never the answer."""
    pooled = sums.pooled(left_out)
    means, held = pooled.means[0], pooled.counts[0] > 0
    weight, bias = np.zeros(means.shape), np.full(len(means), -NEVER)
    if held.any():
        centre = means[held].mean(0)
        offsets = means[held] - centre
        weight[held] = np.linalg.solve(pooled.covariance(), offsets.T).T
        bias[held] = -(weight[held] * (centre + offsets / 2)).sum(1)
        bias[held] -= bias[held].mean()
    return {WEIGHT: weight.astype("f4"), BIAS: bias.astype("f4")}


def with_classes(tensors: Tensors, classes: int, below: float = NEVER) -> Tensors:
    """Return a model whose head has gained classes, each `below` the mean of the others' logits."""
    if BIAS not in tensors or (gained := classes - len(tensors[BIAS])) <= 0:
        return tensors
    weight = np.pad(tensors[WEIGHT], ((0, gained), (0, 0)), "mean")
    bias = np.pad(tensors[BIAS], (0, gained), constant_values=tensors[BIAS].mean() - below)
    return tensors | {WEIGHT: weight, BIAS: bias}


def _upper(size: int) -> np.ndarray:
    return ~np.tri(size, k=-1, dtype=bool)
