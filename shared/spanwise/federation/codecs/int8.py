"""Quantisation to 8 bits or fewer, with a scale for each block, packed with Zstandard."""

from typing import Protocol

import numpy as np
import zstandard

from spanwise.federation.layout import Layout, Tensors

_BLOCK = 256
_MOST_WINDOW_BYTES = 1 << 23


class CodecSettings(Protocol):
    """The settings that codecs read. A task's `Compression` has them, and says what each means."""

    @property
    def bits(self) -> int: ...
    @property
    def keep(self) -> float: ...
    @property
    def threshold(self) -> float: ...
    @property
    def rank(self) -> int: ...


def encode(vector: np.ndarray, layout: Layout, settings: CodecSettings) -> Tensors:
    return quantise(vector, settings.bits)


def decode(arrays: Tensors, layout: Layout) -> np.ndarray:
    return restore(arrays, layout.trained)


def quantise(values: np.ndarray, bits: int) -> Tensors:
    blocks = _blocks(values)
    peaks = np.maximum(blocks.max(axis=1), -blocks.min(axis=1))
    # The floor keeps products clear of subnormal numbers, which some processors flush to zero.
    scales = np.maximum(peaks / (2 ** (bits - 1) - 1), np.float32(1e-30))
    blocks /= scales[:, None]
    levels = np.rint(blocks, out=blocks).astype(np.int8).reshape(-1)[: len(values)]
    return {"levels": pack(levels), "scales": scales}


def restore(arrays: Tensors, count: int) -> np.ndarray:
    """Undo `quantise` with one float32 product a value, which is the same on every machine."""
    levels = np.frombuffer(unpack(arrays["levels"], count), np.int8)
    blocks, scales = _blocks(levels), arrays["scales"]
    if len(levels) != count or (scales.dtype, scales.shape) != (np.float32, (len(blocks),)):
        raise ValueError(f"it needs {count} values, and a float32 scale for each {_BLOCK}")
    return (blocks * scales[:, None]).reshape(-1)[:count]


def _blocks(values: np.ndarray) -> np.ndarray:
    """Return a copy of the values in rows of one block each, padded with zeros."""
    return np.pad(values, (0, -len(values) % _BLOCK)).reshape(-1, _BLOCK)


def pack(values: np.ndarray) -> np.ndarray:
    """Compress an array that has one byte an element."""
    # Chance repeats cost more than they save, so only long ones are looked for.
    parameters = zstandard.ZstdCompressionParameters.from_level(1, min_match=7)
    frame = zstandard.ZstdCompressor(compression_params=parameters).compress(values.tobytes())
    return np.frombuffer(frame, np.uint8)


def unpack(frame: np.ndarray, most_bytes: int) -> bytes:
    """Decompress a frame. Stop at `most_bytes`, whatever the frame says of its own size."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=_MOST_WINDOW_BYTES)
    try:
        data = decompressor.stream_reader(frame.tobytes()).read(most_bytes + 1)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
    if len(data) > most_bytes:
        raise ValueError(f"it expands to more than the {most_bytes} bytes that the model needs")
    return data
