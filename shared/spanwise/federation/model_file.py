"""A complete model as one self-describing safetensors file."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from spanwise.errors import BadInput
from spanwise.federation import payload
from spanwise.federation.layout import Layout, Tensors
from spanwise.federation.tasks.model import Model, TensorModel
from spanwise.federation.update import Base, Update
from spanwise.settings import Name, Settings, parse


class ModelDescription(Settings):
    """The header of a model file: what the model is, and which version."""

    format: int = 1
    task: Name | None = None
    model: Model = TensorModel()
    version: Base | None = None
    fixed: tuple[str, ...] = ()
    """Tensors that are never federated: frozen, personal or integer. They travel once."""


@dataclass(frozen=True)
class ModelFile:
    """A model's description and all of its tensors."""

    description: ModelDescription
    tensors: Tensors

    @classmethod
    def from_bytes(cls, data: payload.Bytes) -> "ModelFile":
        """Read any safetensors file. With no description, its float tensors are the shared ones."""
        text = payload.header_text(data)
        tensors = payload.read_tensors(data)
        if text is None:
            fixed = sorted(name for name, tensor in tensors.items() if tensor.dtype.kind != "f")
            return cls(ModelDescription(fixed=tuple(fixed)), tensors)
        description = parse(ModelDescription, text, "the model's description")
        for name in set(description.fixed) - tensors.keys():
            raise BadInput(f"fixed tensor {name[:100]!r} is not in the file")
        return cls(description, tensors)

    def to_bytes(self) -> bytes:
        return payload.pack(self.description, self.tensors)

    def shared(self) -> tuple[Layout, np.ndarray]:
        fixed = set(self.description.fixed)
        tensors = {name: tensor for name, tensor in self.tensors.items() if name not in fixed}
        layout = Layout({name: tensor.shape for name, tensor in tensors.items()})
        return layout, layout.flatten(tensors)

    def update_to(self, trained: Mapping[str, np.ndarray], weight: float) -> bytes:
        """Return the update that takes this version to `trained`."""
        header = parse(Update, {"base": self.description.version, "weight": weight}, "update")
        layout, start = self.shared()
        fixed = self.description.fixed
        change = layout.flatten({k: np.asarray(v) for k, v in trained.items() if k not in fixed})
        change[: layout.trained] -= start[: layout.trained]
        return payload.pack(header, layout.split(change))

    def fixed_bytes(self) -> bytes:
        return safetensors.numpy.save({name: self.tensors[name] for name in self.description.fixed})
