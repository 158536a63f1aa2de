"""Codecs that send only the largest values, quantised, with the gaps between them."""

import math

import numpy as np

from spanwise.federation.codecs import int8
from spanwise.federation.codecs.int8 import CodecSettings
from spanwise.federation.layout import Layout, Tensors

_SKIP = 255
"""A gap byte that passes over this many places and names none."""
_SAMPLE = 1 << 16
_CACHED = 1 << 16


def top_k(vector: np.ndarray, layout: Layout, settings: CodecSettings) -> Tensors:
    return encode(vector, largest(vector, math.ceil(settings.keep * len(vector))), settings.bits)


def threshold(vector: np.ndarray, layout: Layout, settings: CodecSettings) -> Tensors:
    """Send the values above a threshold.

    It is in root mean squares, so that it suits any model and learning rate.
    """
    least = settings.threshold * float(np.linalg.norm(vector)) / math.sqrt(len(vector))
    return encode(vector, _at_least(vector, least), settings.bits)


def encode(vector: np.ndarray, places: np.ndarray, bits: int) -> Tensors:
    skips, rests = np.divmod(np.diff(places, prepend=-1) - 1, _SKIP)
    gaps = np.full(len(places) + int(skips.sum()), _SKIP, np.uint8)
    gaps[np.cumsum(skips + 1) - 1] = rests
    return {"gaps": int8.pack(gaps)} | int8.quantise(vector[places], bits)


def decode(arrays: Tensors, layout: Layout) -> np.ndarray:
    return restore(arrays, layout.trained)


def restore(arrays: Tensors, size: int) -> np.ndarray:
    gaps = np.frombuffer(int8.unpack(arrays["gaps"], size), np.uint8)
    named = gaps != _SKIP
    places = np.cumsum(gaps + named, dtype=np.int64)[named] - 1
    vector = np.zeros(size, "<f4")
    vector[places] = int8.restore(arrays, len(places))
    return vector


def largest(vector: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the `count` largest magnitudes, in order, zeros left out.

    A sample gives a floor that a few more than `count` pass, so only those are partitioned.
    """
    floor = 0.0
    if len(vector) > 4 * _SAMPLE:
        sample = np.abs(vector[np.random.default_rng(0).integers(len(vector), size=_SAMPLE)])
        floor = float(np.quantile(sample, max(0.0, 1 - 1.2 * count / len(vector) - 1e-3)))
    places = _at_least(vector, floor)
    if len(places) < count and floor:
        places = _at_least(vector, 0.0)
    if len(places) <= count:
        return places
    chosen = np.zeros(len(places), bool)
    chosen[np.argpartition(np.abs(vector[places]), -count)[-count:]] = True
    return places[chosen]


def _at_least(vector: np.ndarray, least: float) -> np.ndarray:
    least = max(least, float(np.finfo(np.float32).tiny))
    return np.concatenate(
        [
            np.flatnonzero(np.abs(vector[start : start + _CACHED]) >= least) + start
            for start in range(0, len(vector) or 1, _CACHED)
        ]
    )
