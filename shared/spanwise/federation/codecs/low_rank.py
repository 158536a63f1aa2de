"""Each large tensor as the product of two thin matrices, as in PowerSGD (Vogels, Karimireddy and
Jaggi, 2019). The rest, which is too small or too thin to gain, is only quantised."""

import math
from collections.abc import Iterator

import numpy as np

from spanwise.federation.codecs import int8, sparse
from spanwise.federation.codecs.int8 import CodecSettings
from spanwise.federation.layout import Layout, Tensors

MOST_RANK = 256
"""Sums of this many products of bytes stay below 2²⁴, where float32 is exact. A matrix product
then has the same bits in whatever order a machine adds it up."""
_POWER_STEPS = 2


def encode(vector: np.ndarray, layout: Layout, settings: CodecSettings) -> Tensors:
    return encode_at(vector, layout, settings.rank, settings.bits, len(vector))


def encode_at(vector: np.ndarray, layout: Layout, rank: int, bits: int, most_rest: int) -> Tensors:
    """Factorise the large tensors, and send the largest `most_rest` of the other values."""
    random = np.random.default_rng(0)
    levels, scales, others = [np.empty((0, rank), np.int8)], [], [vector[:0]]
    for span, rows in _matrices(layout, rank):
        if not rows:
            others.append(vector[span])
            continue
        factors = _factorise(vector[span].reshape(rows, -1), rank, random)
        steps = [_step(factor, bits) for factor in factors]
        levels += [
            np.rint(f / step).astype(np.int8) for f, step in zip(factors, steps, strict=True)
        ]
        scales.append(steps[0] * steps[1])
    rest = np.concatenate(others)
    return sparse.encode(rest, sparse.largest(rest, most_rest), bits) | {
        "rank": np.array([rank], np.int32),
        "factors": int8.pack(np.concatenate(levels)),
        "factor_scales": np.array(scales, np.float32),
    }


def decode(arrays: Tensors, layout: Layout) -> np.ndarray:
    rank = arrays["rank"].item()
    if not isinstance(rank, int) or not 1 <= rank <= MOST_RANK:
        raise ValueError(f"its rank must be from 1 to {MOST_RANK}")
    factors = np.frombuffer(int8.unpack(arrays["factors"], layout.trained), np.int8)
    levels = factors.reshape(-1, rank).astype(np.float32)
    scales = arrays["factor_scales"].astype(np.float32).reshape(-1)
    matrices = list(_matrices(layout, rank))
    rest = sparse.restore(
        arrays, sum(span.stop - span.start for span, rows in matrices if not rows)
    )
    vector = np.empty(layout.trained, "<f4")
    for span, rows in matrices:
        part = vector[span]
        if not rows:
            part[:], rest = rest[: len(part)], rest[len(part) :]
            continue
        used = rows + len(part) // rows
        np.matmul(levels[:rows], levels[rows:used].T, out=part.reshape(rows, -1))
        part += 0  # whether an empty sum is 0 or -0 depends on the order
        part *= scales[0]
        levels, scales = levels[used:], scales[1:]
    return vector


def _matrices(layout: Layout, rank: int) -> Iterator[tuple[slice, int]]:
    """Yield each trained tensor's span and rows, or 0 rows if factors would not halve it."""
    for name, span in layout.spans.items():
        if span.stop <= layout.trained:
            rows, *others = layout.shapes[name] or (1,)
            columns = math.prod(others)
            yield span, rows if 2 * rank * (rows + columns) < rows * columns else 0


def _factorise(matrix: np.ndarray, rank: int, random: np.random.Generator) -> list[np.ndarray]:
    right = random.standard_normal((matrix.shape[1], rank), np.float32)
    for _ in range(_POWER_STEPS):
        left = np.linalg.qr(matrix @ right)[0]
        right = (left.T @ matrix).T
    # Both factors take the root of each component's size, so that both quantise equally well.
    sizes = np.sqrt(np.maximum(np.linalg.norm(right, axis=0), np.float32(1e-30)))
    return [left * sizes, right / sizes]


def _step(factor: np.ndarray, bits: int) -> float:
    """Return the step at which a factor's packed levels take a little under `bits` each."""
    spread = float(np.sqrt(np.mean(np.square(factor))))
    return max(spread * 2 ** (2.5 - bits), float(np.abs(factor).max()) / 127, 1e-15)
