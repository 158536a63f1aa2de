"""One owner's rows of measurements, and its part of a split network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import ConfigDict, Field, model_validator
from torch import Tensor, nn

from spanwise.errors import BadInput, NotFound
from spanwise.federation import payload
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection
from spanwise.settings import Settings, Text, parse
from spanwise.signals.files import read_blocks
from spanwise.signals.files.named_rows import read_named_rows
from spanwise.signals.values import Time
from spanwise_edge.learning.models.network import arrays

_HIDDEN = 32


@dataclass(frozen=True)
class PeriodRows:
    times: np.ndarray
    """The start of each period, in whole Unix seconds, rising."""
    values: np.ndarray
    """The means (periods, channels), with NaN where a channel has nothing."""
    channels: tuple[str, ...]
    """Each with its unit."""

    def at(self, times: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        if (self.times[places] != times).any():
            raise NotFound("a period is not in this owner's table: align again")
        return self.values[places]


def read_rows(path: Path, step_s: int) -> PeriodRows:
    blocks = list(read_blocks(path))
    if not all(block.dated and block.channels == blocks[0].channels for block in blocks):
        raise BadInput(f"{path} must be one table with dates, by which the owners match their rows")
    samples = np.concatenate([block.samples for block in blocks], axis=1)
    periods = np.concatenate([block.t for block in blocks]) // step_s
    starts, index = np.unique(periods, return_inverse=True)
    present = np.isfinite(samples)
    counts = np.array([np.bincount(index, channel) for channel in present])
    sums = np.array([np.bincount(index, channel) for channel in np.where(present, samples, 0)])
    means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
    filled = counts.any(axis=0)
    channels = tuple(map("{} ({})".format, blocks[0].channels, blocks[0].units))
    return PeriodRows(starts[filled].astype(np.int64) * step_s, means.T[filled], channels)


class _LabelledRange(Settings):
    model_config = ConfigDict(extra="ignore")

    start: Time = Field(alias="from")
    end: Time = Field(alias="to")
    label: Text
    split: Literal["train", "test"] = "train"

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        if self.end <= self.start:
            raise ValueError("`to` must be later than `from`")
        return self


@dataclass(frozen=True)
class Labels:
    names: list[str]
    classes: np.ndarray
    """The index into `names` of each period asked about, or -1."""
    is_test: np.ndarray


def read_labels(path: Path, times: np.ndarray) -> Labels:
    """Return each period's label. A row labels a range, which is trained or tested on whole."""
    ranges = {}
    for line, row in read_named_rows(path, required="label"):
        split = row.get("split", "").lower() or "train"
        ranges[line] = parse(_LabelledRange, row | {"split": split}, f"{path}, line {line}")
    names = sorted({span.label for span in ranges.values()})
    classes, is_test = np.full(len(times), -1), np.zeros(len(times), bool)
    for line, span in ranges.items():
        inside = slice(*np.searchsorted(times, [span.start, span.end]))
        index, tested = names.index(span.label), span.split == "test"
        differs = (classes[inside] != index) | (is_test[inside] != tested)
        if (differs & (classes[inside] >= 0)).any():
            raise BadInput(f"{path}, line {line}: it overlaps a range of another label or split")
        classes[inside], is_test[inside] = index, tested
    return Labels(names, classes, is_test)


class PartShape(Settings):
    channels: tuple[str, ...]
    extra: int
    """The number of inputs from other owners."""
    outputs: int
    lr: float
    steps: int
    step_s: int
    done: int = 0


class Part(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, shape: PartShape, seed: int = 0) -> None:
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

    def forward(self, rows: PeriodRows, times: np.ndarray, *others: Tensor) -> Tensor:
        """Return the outputs for these periods, taking a missing value as its channel's mean."""
        if rows.channels != self.shape.channels:
            raise BadInput("the table's columns have changed since training began: train afresh")
        own = ((torch.from_numpy(rows.at(times)) - self.mean) / self.spread).nan_to_num().float()
        return self.layers(torch.cat([own, *others], dim=1))

    def step(self) -> None:
        """Take a step. The learning rate falls to nothing over the run, to average noise out."""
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
        blobs.put(db, name, payload.pack(self.shape, arrays(self.state_dict() | moments)))

    @classmethod
    def load(cls, db: Connection, name: str) -> "Part | None":
        if not (stored := blobs.read(db, name)):
            return None
        part = cls(payload.read_header(PartShape, stored))
        tensors = {key: torch.tensor(value) for key, value in payload.read_tensors(stored).items()}
        optimiser = part._optimiser.state_dict()
        for key in [key for key in tensors if key.startswith("adam/")]:
            _, index, moment = key.split("/")
            optimiser["state"].setdefault(int(index), {})[moment] = tensors.pop(key)
        part.load_state_dict(tensors)
        part._optimiser.load_state_dict(optimiser)
        return part
