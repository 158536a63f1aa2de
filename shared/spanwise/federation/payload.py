"""Tensors with a JSON header, as safetensors bytes. Updates, steps and model files are payloads."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from spanwise.errors import BadInput
from spanwise.federation.codecs import CODECS
from spanwise.federation.layout import STATISTICS, Layout, Tensors
from spanwise.federation.tasks.compression import Compression
from spanwise.settings import Settings, parse

H = TypeVar("H", bound=BaseModel)
Bytes = bytes | memoryview

MAX_HEADER_BYTES = 2 << 20
_KEY = "spanwise"  # one key, since safetensors writes several in a random order
_TYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind in "fiu"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}


class Encoded(Settings):
    """The header of a payload that holds a vector. Codec `none` uses the model's own tensors."""

    codec: str = "none"


def pack(header: BaseModel, tensors: Tensors) -> bytes:
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    return safetensors.numpy.save(contiguous, {_KEY: header.model_dump_json(exclude_none=True)})


def pack_vector(header: BaseModel, layout: Layout, vector: np.ndarray) -> memoryview:
    """Return the bytes that `pack` gives for a vector's tensors, with one copy and not two."""
    metadata = {"__metadata__": {_KEY: header.model_dump_json(exclude_none=True)}}
    names = sorted(layout.shapes)
    entries = metadata | _entries(layout, names)
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    start = np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8)
    values = vector.astype("<f4", copy=False)
    return np.concatenate([start, *(values[layout.spans[n]].view(np.uint8) for n in names)]).data


def _entries(layout: Layout, names: Iterable[str]) -> dict[str, Any]:
    """Return the safetensors header of a layout's tensors, lying in this order."""
    entries, end = {}, 0
    for name in names:
        start, end = end, end + 4 * math.prod(shape := layout.shapes[name])
        entries[name] = {"dtype": "F32", "shape": list(shape), "data_offsets": [start, end]}
    return entries


def _split(payload: Bytes) -> tuple[dict[str, Any], memoryview]:
    """The header, and the bytes of the tensors."""
    whole = memoryview(payload)
    length = int.from_bytes(whole[:8], "little")
    if not 0 < length <= min(MAX_HEADER_BYTES, len(whole) - 8):
        raise BadInput("not a safetensors file, or its header is over 2 MiB")
    with suppress(ValueError, RecursionError):
        if isinstance(header := json.loads(bytes(whole[8 : 8 + length])), dict):
            return header, whole[8 + length :]
    raise BadInput("not a safetensors file: its header is not a JSON object")


def header_text(payload: Bytes) -> str | None:
    match _split(payload)[0]:
        case {"__metadata__": {"spanwise": str(text)}}:
            return text
    return None


def read_header(kind: type[H], payload: Bytes) -> H:
    text = header_text(payload)
    if text is None:
        raise BadInput(f"the safetensors metadata has no {_KEY!r} key")
    return parse(kind, text, "header")


def read_tensors(payload: Bytes) -> Tensors:
    return {name: view.copy() for name, view in views(payload).items()}


def views(payload: Bytes) -> Tensors:
    """Return the tensors where they lie.

    The safetensors library would copy them, which for a large update doubles an aggregator's
    memory.
    """
    header, body = _split(payload)
    header.pop("__metadata__", None)
    tensors, end = {}, 0
    try:
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            start, stop = entry["data_offsets"]
            if not end == start <= stop or min(entry["shape"], default=0) < 0:
                raise ValueError(f"tensor {name[:100]!r} does not follow the one before")
            values = np.frombuffer(body[start:stop], _TYPES[entry["dtype"]])
            tensors[name], end = values.reshape(entry["shape"]), stop
    except (KeyError, TypeError, ValueError) as error:
        raise BadInput(f"the tensors cannot be read as NumPy arrays: {error}") from None
    if end != len(body):
        raise BadInput(f"the tensors take {end} bytes, and the file holds {len(body)}")
    return tensors


def encode(vector: np.ndarray, layout: Layout, compression: Compression) -> Tensors:
    if compression.codec == "none":
        return layout.split(vector)
    arrays = CODECS[compression.codec].encode(vector[: layout.trained], layout, compression)
    return arrays | {STATISTICS: vector[layout.trained :]}


def read_vector(codec: str, payload: Bytes, layout: Layout) -> np.ndarray:
    """Return a payload's vector, unchecked for NaN. It is a view, if it lies there in order."""
    header, body = _split(payload)
    header.pop("__metadata__", None)
    is_in_order = codec == "none" and header == _entries(layout, layout.shapes)
    if is_in_order and len(body) == 4 * layout.size:
        return np.require(np.frombuffer(body, "<f4"), requirements="A")
    return decode(codec, views(payload), layout)


def decode(codec: str, arrays: Tensors, layout: Layout) -> np.ndarray:
    """Return a new vector, of the right size but not yet checked for NaN."""
    if codec == "none":
        return layout.flatten(arrays)
    if codec not in CODECS:
        raise BadInput(f"no codec {codec[:100]!r}")
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            trained, statistics = CODECS[codec].decode(arrays, layout), arrays[STATISTICS]
            if (trained.shape, statistics.shape) != (
                (layout.trained,),
                (layout.size - layout.trained,),
            ):
                raise ValueError("it has the wrong shape for this model")
            return (
                np.concatenate([trained, statistics], dtype="<f4") if statistics.size else trained
            )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise BadInput(f"the {codec} payload cannot be decoded: {error}") from None
