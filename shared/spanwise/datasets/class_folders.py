"""A data set with no manifest: one folder for each class."""

from pathlib import Path

from spanwise.datasets.dataset import Item, Split, is_image
from spanwise.datasets.holdout import hold_out
from spanwise.errors import BadInput
from spanwise.signals.files.formats import SUFFIXES


def in_class_folders(folder: Path) -> list[Item]:
    """CLASS/FILE, or train/CLASS/FILE beside test/CLASS/FILE."""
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
