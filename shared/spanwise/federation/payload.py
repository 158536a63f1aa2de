"""Tensors with a JSON header, as safetensors bytes. Updates, steps and model files are payloads."""

import json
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


class _InPlace(dict[str, np.ndarray]):
    """Tensors that are views of `body`, in the order in which they lie there."""

    body: memoryview


def pack(header: BaseModel, tensors: Tensors) -> bytes:
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    return safetensors.numpy.save(contiguous, _metadata(header))


def pack_floats(header: BaseModel, tensors: Tensors) -> memoryview:
    """Return what `pack` would of contiguous float32 tensors, several times as fast.

    The library copies a large update twice, each time into memory that is slow to map.
    """
    entries: dict[str, Any] = {"__metadata__": _metadata(header)}
    names, end = sorted(tensors), 0
    for name in names:
        start, end = end, end + tensors[name].nbytes
        entries[name] = {"dtype": "F32", "shape": tensors[name].shape, "data_offsets": (start, end)}
    text = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    parts: list[Bytes] = [len(text).to_bytes(8, "little"), text, *(tensors[n].data for n in names)]
    return np.concatenate([np.frombuffer(part, "u1") for part in parts]).data


def _metadata(header: BaseModel) -> dict[str, str]:
    return {_KEY: header.model_dump_json(exclude_none=True)}


def _split(payload: Bytes) -> tuple[dict[str, Any], memoryview]:
    """Return the header, and the bytes of the tensors."""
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
    tensors, end = _InPlace(), 0
    tensors.body = body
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


def decode(codec: str, arrays: Tensors, layout: Layout) -> np.ndarray:
    """Return a vector of the right size, not yet checked for NaN.

    It is a new one, unless `arrays` are the `views` of a payload in which it lies whole.
    """
    if codec == "none":
        if isinstance(arrays, _InPlace) and _lie_as(arrays, layout):
            return np.require(np.frombuffer(arrays.body, "<f4"), requirements="A")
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


def _lie_as(tensors: Tensors, layout: Layout) -> bool:
    found = [(name, tensor.shape) for name, tensor in tensors.items() if tensor.dtype == "<f4"]
    return len(found) == len(tensors) and found == list(layout.shapes.items())
