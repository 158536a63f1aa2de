"""A data set's files, and what is known of each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from spanwise.errors import BadInput
from spanwise.signals.files import read_record
from spanwise.signals.types import Frame, Record

Kind = Literal["vibration", "images", "response", "fused"]
Split = Literal["train", "test"]
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png"}


@dataclass(frozen=True)
class Item:
    """One file. Items of a `group` come from one recording or photo, and share a split.

    In a fused data set, the items of one `event` together make one example.
    """

    path: Path
    label: str | None
    group: str
    site: str | None = None
    split: Split = "train"
    event: str | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    kind: Kind
    items: tuple[Item, ...]
    normal: str | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    rate_hz: float | None = None
    simulated: bool = False
    order: tuple[str, ...] = ()
    """Labels that are grades, from best to worst."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({item.label for item in self.items if item.label is not None}))

    def read(self, item: Item) -> Record | Frame:
        if is_image(item.path):
            return Frame(0.0, item.path.read_bytes())
        try:
            return read_record(item.path, self.rate_hz)
        except BadInput as error:
            raise BadInput(str(error).replace("--rate", "dataset.toml's rate_hz")) from None


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES
