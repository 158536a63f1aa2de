"""Covariance-driven stochastic subspace identification (SSI) of one band of frequencies.

The block Hankel matrix of output covariances is weighted by canonical variate analysis, so its
singular values are correlations between past and future that can be tested against chance.
Models of rising order are realised from it, and a pole counts if it stays put among them.
Errors are propagated to first order from the scatter between stretches of the record.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, linalg

MAX_REFERENCES = 8
"""More channels than this are reduced to their principal components."""
HANKEL_SIZES = (48, 96, 160)
"""A small matrix fits less noise, so a larger one is used only for a band with many modes."""
SAMPLES_PER_ROW, SAMPLES_PER_FIRST_ROW = 6, 12
"""A short band tries a smaller matrix first, since a large one lets chance hide a broad peak."""
SPARE_ORDERS = 12
"""How far the models go beyond the order that the data supports."""
SAMPLES_PER_SPARE_ORDER = 40
"""A short band has fewer spare orders, since they would fit its noise and split a broad peak."""
STABLE_SHARE = 0.7
CHANCE_MARGIN = 1.15


@dataclass(frozen=True, eq=False)
class Pole:
    """A pole that is stable over model orders. Its frequency counts from the band's lower edge."""

    line: float
    line_std: float
    half_width: float
    """The decay rate over 2π, in spectral lines: damping times frequency."""
    half_width_std: float
    shape: np.ndarray
    """The complex amplitude of each channel."""
    shape_errors: np.ndarray
    """The independent parts of the error of `shape`, as (channels, stretches)."""


@dataclass(frozen=True, eq=False)
class _Model:
    """The eigenvalues of one order's state matrix, with their vectors over future and past lags."""

    values: np.ndarray
    left: np.ndarray
    right: np.ndarray
    shapes: np.ndarray


def stable_poles(
    lines: np.ndarray, scales: np.ndarray, first: float, last: float
) -> tuple[list[Pole], list[tuple[int, complex]]]:
    """Return the stable poles of a band of (channels, lines), and every order's poles.

    Each channel is divided by its scale. The band is shifted down to zero, which keeps decay rates
    and shapes. Stable poles are given from line `first` to `last`. Each of the second list is an
    order, and a line with its half width as the imaginary part.
    """
    signals = fft.irfft(lines)
    count = signals.shape[1]
    signals /= scales[:, None]
    signals /= np.linalg.norm(signals) / np.sqrt(signals.size)
    references = _references(signals, min(MAX_REFERENCES, max(count // 64, 2)))
    sizes = sorted({min(size, count // SAMPLES_PER_ROW) for size in HANKEL_SIZES})
    sizes = sorted({min(sizes[0], count // SAMPLES_PER_FIRST_ROW), *sizes})
    spare = 2 * int(np.clip(count / SAMPLES_PER_SPARE_ORDER, SPARE_ORDERS / 2, SPARE_ORDERS) / 2)
    for size in sizes:
        models = _models(signals, references, max(size // len(references), 3), spare)
        if 2 * len(models) - spare <= size / 3:
            break
    if not models:
        return [], []
    per_radian = count / (2 * np.pi)
    diagram = [
        (len(model.values), per_radian * -1j * np.log(value))
        for model in models
        for value in model.values[model.values.imag > 0]
    ]
    poles = []
    for model, index, scatter in _stable(models[-(spare // 2 + 1) :]):
        log = per_radian * np.log(model.values[index])
        if not first <= log.imag < last:
            continue
        errors, shape_errors = _errors(signals, references, model, index)
        line_std = per_radian * np.hypot(linalg.norm(errors.imag), scatter.imag)
        width_std = per_radian * np.hypot(linalg.norm(errors.real), scatter.real)
        shape = model.shapes[:, index]
        poles.append(Pole(log.imag, line_std, -log.real, width_std, shape, shape_errors))
    return poles, diagram


def mac(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the modal assurance criterion of a shape with another, or with each column of many."""
    norms = np.sum(np.abs(first) ** 2) * np.sum(np.abs(second) ** 2, axis=0)
    return np.abs(first.conj() @ second) ** 2 / np.maximum(norms, 1e-300)


def _references(signals: np.ndarray, most: int) -> np.ndarray:
    """Return the leading principal components, at a cost that is linear in the channels."""
    if len(signals) <= most:
        return signals
    axes = np.random.default_rng(0).normal(size=(len(signals), most))
    for _ in range(4):
        axes = np.linalg.qr(signals @ (signals.T @ axes))[0]
    return axes.T @ signals


def _covariances(later: np.ndarray, earlier: np.ndarray, lags: int) -> np.ndarray:
    """Return the circular covariances at lags 0 to `lags`, as (lags, later, earlier)."""
    count = earlier.shape[1]
    sums = [
        later[:, k:] @ earlier[:, : count - k].T + later[:, :k] @ earlier[:, count - k :].T
        for k in range(lags + 1)
    ]
    return np.array(sums) / count


def _models(signals: np.ndarray, references: np.ndarray, lags: int, spare: int) -> list[_Model]:
    """Return a model of each even order, or none if the past says nothing about the future."""
    covariances = _covariances(references, references, 2 * lags)
    both_ways = np.concatenate([covariances, covariances[:0:-1].transpose(0, 2, 1)])
    size, steps = lags * len(references), np.arange(lags)

    def blocks(lag: np.ndarray) -> np.ndarray:
        return both_ways[lag].transpose(0, 2, 1, 3).reshape(size, size)

    def whitener(lag: np.ndarray) -> np.ndarray:
        matrix = blocks(lag) + 1e-9 * np.trace(covariances[0]) * np.eye(size)
        return linalg.solve_triangular(linalg.cholesky(matrix, True), np.eye(size), lower=True)

    future, past = whitener(steps[:, None] - steps), whitener(steps - steps[:, None])
    hankel, shifted = (blocks(steps[:, None] + steps + first) for first in (1, 2))
    u, correlations, vt = linalg.svd(future @ hankel @ past.T)
    supported = int(np.sum(correlations > _chance(references, past)))
    if not supported:
        return []
    left = (u / np.sqrt(correlations)).T @ future
    right = past.T @ (vt.T / np.sqrt(correlations))
    state = left @ shifted @ right
    with_all = covariances if signals is references else _covariances(signals, references, lags)
    output = np.hstack(list(with_all[1 : lags + 1])) @ right
    models = []
    for order in range(2, min(supported + 1 + spare, size) + 1, 2):
        values, vectors = np.linalg.eig(state[:order, :order])
        lefts, rights = np.linalg.solve(vectors, left[:order]), right[:, :order] @ vectors
        models.append(_Model(values + 0j, lefts, rights, output[:, :order] @ vectors))
    return models


def _chance(references: np.ndarray, past: np.ndarray) -> float:
    """Return the largest canonical correlation that noise of this length and envelope can give."""
    width, count = references.shape
    lags = len(past) // width
    # The whitener's last rows are a prediction error filter.
    taps = past[-width:].reshape(width, lags, width)
    innovations = sum(taps[:, k] @ references[:, lags - 1 - k : count - k] for k in range(lags))
    power = np.sum(np.square(innovations), axis=0)
    power = power[: len(power) // lags * lags].reshape(-1, lags).mean(axis=1)
    # A burst fills few samples, and so averages less than their number suggests.
    share = len(past) / count * np.mean(power**2) / power.mean() ** 2
    # Few channels leave the matrix few independent entries, and so a larger norm.
    norm = np.sqrt(share * (4 + 2 * np.log(lags) / width))
    return float(np.tanh(CHANCE_MARGIN * norm))


def _stable(models: list[_Model]) -> list[tuple[_Model, int, complex]]:
    """Follow each pole of the second model through all, and return those that most of them hold.

    Each is given as the model and index at which it is most like itself in the others, and the
    scatter of its logarithm between the orders.
    """
    found = []
    seeds = models[min(1, len(models) - 1)]
    for value, shape in zip(seeds.values, seeds.shapes.T, strict=True):
        if value.imag <= 0:
            continue
        reach = 0.5 * abs(np.log(abs(value))) + 0.002
        members = []
        for model in models:
            apart = np.abs(np.log(model.values / value)) / reach
            apart += 5 * (1 - mac(shape, model.shapes))
            if apart.min() < 1:
                members.append((model, int(apart.argmin())))
        if len(members) >= STABLE_SHARE * len(models):
            logs = np.log([model.values[index] for model, index in members])
            shapes = np.array([model.shapes[:, index] for model, index in members]).T
            turns = np.sqrt(np.abs([1 - mac(each, shapes) for each in shapes.T]))
            unlike = np.sum(np.abs(logs[:, None] - logs) / reach + turns, axis=1)
            model, index = members[unlike.argmin()]
            found.append((model, index, complex(logs.real.std(), logs.imag.std())))
    return found


def _errors(
    signals: np.ndarray, references: np.ndarray, model: _Model, index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return what each stretch of the record adds to the error of a pole's logarithm and shape.

    With H and H' the Hankel matrix and its shift, an eigenvalue λ with vectors l and r moves by
    l(δH' − λδH)r, and mixes in each other mode j by lⱼ(δH' − λδH)r / (λ − λⱼ).
    """
    width, count = references.shape
    lags, value = len(model.right) // width, model.values[index]
    stretches = int(np.clip(count // (2 * lags), 16, 64))
    length = count // stretches
    used = stretches * length
    wrapped = np.pad(references, [(0, 0), (lags, lags)], "wrap")
    taps = model.right[:, index].reshape(lags, width)
    taps = np.stack([taps.real, taps.imag], axis=1)
    state = sum(taps[k] @ wrapped[:, lags - 1 - k :][:, :used] for k in range(lags))
    state = np.reshape(state, (2, stretches, length)).transpose(1, 2, 0) / used

    def with_state(values: np.ndarray) -> np.ndarray:
        parts = values[:, :used].reshape(len(values), stretches, length).transpose(1, 0, 2)
        sums = (parts @ state @ [1, 1j]).T
        return sums - sums.mean(axis=1, keepdims=True)

    future = np.vstack([with_state(wrapped[:, lags + k :]) for k in range(lags + 1)])
    moves = model.left @ (future[width:] - value * future[:-width])
    gaps = value - model.values
    gaps[index] = np.inf
    return moves[index] / value, with_state(signals) + (model.shapes / gaps) @ moves
