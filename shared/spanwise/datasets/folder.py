"""Loading a data set from its folder, and writing its description there."""

from pathlib import Path

import tomli_w
from pydantic import PositiveFloat

from spanwise import settings
from spanwise.datasets.checks import check
from spanwise.datasets.class_folders import in_class_folders
from spanwise.datasets.dataset import Dataset, Kind, is_image
from spanwise.datasets.manifest import read_manifest, write_manifest
from spanwise.errors import BadInput


class Description(settings.Settings):
    """dataset.toml"""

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
    about = settings.load(Description, toml) if toml else Description()
    items = read_manifest(manifest) if manifest else in_class_folders(folder)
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
    about = {key: value for key in Description.model_fields if (value := getattr(dataset, key))}
    (folder / "dataset.toml").write_text(tomli_w.dumps(about), encoding="utf-8")
    write_manifest(folder / "manifest.csv", dataset.items)
