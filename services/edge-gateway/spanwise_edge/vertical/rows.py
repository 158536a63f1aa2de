"""An owner's measurements, one row for each period, and the label holder's labels of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from spanwise.errors import BadInput, NotFound
from spanwise.settings import Settings, Text, parse
from spanwise.signals.files import read_blocks
from spanwise.signals.files.named_rows import read_named_rows
from spanwise.signals.label import Time


@dataclass(frozen=True)
class Rows:
    times: np.ndarray
    """The start of each period, in whole Unix seconds, rising."""
    values: np.ndarray
    """(periods, channels), NaN where a channel has nothing."""
    channels: tuple[str, ...]
    """Each with its unit."""

    def at(self, times: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        if (self.times[places] != times).any():
            raise NotFound("a period is not in this owner's table: align again")
        return self.values[places]


def read_rows(path: Path, step_s: int) -> Rows:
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
    return Rows(starts[filled].astype(np.int64) * step_s, means.T[filled], channels)


class _Spell(Settings):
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
    """For each period asked about, an index into `names`, or -1."""
    is_test: np.ndarray


def read_labels(path: Path, times: np.ndarray) -> Labels:
    """Each row labels a spell of time, which is trained or tested on as a whole."""
    spells = {}
    for line, row in read_named_rows(path, required="label"):
        split = row.get("split", "").lower() or "train"
        spells[line] = parse(_Spell, row | {"split": split}, f"{path}, line {line}")
    names = sorted({spell.label for spell in spells.values()})
    classes, is_test = np.full(len(times), -1), np.zeros(len(times), bool)
    for line, spell in spells.items():
        inside = slice(*np.searchsorted(times, [spell.start, spell.end]))
        index, tested = names.index(spell.label), spell.split == "test"
        differs = (classes[inside] != index) | (is_test[inside] != tested)
        if (differs & (classes[inside] >= 0)).any():
            raise BadInput(f"{path}, line {line}: it overlaps a spell of another label or split")
        classes[inside], is_test[inside] = index, tested
    return Labels(names, classes, is_test)
