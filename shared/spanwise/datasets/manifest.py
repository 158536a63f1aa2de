"""manifest.csv: one row for each file."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path

from spanwise.datasets.dataset import Item, Split
from spanwise.datasets.holdout import hold_out
from spanwise.errors import BadInput
from spanwise.signals.files.named_rows import read_named_rows

SPLITS: dict[str, Split] = {"train": "train", "test": "test"}


def read_manifest(manifest: Path) -> list[Item]:
    rows = read_named_rows(manifest, required="file")
    has_splits = any(row.get("split") for _, row in rows)
    items: dict[Path, Item] = {}
    for line, row in rows:
        path = manifest.parent / row["file"].replace("\\", "/")
        split = SPLITS.get(row.get("split", "").lower())
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            raise BadInput(f"{manifest}, line {line}: there is no file {row['file']!r}")
        if path in items:
            raise BadInput(f"{manifest}, line {line}: {row['file']!r} is listed twice")
        if has_splits and split is None:
            raise BadInput(
                f"{manifest}, line {line}: split must be train or test, not {row['split']!r}"
            )
        label, site, event = (row.get(name) or None for name in ("label", "site", "event"))
        group = row.get("group") or event or row["file"]
        items[path] = Item(path, label, group, site, split or "train", event)
    return list(items.values()) if has_splits else hold_out(list(items.values()))


def write_manifest(manifest: Path, items: Iterable[Item]) -> None:
    base = manifest.parent.resolve()
    with manifest.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["file", "label", "group", "site", "split", "event"])
        for item in items:
            path = item.path.resolve()
            name = (path.relative_to(base) if path.is_relative_to(base) else path).as_posix()
            writer.writerow([name, item.label, item.group, item.site, item.split, item.event])
