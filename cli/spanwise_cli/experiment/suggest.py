"""The task that suits a data set."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from spanwise.datasets import Dataset, Item
from spanwise.errors import BadInput
from spanwise.settings import overlay, parse
from spanwise.signals import units
from spanwise.signals.types import Frame
from spanwise.tasks.task import Task
from spanwise_cli.experiment import response, vibration
from spanwise_cli.experiment.dealing import events_of
from spanwise_edge.kinds.fusion.alignment import is_vibration
from spanwise_edge.kinds.images.tiling import tile_px_for

_PROBED_FILES = 50
_PROBED_EVENTS_A_SITE = 6


def task_for(dataset: Dataset, changes: Mapping[str, Any]) -> Task:
    model = {"kind": dataset.kind} | _MODELS[dataset.kind](dataset)
    return parse(Task, overlay({"name": as_name(dataset.name), "model": model}, changes), "task")


def as_name(text: str) -> str:
    """Names of tasks, gateways and structures are part of topics and URLs."""
    return re.sub(r"[/\\+#]", "-", text).strip()


def _classes(dataset: Dataset) -> dict[str, Any]:
    if len(dataset.labels) < 2:
        raise BadInput(f"{dataset.name} has only one class, and a classifier needs two")
    return {"labels": dataset.labels, "normal": dataset.normal}


def _vibration(dataset: Dataset) -> dict[str, Any]:
    return _classes(dataset) | vibration.suggest(dataset)


def _images(dataset: Dataset) -> dict[str, Any]:
    train = [item for item in dataset.items if item.split == "train"]
    return _classes(dataset) | {"tile_px": tile_px_for(_frames(dataset, train))}


def _fused(dataset: Dataset) -> dict[str, Any]:
    """Long records are vibration, and the channels of short ones are the environment."""
    model, fast = _classes(dataset), []
    slow: dict[str, str] = {}
    if dataset.order:
        model |= {"labels": dataset.order, "ordered": True}
    for item in _first_events(dataset):
        value = dataset.read(item)
        if isinstance(value, Frame):
            model["images"] = {}
        elif is_vibration(value):
            fast.append(item)
        else:
            slow |= dict(zip(value.channels, value.units, strict=True))
    model["environment"] = [
        {"name": name, "unit": unit if units.find(unit) else "raw"} for name, unit in slow.items()
    ]
    if fast:
        part = vibration.suggest(replace(dataset, items=tuple(fast)))
        model |= {"window_s": part.pop("window_s"), "vibration": part}
    return model


def _first_events(dataset: Dataset) -> list[Item]:
    """The files of a few training events of each site, its healthy ones first."""
    train = [item for item in dataset.items if item.split == "train"]
    by_site: dict[str | None, list[list[Item]]] = defaultdict(list)
    for parts in events_of(dataset, sorted(train, key=lambda item: item.label != dataset.normal)):
        by_site[parts[0].site].append(parts)
    each = max(_PROBED_EVENTS_A_SITE, _PROBED_FILES // max(len(by_site), 1))
    return [item for events in by_site.values() for parts in events[:each] for item in parts]


def _frames(dataset: Dataset, items: Sequence[Item]) -> list[Frame]:
    probed = items[:: max(1, len(items) // _PROBED_FILES)]
    return [frame for item in probed if isinstance(frame := dataset.read(item), Frame)]


_MODELS: dict[str, Callable[[Dataset], dict[str, Any]]] = {
    "vibration": _vibration,
    "images": _images,
    "response": response.suggest,
    "fused": _fused,
}
