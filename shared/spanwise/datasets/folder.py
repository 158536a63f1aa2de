"""Reads and writes a data set's folder: a manifest, or one folder for each class."""

import csv
import logging
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import tomli_w
from pydantic import PositiveFloat

from spanwise import settings
from spanwise.datasets.dataset import Dataset, Item, Kind, Split, check, hold_out, is_image
from spanwise.errors import BadInput
from spanwise.signals.files import Options
from spanwise.signals.files.formats import SUFFIXES
from spanwise.signals.files.named_rows import read_named_rows

log = logging.getLogger("spanwise.datasets")

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_OTHER_IMAGES = {".bmp", ".tif", ".tiff", ".webp", ".gif", ".heic", ".avif", ".pgm", ".ppm"}
_NOT_CLASSES = {"images", "imgs", "jpegimages", "labels", "masks", "annotations"}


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
    encoding: str | None = None
    """That of the manifest, where it is not UTF-8."""
    records: Options = Options()


def load_dataset(folder: Path) -> Dataset:
    folder = Path(folder).resolve()
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder: a data set is a folder with a manifest.csv")
    found = {path.name.lower(): path for path in folder.iterdir()}
    toml, manifest = found.get("dataset.toml"), found.get("manifest.csv")
    about = settings.load(DatasetDescription, toml) if toml else DatasetDescription()
    items = _read_manifest(manifest, about.encoding) if manifest else _read_class_folders(folder)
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
        about.records,
    )
    check(dataset, folder)
    return dataset


def write_dataset(folder: Path, dataset: Dataset) -> None:
    """Write manifest.csv and dataset.toml for files that exist already."""
    folder.mkdir(parents=True, exist_ok=True)
    records = {key: value for key, value in asdict(dataset.records).items() if value is not None}
    about = {key: getattr(dataset, key, None) for key in DatasetDescription.model_fields}
    about = {key: value for key, value in (about | {"records": records}).items() if value}
    (folder / "dataset.toml").write_text(tomli_w.dumps(about), encoding="utf-8")
    _write_manifest(folder / "manifest.csv", dataset.items)


def _split(part: str, parts: set[str | None]) -> Split:
    """Return a part's side of the split. Validation data is the test data if there is no other."""
    return "test" if part == "test" or (part == "validation" and "test" not in parts) else "train"


def _read_manifest(manifest: Path, encoding: str | None) -> list[Item]:
    try:
        rows = read_named_rows(manifest, "file", encoding)
    except BadInput as error:
        raise BadInput(str(error).replace("--encoding", "dataset.toml's encoding")) from None
    has_splits = any(row.get("split") for _, row in rows)
    parts = {_PARTS.get(row.get("split", "").lower()) for _, row in rows}
    items: dict[Path, Item] = {}
    for line, row in rows:
        path = manifest.parent / row["file"].replace("\\", "/")
        part = _PARTS.get(row.get("split", "").lower())
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            raise BadInput(f"{manifest}, line {line}: there is no file {row['file']!r}")
        if path in items:
            raise BadInput(f"{manifest}, line {line}: {row['file']!r} is listed twice")
        if has_splits and part is None:
            raise BadInput(
                f"{manifest}, line {line}: split must be train, val or test, not {row['split']!r}"
            )
        label, site, event = (row.get(name) or None for name in ("label", "site", "event"))
        group = row.get("group") or event or row["file"]
        items[path] = Item(path, label, group, site, _split(part or "train", parts), event)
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
    """Return the items at CLASS/FILE, or at train/CLASS/FILE beside val/ and test/."""
    names = [
        name
        for name in sorted(path.relative_to(folder) for path in folder.glob("*/**/*"))
        if not any(part.startswith((".", "__MACOSX", "~$")) for part in name.parts)
        and (folder / name).is_file()
    ]
    chosen = _examples(folder, names)
    parts = {_PARTS.get(name.parts[0].lower()) for name in chosen}
    # A class may be named `train`, as on a railway; its files then lie directly in it.
    is_split = parts != {None} and (
        None not in parts
        or any(len(name.parts) > 2 and name.parts[0].lower() in _PARTS for name in chosen)
    )
    depth = int(is_split)
    for name in chosen if is_split else ():
        if name.parts[0].lower() not in _PARTS or len(name.parts) < 3:
            raise BadInput(
                f"{folder}: {name.as_posix()} is not in SPLIT/CLASS/, where SPLIT is train, val "
                "or test: move it, or list the files in a manifest.csv"
            )
    _check_classes(folder, names, chosen, depth)
    items = []
    for name in chosen:
        split = _split(_PARTS[name.parts[0].lower()], parts) if is_split else "train"
        group = name.as_posix() if is_split else f"train/{name.as_posix()}"
        items.append(Item(folder / name, name.parts[depth], group, None, split))
    return items if len({item.split for item in items}) > 1 else hold_out(items)


def _examples(folder: Path, names: list[Path]) -> list[Path]:
    """Return the images or the records, whichever are more. Notes often lie beside photos."""
    images = [name for name in names if is_image(name) or name.suffix.lower() in _OTHER_IMAGES]
    records = [name for name in names if name.suffix.lower() in SUFFIXES]
    chosen = records if len(records) > len(images) else images
    if not chosen:
        raise BadInput(f"{folder} has no manifest.csv, and no class folders of images or records")
    if unread := [name for name in chosen if name.suffix.lower() in _OTHER_IMAGES]:
        raise BadInput(
            f"{folder}: {len(unread)} images, such as {unread[0].as_posix()}, are neither JPEG "
            "nor PNG: convert them, or list the others in a manifest.csv"
        )
    if rest := sorted(set(names) - set(chosen)):
        log.warning("%s: %d files are left out, such as %s", folder, len(rest), rest[0].as_posix())
    return chosen


def _check_classes(folder: Path, names: list[Path], chosen: list[Path], depth: int) -> None:
    """Refuse folders whose names cannot be the labels, and a class that would be lost."""
    labels = {name.parts[depth] for name in chosen}
    below = {name.parts[depth + 1] for name in chosen if len(name.parts) > depth + 2}
    if {label.lower() for label in labels} & _NOT_CLASSES or (len(labels) == 1 < len(below)):
        raise BadInput(
            f"{folder}: the folders {sorted(labels)[:5]} do not look like classes: give the "
            "folder that holds one folder for each class, or list the files in a manifest.csv"
        )
    for name in names:
        is_note = name.suffix.lower() in (".md", ".pdf", ".json", ".xml", ".py", ".ipynb", "")
        if len(name.parts) > depth + 1 and name.parts[depth] not in labels and not is_note:
            raise BadInput(
                f"{folder}: {name.as_posix()} is not of the other classes' kind, so the class "
                f"{name.parts[depth]!r} would be lost: convert its files, or move its folder out"
            )
