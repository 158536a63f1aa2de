"""A data set's files, its test split, and the checks that keep its scores valid."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from spanwise.errors import BadInput
from spanwise.signals import frames
from spanwise.signals.files import Options, read_record
from spanwise.signals.types import Frame, Record

Kind = Literal["vibration", "images", "response", "fused"]
Split = Literal["train", "test"]
TEST_SHARE = 0.2
_OPTION = re.compile(r"(?<= )--([a-z]+(?:-[a-z]+)?)")


@dataclass(frozen=True)
class Item:
    """One file of a data set. A `group` comes from one recording or photo, and shares a split.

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
    """A data set's items, with the settings of its `dataset.toml`."""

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
    records: Options = field(default_factory=Options)
    """How to read the records."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({item.label for item in self.items if item.label is not None}))

    def read(self, item: Item) -> Record | Frame:
        if is_image(item.path):
            return Frame(0.0, item.path.read_bytes())
        try:
            return read_record(item.path, self.rate_hz, options=self.records)
        except BadInput as error:
            raise BadInput(_OPTION.sub(_as_setting, str(error))) from None


def _as_setting(option: re.Match[str]) -> str:
    name = "rate_hz" if option[1] == "rate" else f"records.{option[1].replace('-', '_')}"
    return f"dataset.toml's {name}"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in frames.SUFFIXES


def hold_out(items: list[Item]) -> list[Item]:
    """Move a fifth of each class's groups to the test split, whatever the order of the rows."""
    groups: dict[str, set[str]] = defaultdict(set)
    classes: dict[str, set[str]] = defaultdict(set)
    for item in items:
        name = item.label or item.site or ""  # with no labels, each site needs a test part
        groups[name].add(item.group)
        classes[item.group].add(name)
    training = {name: len(members) for name, members in groups.items()}
    test: set[str] = set()
    for name in sorted(groups, key=lambda name: (len(groups[name]), name)):
        keep = len(groups[name]) - max(1, round(TEST_SHARE * len(groups[name])))
        for group in sorted(groups[name] - test, key=lambda g: hashlib.sha256(g.encode()).digest()):
            if training[name] > keep and all(training[other] > 1 for other in classes[group]):
                test.add(group)
                training.update({other: training[other] - 1 for other in classes[group]})
    return [replace(item, split="test" if item.group in test else "train") for item in items]


def check(dataset: Dataset, folder: Path) -> None:
    """Raise BadInput if the items do not fit the kind, or a group is on both sides of the split."""

    def refuse(message: str) -> BadInput:
        return BadInput(f"{folder}: {message}")

    splits: dict[tuple[str | None, str], Split] = {}
    events: dict[tuple[str | None, str | None], Item] = {}
    spellings: dict[str, str] = {}
    for item in dataset.items:
        if splits.setdefault((item.site, item.group), item.split) != item.split:
            raise refuse(f"the group {item.group!r} is in both train and test: keep it in one")
        if item.label is None and dataset.kind != "response":
            raise refuse(f"{item.path.name} has no label: fill in the manifest's label column")
        if dataset.kind == "fused":
            first = events.setdefault((item.site, item.event), item)
            if item.event is None or (first.label, first.group) != (item.label, item.group):
                raise refuse(f"{item.path.name} needs an event, and that event's label and group")
        elif is_image(item.path) != (dataset.kind == "images"):
            raise refuse(
                f"{item.path.name} does not fit the kind {dataset.kind!r}: "
                "images are JPEG or PNG, and records are logger files"
            )
    for label in dataset.labels:
        if len(label) > 200 or not label.isprintable():
            raise refuse(f"the label {label[:60]!r} must be up to 200 printable characters")
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise refuse(f"the labels {other!r} and {label!r} differ only in case: use one")
    if dataset.kind == "response" and not (dataset.inputs and dataset.outputs):
        raise refuse("a response data set needs inputs and outputs in dataset.toml")
    if dataset.order and tuple(sorted(dataset.order)) != dataset.labels:
        raise refuse(f"order must list each label once: {list(dataset.labels)}")
    if dataset.normal is not None and dataset.normal not in dataset.labels:
        raise refuse(f"normal is {dataset.normal!r}, but the labels are {list(dataset.labels)}")
