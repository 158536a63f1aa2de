"""Reads and writes a data set's folder: a manifest, or one folder for each class."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path

import tomli_w
from pydantic import PositiveFloat

from spanwise import settings
from spanwise.datasets.dataset import Dataset, Item, Kind, Split, check, hold_out, is_image
from spanwise.errors import BadInput
from spanwise.signals.files.formats import SUFFIXES
from spanwise.signals.files.named_rows import read_named_rows

SPLITS: dict[str, Split] = {"train": "train", "test": "test"}


class DatasetDescription(settings.Settings):
    """The contents of `dataset.toml`."""

    name: settings.Text | None = None
    kind: Kind | None = None
    normal: str | int | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    rate_hz: PositiveFloat | None = None
    simulated: bool = False
    order: tuple[str, ...] = ()


def load_dataset(folder: Path) -> Dataset:
    folder = Path(folder).resolve()
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder: a data set is a folder with a manifest.csv")
    found = {path.name.lower(): path for path in folder.iterdir()}
    toml, manifest = found.get("dataset.toml"), found.get("manifest.csv")
    about = settings.load(DatasetDescription, toml) if toml else DatasetDescription()
    items = _read_manifest(manifest) if manifest else _read_class_folders(folder)
    images = all(is_image(item.path) for item in items)
    dataset = Dataset(
        about.name or folder.name,
        about.kind or ("response" if about.outputs else "images" if images else "vibration"),
        tuple(items),
        None if about.normal is None else str(about.normal).strip(),
        about.inputs,
        about.outputs,
        about.rate_hz,
        about.simulated,
        about.order,
    )
    check(dataset, folder)
    return dataset


def write_dataset(folder: Path, dataset: Dataset) -> None:
    """Write manifest.csv and dataset.toml for files that exist already."""
    folder.mkdir(parents=True, exist_ok=True)
    about = {
        key: value for key in DatasetDescription.model_fields if (value := getattr(dataset, key))
    }
    (folder / "dataset.toml").write_text(tomli_w.dumps(about), encoding="utf-8")
    _write_manifest(folder / "manifest.csv", dataset.items)


def _read_manifest(manifest: Path) -> list[Item]:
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


def _write_manifest(manifest: Path, items: Iterable[Item]) -> None:
    base = manifest.parent.resolve()
    with manifest.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["file", "label", "group", "site", "split", "event"])
        for item in items:
            path = item.path.resolve()
            name = (path.relative_to(base) if path.is_relative_to(base) else path).as_posix()
            writer.writerow([name, item.label, item.group, item.site, item.split, item.event])


def _read_class_folders(folder: Path) -> list[Item]:
    """Return the items at CLASS/FILE, or at train/CLASS/FILE and test/CLASS/FILE."""
    if (folder / "train").is_dir() and (folder / "test").is_dir():
        return _classes(folder / "train", "train") + _classes(folder / "test", "test")
    return hold_out(_classes(folder, "train"))


def _classes(folder: Path, split: Split) -> list[Item]:
    names = [
        name
        for name in sorted(path.relative_to(folder) for path in folder.glob("*/**/*"))
        if not any(part.startswith((".", "__MACOSX", "~$")) for part in name.parts)
    ]
    # Notes and annotations often lie beside photos; they are not records.
    chosen = [name for name in names if is_image(name)]
    records = [name for name in names if name.suffix.lower() in SUFFIXES]
    if len(records) > len(chosen):
        chosen = records
    if not chosen:
        raise BadInput(f"{folder} has no manifest.csv, and no class folders of images or records")
    return [
        Item(folder / name, name.parts[0], f"{split}/{name.as_posix()}", None, split)
        for name in chosen
    ]
