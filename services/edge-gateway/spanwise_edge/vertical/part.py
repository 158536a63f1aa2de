"""One owner's part of a split network, with all that is needed to go on after a restart."""

import numpy as np
import torch
from torch import Tensor, nn

from spanwise.errors import BadInput
from spanwise.federation import parcel
from spanwise.settings import Settings
from spanwise.store import blobs
from spanwise.store.database import Connection
from spanwise_edge.learning.network import arrays
from spanwise_edge.vertical.rows import Rows

_HIDDEN = 32


class Shape(Settings):
    channels: tuple[str, ...]
    extra: int
    """Inputs from other owners."""
    outputs: int
    lr: float
    steps: int
    step_s: int
    done: int = 0


class Part(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, shape: Shape, seed: int = 0) -> None:
        super().__init__()
        self.shape, width = shape, len(shape.channels)
        self.register_buffer("mean", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(width, dtype=torch.float64))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            first = nn.Linear(width + shape.extra, _HIDDEN)
            self.layers = nn.Sequential(first, nn.ReLU(), nn.Linear(_HIDDEN, shape.outputs))
        self._optimiser = torch.optim.Adam(self.parameters(), shape.lr, fused=True)

    def standardise_on(self, values: np.ndarray) -> None:
        present = np.ma.masked_invalid(values)
        spread = present.std(axis=0).filled(0)
        self.mean.copy_(torch.from_numpy(present.mean(axis=0).filled(0)))
        self.spread.copy_(torch.from_numpy(np.where(spread > 0, spread, 1)))

    def forward(self, rows: Rows, times: np.ndarray, *others: Tensor) -> Tensor:
        """A missing value is taken to be its channel's mean."""
        if rows.channels != self.shape.channels:
            raise BadInput("the table's columns have changed since training began: train afresh")
        own = ((torch.from_numpy(rows.at(times)) - self.mean) / self.spread).nan_to_num().float()
        return self.layers(torch.cat([own, *others], dim=1))

    def step(self) -> None:
        """The learning rate falls to nothing over the run, which averages any noise out."""
        left = 1 - self.shape.done / self.shape.steps
        self._optimiser.param_groups[0]["lr"] = self.shape.lr * left
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.shape = self.shape.model_copy(update={"done": self.shape.done + 1})

    def save(self, db: Connection, name: str) -> None:
        moments = {
            f"adam/{index}/{key}": value
            for index, state in self._optimiser.state_dict()["state"].items()
            for key, value in state.items()
        }
        blobs.put(db, name, parcel.pack(self.shape, arrays(self.state_dict() | moments)))

    @classmethod
    def load(cls, db: Connection, name: str) -> "Part | None":
        if not (stored := blobs.read(db, name)):
            return None
        part = cls(parcel.read_header(Shape, stored))
        tensors = {key: torch.tensor(value) for key, value in parcel.read_tensors(stored).items()}
        optimiser = part._optimiser.state_dict()
        for key in [key for key in tensors if key.startswith("adam/")]:
            _, index, moment = key.split("/")
            optimiser["state"].setdefault(int(index), {})[moment] = tensors.pop(key)
        part.load_state_dict(tensors)
        part._optimiser.load_state_dict(optimiser)
        return part
