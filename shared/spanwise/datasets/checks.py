"""What makes a data set unusable, or its scores untrue."""

from pathlib import Path

from spanwise.datasets.dataset import Dataset, Item, Split, is_image
from spanwise.errors import BadInput


def check(dataset: Dataset, folder: Path) -> None:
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
