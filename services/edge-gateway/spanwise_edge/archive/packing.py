"""The lossless formats of stored rows, on pcodec (Loncaric et al., 2025, arXiv:2502.06112).

A row of blocks holds one or more consecutive blocks of a stream: their count, the scale to SI, a
header for each, and the samples of all, channel after channel. A row of readings holds the
minimum, mean and maximum of its values, the length of its times, the times, and the values. A row
that is not `packed` is a bare array.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pcodec import ChunkConfig, DeltaSpec, standalone

from spanwise_edge.archive.chunks import POINT, Chunk, sample_type

_BLOCKS = struct.Struct("<Hd")
_HEADER = struct.Struct("<dII")
SUMMARY = struct.Struct("<ddd")
"""The start of a row of readings. It is NaN unless each value is finite and later than the last."""
_POINTS = struct.Struct(f"<{SUMMARY.size}sI")
_ANY = ChunkConfig()
_DIFFERENCES = [
    ChunkConfig(compression_level=6, delta_spec=DeltaSpec.try_consecutive(order))
    for order in range(3)
]
_FEWEST_VALUES, _FEWEST_SAMPLES = 1024, 32
"""The smallest row, and the shortest channel, for which `_config_for` gains anything."""
_TRIED_SAMPLES, _MOST_REPEATS = 1024, 1 / 3


class Header(NamedTuple):
    """What a row says of one of its blocks."""

    start: float
    length: int
    digest: int


class Block(NamedTuple):
    """One stored block. Its samples are (channels, time), in SI."""

    start: float
    rate_hz: float
    samples: np.ndarray


def header_of(block: Chunk) -> Header:
    length = block.samples // len(block.key.channels)
    return Header(block.start, length, int(block.digest))


def pack_blocks(blocks: Sequence[Chunk]) -> bytes:
    """Return the data of one row, for blocks that share their stream, rate and scale."""
    first = blocks[0]
    dtype, channels = sample_type(first.rate_hz or 0), len(first.key.channels)
    samples = np.hstack([np.frombuffer(b.data, dtype).reshape(channels, -1) for b in blocks])
    headers = (_HEADER.pack(*header_of(block)) for block in blocks)
    data = _compress(samples, _config_for(samples))
    return b"".join((_BLOCKS.pack(len(blocks), first.scale), *headers, data))


def headers(data: bytes) -> list[Header]:
    count, _ = _BLOCKS.unpack_from(data)
    table = data[_BLOCKS.size : _BLOCKS.size + count * _HEADER.size]
    return list(map(Header._make, _HEADER.iter_unpack(table)))


def blocks_of(
    start: float, rate_hz: float, data: bytes, packed: bool | None, channels: int
) -> list[Block]:
    """Return the blocks of one stored row."""
    if not packed:
        samples = np.frombuffer(data, sample_type(rate_hz)).reshape(channels, -1)
        return [Block(start, rate_hz, samples)]
    count, scale = _BLOCKS.unpack_from(data)
    samples = _decompress(data[_BLOCKS.size + count * _HEADER.size :]).reshape(channels, -1)
    if scale != 1:
        with np.errstate(over="ignore"):
            samples = samples * scale
    blocks, at = [], 0
    for header in headers(data):
        blocks.append(Block(header.start, rate_hz, samples[:, at : at + header.length]))
        at += header.length
    return blocks


def pack_points(points: np.ndarray) -> bytes:
    t, values = points["t"], points["value"]
    summary, times = (np.nan, np.nan, np.nan), _compress(t)
    if np.isfinite(values).all() and (t[1:] > t[:-1]).all():
        summary = values.min(), values.mean(), values.max()
    return _POINTS.pack(SUMMARY.pack(*summary), len(times)) + times + _compress(values)


def points_of(data: bytes, packed: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and values of one stored row of readings."""
    if not packed:
        points = np.frombuffer(data, POINT)
        return points["t"], points["value"]
    middle = _POINTS.size + _POINTS.unpack_from(data)[1]
    return _decompress(data[_POINTS.size : middle]), _decompress(data[middle:])


def _config_for(samples: np.ndarray) -> ChunkConfig:
    """Choose the order of the smallest differences, as FLAC chooses its fixed predictor.

    That takes less time than pcodec's own trials, which do better only where values repeat, as
    a coarse converter's do. pcodec 1.1's linear prediction is not used: it panics on some lengths.
    """
    some = samples[:, :_TRIED_SAMPLES]
    if some.size < _FEWEST_VALUES or some.shape[1] < _FEWEST_SAMPLES or not np.isfinite(some).all():
        return _ANY
    ordered = np.sort(some)
    if (ordered[:, 1:] == ordered[:, :-1]).mean() > _MOST_REPEATS:
        return _ANY
    with np.errstate(all="ignore"):
        first = np.diff(some)
        residuals = some - some.mean(axis=1, keepdims=True), first, np.diff(first)
        bits = [np.log(np.abs(each).sum(axis=1)).sum() for each in residuals]
    return _DIFFERENCES[np.argmin(bits)]


def _compress(values: np.ndarray, config: ChunkConfig = _ANY) -> bytes:
    return standalone.simple_compress(np.ascontiguousarray(values).ravel(), config)


def _decompress(data: bytes) -> np.ndarray:
    values = standalone.simple_decompress(data)
    return np.empty(0) if values is None else values
