"""Named tensors as one float32 vector, which is what rules, codecs and the store work on."""

import hashlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

from spanwise.errors import BadInput

Tensors = dict[str, np.ndarray]

STATISTICS = "statistics."
"""Tensors named so are not trained. An update carries their value and not a change, exactly, and
a version holds the weighted mean over every child."""
MEAN, SQUARE = f"{STATISTICS}features.mean", f"{STATISTICS}features.square"
"""The fleet's mean of each feature and, in a model of release 0.1.0, its mean square."""


class Layout:
    """Each tensor's place in the vector: the trained ones by name, then statistics by name."""

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        names = sorted(shapes, key=lambda name: (name.startswith(STATISTICS), name))
        self.shapes = {name: tuple(shapes[name]) for name in names}
        self.spans: dict[str, slice] = {}
        self.size = self.trained = 0
        for name, shape in self.shapes.items():
            self.spans[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)
            if not name.startswith(STATISTICS):
                self.trained = self.size

    def flatten(self, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
        for name in tensors.keys() - self.shapes.keys():
            raise BadInput(f"the model has no shared tensor {name[:100]!r}")
        vector = np.empty(self.size, "<f4")
        for name, shape in self.shapes.items():
            if name not in tensors:
                raise BadInput(f"tensor {name!r} is missing")
            tensor = tensors[name]
            if tensor.shape != shape:
                raise BadInput(f"tensor {name!r} has shape {tensor.shape}, and needs {shape}")
            if tensor.dtype.kind != "f":
                raise BadInput(f"tensor {name!r} has type {tensor.dtype}, and needs floats")
            with np.errstate(over="ignore"):
                vector[self.spans[name]] = tensor.reshape(-1)
        return vector

    def split(self, vector: np.ndarray) -> Tensors:
        """Return the vector's tensors, as views."""
        return {name: vector[span].reshape(self.shapes[name]) for name, span in self.spans.items()}

    def checked_norm(self, vector: np.ndarray) -> float:
        """Return the trained part's length. Refuse NaN, infinity and values that overflow."""
        with np.errstate(over="ignore", invalid="ignore"):
            trained, statistics = (part @ part for part in np.split(vector, [self.trained]))
            if math.isfinite(trained + statistics):
                return math.sqrt(trained)
        for name, tensor in self.split(vector).items():
            if not np.isfinite(tensor).all():
                raise BadInput(f"tensor {name!r} holds NaN or infinity")
        raise BadInput("the values are too large to be summed")


def digest(data: bytes | memoryview | np.ndarray) -> str:
    return hashlib.sha256(data.data if isinstance(data, np.ndarray) else data).hexdigest()
