"""A structure's own linear filters, fitted to its past events. They never leave its gateway.

Structures soften as they are shaken harder, so each filter weighs most the events of a like size.
Signals are (channels, time), in multiples of each channel's scale.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg

from spanwise.federation.layout import Tensors
from spanwise_edge.learning.models.kind import PRIVATE
from spanwise_edge.learning.models.response.events import misfit, octaves_of, peaks

_SIZE_WIDTH = 0.55
"""Of the weights, in the logarithm of the input's peak."""
_LEAST_WEIGHT = 0.005
_DECAYS_KEPT = 9
_LEAD_DECAYS = 5

Event = tuple[np.ndarray, np.ndarray]
"""Inputs and outputs, scaled, with zeros in their gaps."""
_DECAYS = (1 / 48, 1 / 24, 1 / 12, 1 / 6, 1 / 3)
"""As shares of the filter's length."""
_RIDGES = (1e-3, 1e-2, 1e-1, 1.0)
_TRIAL_EVENTS = 12
_WORST_MISFIT = 1.4


class Prior(NamedTuple):
    """A prior on filter weights: they fade over `decay` samples, held to that by `ridge`."""

    decay: float
    ridge: float


def correlations(x: np.ndarray, y: np.ndarray, taps: int, lead: int) -> tuple[np.ndarray, ...]:
    """Return Σ xᵢ(t + lag) xⱼ(t) and Σ yₒ(t + lag − lead) xⱼ(t), for an input of unit energy."""
    length = fft.next_fast_len(x.shape[1] + taps, real=True)
    inputs, outputs = fft.rfft(x, length), fft.rfft(y, length)
    against = inputs.conj() / np.square(x).sum()
    auto = fft.irfft(inputs[:, None] * against, length)
    cross = np.roll(fft.irfft(outputs[:, None] * against, length), lead, axis=-1)
    return auto[..., :taps], cross[..., :taps]


def size_of(x: np.ndarray) -> float:
    return float(np.log(np.abs(x).max() + 1e-12))


def respond(filters: np.ndarray, x: np.ndarray, lead: int) -> np.ndarray:
    """Return the response to `x` of real or complex `filters`, shaped (…, inputs, taps)."""
    length = fft.next_fast_len(x.shape[1] + filters.shape[-1])
    y = fft.ifft((fft.fft(filters, length) * fft.fft(x, length)).sum(-2))
    return (y if np.iscomplexobj(filters) else y.real)[..., lead : lead + x.shape[1]]


@dataclass(frozen=True)
class EventCorrelations:
    """The correlations of a structure's events. The first axis of each array is the event."""

    auto: np.ndarray
    cross: np.ndarray
    sizes: np.ndarray
    lead: int

    def without_event(self, index: int) -> "EventCorrelations":
        """Return a copy without one event. A lone event is kept, since there is no other."""
        if len(self.sizes) == 1:
            return self
        kept = np.arange(len(self.sizes)) != index
        return EventCorrelations(self.auto[kept], self.cross[kept], self.sizes[kept], self.lead)

    def of_inputs(self, kept: np.ndarray) -> "EventCorrelations":
        return replace(self, auto=self.auto[:, kept][:, :, kept], cross=self.cross[:, :, kept])

    def weights(self, size: float) -> np.ndarray:
        distance = self.sizes - np.clip(size, self.sizes.min(), self.sizes.max())
        weights = np.exp(-0.5 * (distance / _SIZE_WIDTH) ** 2) + _LEAST_WEIGHT
        return weights / weights.max()

    def filters(self, size: float, prior: Prior) -> np.ndarray:
        """Solve for the filters (outputs, inputs, taps) of an event of this size."""
        outputs, inputs, taps = self.cross.shape[1:]
        used = min(taps, self.lead + round(_DECAYS_KEPT * prior.decay))
        weights = self.weights(size)
        auto = np.tensordot(weights, self.auto[..., :used], 1)
        cross = np.tensordot(weights, self.cross[..., :used], 1)
        normal = np.block(
            [
                [linalg.toeplitz(auto[i, j], auto[j, i]) for i in range(inputs)]
                for j in range(inputs)
            ]
        )
        lags = np.arange(used) - self.lead
        fading = np.exp(np.maximum(lags / prior.decay, -lags * _LEAD_DECAYS / (self.lead + 1)))
        # Each input is held in proportion to its own power, so that a weak one still counts.
        power = auto[..., 0].diagonal() / weights.sum() + 1e-9
        normal[np.diag_indices_from(normal)] += prior.ridge * np.outer(power, fading).ravel()
        factor = linalg.cho_factor(normal.T, overwrite_a=True, check_finite=False)
        solved = linalg.cho_solve(factor, cross.reshape(outputs, -1).T, check_finite=False)
        return np.pad(solved.T.reshape(outputs, inputs, used), [(0, 0), (0, 0), (0, taps - used)])


@dataclass(frozen=True)
class History:
    """A structure's past events, along the first axis of each array but `prior` and `worth`."""

    marks: np.ndarray
    auto: np.ndarray
    cross: np.ndarray
    input_peaks: np.ndarray
    output_peaks: np.ndarray
    octaves: np.ndarray
    prior: np.ndarray
    misfits: np.ndarray
    """The linear path's leave-one-out misfits on some events. Empty if there is only one."""
    peak_ratios: np.ndarray
    """The measured peak over the predicted one, in those trials."""
    worth: np.ndarray
    """The mean R² that those trials lose without each input."""

    @classmethod
    def of(cls, events: Sequence[Event], taps: int, lead: int) -> "History":
        pairs = [correlations(x, y, taps, lead) for x, y in events]
        auto, cross = (np.array(each, np.float32) for each in zip(*pairs, strict=True))
        sizes = np.array([size_of(x) for x, _ in events])
        trials = _Trials(events, EventCorrelations(auto, cross, sizes, lead))
        prior = _best_prior(lambda prior: trials.misfits(prior).mean(), taps, len(events))
        ratios = [peaks(y) / (peaks(predicted) + 1e-12) for y, predicted in trials.run(prior)]
        return cls(
            np.array([mark_of(x) for x, _ in events], np.int64),
            auto,
            cross,
            np.array([peaks(x) for x, _ in events]),
            np.array([peaks(y) for _, y in events]),
            np.array([octaves_of(x) for x, _ in events]),
            np.array(prior),
            trials.misfits(prior),
            np.reshape(ratios, (-1, cross.shape[1])),
            trials.worth(prior),
        )

    def filters(self, x: np.ndarray, size: float, lead: int) -> tuple[np.ndarray, float]:
        """Return the filters for events of `size`, and the size that they really stand for.

        A past event is left out of its own filters, so that training sees errors of the size that
        new events will bring.
        """
        sizes = np.log(self.input_peaks.max(axis=1))
        evidence = EventCorrelations(self.auto, self.cross, sizes, lead)
        for index in np.flatnonzero(self.marks == mark_of(x))[::-1]:
            evidence = evidence.without_event(index)
        fitted = np.average(evidence.sizes, weights=evidence.weights(size))
        return evidence.filters(size, Prior(*self.prior)), float(fitted)

    def tensors(self, structure: str) -> Tensors:
        return {_name(structure, f.name): getattr(self, f.name) for f in fields(self)}

    @classmethod
    def within(cls, private: Mapping[str, np.ndarray], structure: str) -> "History | None":
        if _name(structure, "marks") not in private:
            return None
        return cls(*(private[_name(structure, f.name)] for f in fields(cls)))


def mark_of(x: np.ndarray) -> int:
    return zlib.crc32(x.astype(np.float32).tobytes())


def _name(structure: str, field: str) -> str:
    return f"{PRIVATE}history/{structure}/{field}"


class _Trials:
    """Predicts events of every size, each from the others."""

    def __init__(self, events: Sequence[Event], evidence: EventCorrelations) -> None:
        self._events, self._evidence = events, evidence
        count = min(len(events), _TRIAL_EVENTS) if len(events) > 1 else 0
        places = np.linspace(0, len(events) - 1, count).round().astype(int)
        self._chosen = np.argsort(evidence.sizes)[places]
        self._inputs = np.arange(evidence.auto.shape[1])

    def run(self, prior: Prior, kept: np.ndarray | None = None) -> list[Event]:
        """Return the measured and the predicted outputs of each trial."""
        kept = self._inputs if kept is None else kept
        evidence, results = self._evidence.of_inputs(kept), []
        for index in self._chosen:
            x, y = self._events[index]
            filters = evidence.without_event(index).filters(evidence.sizes[index], prior)
            results.append((y, respond(filters, x[kept], evidence.lead)))
        return results

    def misfits(self, prior: Prior, kept: np.ndarray | None = None) -> np.ndarray:
        found = [misfit(y, predicted) for y, predicted in self.run(prior, kept)]
        return np.reshape(found, (-1, self._evidence.cross.shape[1])).clip(max=_WORST_MISFIT)

    def worth(self, prior: Prior) -> np.ndarray:
        if not len(self._chosen):
            return np.empty(0)
        whole = self._r2(prior, self._inputs)
        return np.array([whole - self._r2(prior, np.delete(self._inputs, i)) for i in self._inputs])

    def _r2(self, prior: Prior, kept: np.ndarray) -> float:
        """Return the trials' mean R² with these inputs, each counted as 0 at least."""
        return 1 - np.square(self.misfits(prior, kept).clip(max=1)).mean() if len(kept) else 0.0


def _best_prior(error: Callable[[Prior], float], taps: int, events: int) -> Prior:
    """Find the prior of least error, going downhill from short filters, which solve fastest."""
    if events == 1:
        return Prior(_DECAYS[2] * taps, _RIDGES[1])
    error = cache(error)
    grid = {
        (row, column): Prior(decay * taps, ridge)
        for row, decay in enumerate(_DECAYS)
        for column, ridge in enumerate(_RIDGES)
    }
    at = (1, 2)
    while True:
        near = [place for place in grid if abs(place[0] - at[0]) + abs(place[1] - at[1]) <= 1]
        best = min(near, key=lambda place: (error(grid[place]), place != at))
        if best == at:
            return grid[at]
        at = best
