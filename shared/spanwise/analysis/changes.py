"""Compares the modes of a structure before and after, and says where it changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import chdtri

from spanwise.analysis.layouts import Layout, ModelModes, UniformModel
from spanwise.signals.modes import Mode
from spanwise.signals.ssi import mac

MOST_SHIFT, LEAST_MAC = 0.2, 0.7
"""Two modes are the same one within this change of log frequency, and from this MAC on."""
FALSE_CHANGE_CHANCE = 1e-3
STD_MARGIN = 1.3  # the deviations are first order, and the errors of one shape are not independent
LEAST_SHIFT_STD, LEAST_SHAPE_STD = 5e-4, 2e-3
LEAST_RING_STD = 0.01
LEAST_EVIDENCE = 12.0
"""A zone must fit better than no change by this much chi-square: chance gives 1 in 1,000."""
LEAST_LEAD = 4.0
"""The best zone must lead the next by this much chi-square: odds of about 7 to 1."""
SENSOR_SHARE = 0.7
LEAST_FALL, FALL_STDS = 0.01, 3
_LOSSES = np.geomspace(0.01, 0.65, 24).round(3).tolist()
_UNCHANGED = "the modes differ by no more than temperature and chance explain"


@dataclass(frozen=True)
class Location:
    """Where a structure changed. With no `sensors` and no `zone`, `reason` says why not."""

    sensors: tuple[str, ...] = ()
    """The channels whose part in the shapes changed most. Damage need not lie next to them."""
    zone: str | None = None
    loss: float | None = None
    """The share of its stiffness that the zone seems to have lost: a rough figure."""
    reason: str = ""

    def describe(self) -> str:
        """Return where it changed, or why that cannot be told, in one or two sentences."""
        shapes = f"The shapes changed most at {', '.join(self.sensors)}. " if self.sensors else ""
        if self.zone:
            return f"{shapes}The likeliest zone is {self.zone}, about {self.loss:.0%} weaker."
        if shapes:
            return f"{shapes}No zone can be named: {self.reason}."
        return f"Where it changed cannot be told: {self.reason}."


@dataclass(frozen=True)
class FrequencyChange:
    before_hz: float
    after_hz: float
    change: float
    """The change, as a share of the frequency before."""
    change_std: float


class _Change(NamedTuple):
    """The changes of the paired modes, as (modes, 1 + channels): log frequency, then shape."""

    values: np.ndarray
    stds: np.ndarray


class _Fit(NamedTuple):
    """The model that suits the earlier modes, and how far the later ones are from any of its."""

    model: UniformModel
    scores: Callable[[ModelModes], np.ndarray]
    """In standard deviations."""
    freedom: int


def pair_modes(before: Sequence[Mode], after: Sequence[Mode]) -> list[tuple[Mode, Mode]]:
    """Return the modes that are in both lists, by frequency and shape. Tones are left out."""
    before, after = ([mode for mode in modes if not mode.tone] for modes in (before, after))
    if not before or not after:
        return []
    shifts = np.abs(np.log([[new.hz / old.hz for new in after] for old in before]))
    shapes = np.array([mode.shape for mode in after]).T
    macs = np.array([mac(np.array(old.shape), shapes) for old in before])
    costs = np.where((shifts < MOST_SHIFT) & (macs > LEAST_MAC), shifts + 1 - macs, 10)
    pairs = zip(*_cheapest_pairs(costs), strict=True)
    return [(before[old], after[new]) for old, new in pairs if costs[old, new] < 10]


def _cheapest_pairs(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve the assignment problem, without `scipy.optimize`, which takes 12 MB more to import."""
    # Whole numbers, since the solver can loop on rounding errors; and a zero would be no edge.
    weights = sparse.csr_array(np.round(1e9 * (costs + 1)))
    return sparse.csgraph.min_weight_full_bipartite_matching(weights)


def frequency_changes(before: Sequence[Mode], after: Sequence[Mode]) -> list[FrequencyChange]:
    return [
        FrequencyChange(
            old.hz, new.hz, new.hz / old.hz - 1, float(np.hypot(old.hz_std, new.hz_std) / old.hz)
        )
        for old, new in pair_modes(before, after)
    ]


def largest_fall(changes: Sequence[FrequencyChange]) -> FrequencyChange | None:
    """Return the frequency that fell most, if any fell by more than its scatter explains."""
    clear = [c for c in changes if -c.change > max(LEAST_FALL, FALL_STDS * c.change_std)]
    return min(clear, key=lambda each: each.change, default=None)


def locate(
    before: Sequence[Mode],
    after: Sequence[Mode],
    channels: Sequence[str],
    layout: Layout | None = None,
) -> Location:
    """Return the channels that changed most and, given a layout, the zone that lost stiffness.

    A shift that all frequencies share is put down to temperature, and is no evidence.
    """
    if layout and layout.form == "ring":
        return _zone(layout, _ring_fit(layout, channels, before, after))
    if not (pairs := pair_modes(before, after)):
        return Location(reason="no mode was found both before and after")
    change = _change(pairs)
    scores = _scores(change.values, change.stds)
    freedom = max(len(pairs) * len(channels) - 1, 1)
    has_changed = np.sum(scores**2) >= chdtri(freedom, FALSE_CHANGE_CHANCE)
    found = Location(reason="there is no layout to name a zone by")
    if layout:  # one pattern of change shows in less data than any change at all does
        found = _zone(layout, _paired_fit(layout, channels, [old for old, _ in pairs], change))
    if not has_changed:
        return found if found.zone else Location(reason=_UNCHANGED)
    each = np.sum(scores[:, 1:] ** 2, axis=0)
    # Two channels have only their ratio, which cannot say which of them moved.
    if len(channels) > 2 and each.max() > chdtri(len(pairs), FALSE_CHANGE_CHANCE / len(each)):
        most = [row for row in np.argsort(-each) if each[row] > SENSOR_SHARE * each.max()]
        return replace(found, sensors=tuple(channels[row] for row in most))
    return found


def _change(pairs: list[tuple[Mode, Mode]]) -> _Change:
    values, stds = [], []
    for old, new in pairs:
        shift_std = np.hypot(old.hz_std, new.hz_std) / old.hz
        # The largest value is 1 by definition, so its error shows in all the others.
        variances = np.square([old.shape_std, new.shape_std]).sum(axis=0)
        variances[np.argmax(old.shape)] = variances.sum() / max(len(variances) - 1, 1)
        shape_std = np.sqrt(variances) / linalg.norm(old.shape)
        turn = _turn(np.array([old.shape]), np.array([new.shape]))[0]
        values.append([np.log(new.hz / old.hz), *turn])
        stds.append([np.hypot(shift_std, LEAST_SHIFT_STD), *np.hypot(shape_std, LEAST_SHAPE_STD)])
    return _Change(np.array(values), STD_MARGIN * np.array(stds))


def _turn(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the change of each row of shapes, once all have unit length and agree in sign."""
    old, new = (s / np.maximum(linalg.norm(s, axis=1, keepdims=True), 1e-12) for s in (old, new))
    return new * np.sign(np.sum(old * new, axis=1, keepdims=True)) - old


def _scores(values: np.ndarray, stds: np.ndarray) -> np.ndarray:
    """Return the changes in standard deviations, less the shift that all frequencies share."""
    scores = values / stds
    scores[:, 0] -= np.average(values[:, 0], weights=stds[:, 0] ** -2) / stds[:, 0]
    return scores


def _zone(layout: Layout, fit: _Fit | None) -> Location:
    """Weaken each zone of the layout's model in turn, and keep the one that fits the change."""
    if fit is None:
        return Location(reason="the measured modes are not those of the layout")

    def misfit(zone: str | None = None, loss: float = 0) -> float:
        # The logarithm keeps one wrongly paired mode from deciding.
        return float(np.sum(6 * np.log1p(fit.scores(fit.model.modes(zone, loss)) ** 2 / 5)))

    (best, loss, zone), (second, _, other), *_ = sorted(
        min((misfit(zone, loss), loss, zone) for loss in _LOSSES) for zone in layout.zones
    )
    unchanged, by_chance = misfit(), chdtri(fit.freedom, FALSE_CHANGE_CHANCE)
    if unchanged - best < LEAST_EVIDENCE or best > max(unchanged / 2, by_chance):
        unexplained = "a loss of stiffness in one zone does not explain it"
        return Location(reason=_UNCHANGED if unchanged < by_chance else unexplained)
    if second - best < LEAST_LEAD:
        return Location(reason=f"{zone} and {other} explain it about equally well")
    return Location(zone=zone, loss=loss)


def _paired_fit(
    layout: Layout, channels: Sequence[str], modes: list[Mode], change: _Change
) -> _Fit | None:
    """Compare each mode's change of frequency and shape with that of the model's."""
    shapes = np.array([mode.shape for mode in modes])
    fits = []
    for model in layout.models(channels):
        sound = model.modes()
        unlike = 1 - np.array([mac(shape, sound.shapes.T) for shape in shapes])
        fits.append((*_identify(modes, unlike, sound), sound, model))
    _, found, numbers, sound, model = min(fits, key=lambda fit: fit[0])
    signs = np.sign(np.sum(shapes[found] * sound.shapes[numbers], axis=1, keepdims=True))

    def scores(weak: ModelModes) -> np.ndarray:
        turns = signs * _turn(sound.shapes[numbers], weak.shapes[numbers])
        expected = np.c_[np.log(weak.hz / sound.hz)[numbers], turns]
        return _scores(change.values[found] - expected, change.stds[found])

    return _Fit(model, scores, max(len(found) * len(channels) - 1, 1)) if len(found) else None


def _ring_fit(
    layout: Layout, channels: Sequence[str], before: Sequence[Mode], after: Sequence[Mode]
) -> _Fit | None:
    """Compare each later shape with the plane of the model's pair of modes.

    Any mixture of a ring's pair is a mode, so only what leaves their plane is evidence. How far
    the earlier shapes lie from it shows the error of the model and of the measurement together.
    """
    before, after = ([mode for mode in modes if not mode.tone] for modes in (before, after))
    if len(channels) < 3 or len(before) < 2 or not after:
        return None
    fits = []
    for model in layout.models(channels):
        apart = _off_planes(before, sound := model.modes())
        fits.append((*_identify(before, apart, sound), apart, sound, model))
    _, found, numbers, apart, sound, model = min(fits, key=lambda fit: fit[0])
    if len(found) < 2:
        return None
    std = np.hypot(np.sqrt(np.mean(apart[found, numbers] ** 2)), LEAST_RING_STD)
    shifts = np.abs(np.log([[new.hz / before[old].hz for old in found] for new in after]))
    rows = np.flatnonzero(shifts.min(axis=1) < MOST_SHIFT / 2)
    columns = numbers[shifts.argmin(axis=1)[rows]]
    freedom = max(len(rows) * (len(channels) - 2), 1)
    return _Fit(model, lambda weak: _off_planes(after, weak)[rows, columns] / std, freedom)


def _off_planes(modes: list[Mode], model: ModelModes) -> np.ndarray:
    """Return the sine of the angle from each shape to the plane of each model mode's pair."""
    shapes = np.array([mode.shape for mode in modes])
    shapes /= linalg.norm(shapes, axis=1, keepdims=True)
    planes = np.linalg.qr(model.shapes.reshape(-1, 2, shapes.shape[1]).swapaxes(1, 2))[0]
    within = np.sum((shapes @ planes) ** 2, axis=2).T
    return np.repeat(np.sqrt(np.maximum(1 - within, 0)), 2, axis=1)


def _identify(
    modes: list[Mode], unlike: np.ndarray, model: ModelModes
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return how badly a model fits the modes at its best scale, and which of each are paired."""
    ratios = np.log([mode.hz for mode in modes])[:, None] - np.log(model.hz)
    fits = []
    for scale in ratios[:2, :4].ravel():
        costs = np.minimum(np.abs(ratios - scale) / MOST_SHIFT + unlike / (1 - LEAST_MAC), 1)
        found, numbers = _cheapest_pairs(costs)
        paired = costs[found, numbers] < 1
        skipped = numbers[paired].max(initial=0) + 1 - paired.sum()
        fits.append((costs[found, numbers].sum() + 0.1 * skipped, found[paired], numbers[paired]))
    return min(fits, key=lambda fit: fit[0])
