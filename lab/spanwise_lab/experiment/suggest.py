"""The task that suits a data set."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from spanwise.datasets import Dataset, Item
from spanwise.errors import BadInput
from spanwise.federation.tasks.response import ModelChannel
from spanwise.federation.tasks.task import Task
from spanwise.settings import overlay, parse
from spanwise.signals import spectra, units
from spanwise.signals.types import Frame, Record
from spanwise_edge.learning.models import channels
from spanwise_edge.learning.models.fusion.alignment import is_vibration
from spanwise_edge.learning.models.images.tiling import tile_px_for
from spanwise_edge.learning.models.vibration import resonances
from spanwise_edge.learning.models.vibration.references import (
    FEWEST_RECORDS,
    USABLE_BAND,
    lines_of,
    sound_channels,
)
from spanwise_lab.experiment.partition import events_of

_LONGEST_WINDOW_SAMPLES = 4096
_MOST_CHANNELS_APART = 256
_PROBED_RECORDS = 100
_PROBED_SITES = 8
_ALIKE = 0.5
"""The correlation of two healthy spectra above which they are taken for like structures."""

_MEMORY_SAMPLES = 600
_LEAD_SAMPLES = 50
_MOST_WEIGHTS = 1600
_STRONG_PERCENTILE = 95
_LEAST_RATE_HZ = 50
_USABLE_BAND = 0.35
_ENERGY_KEPT = 0.999

_PROBED_FILES = 50
_PROBED_EVENTS_A_SITE = 6


def vibration_model(dataset: Dataset) -> dict[str, Any]:
    """Return the longest window that every record holds, up to the highest frequency that all
    reach."""
    spread = dataset.items[:: max(1, len(dataset.items) // _PROBED_RECORDS)]
    of_each_sort = {(item.site, item.label): item for item in dataset.items}
    probed = list(dict.fromkeys([*spread, *of_each_sort.values()]))
    durations_s, rates_hz, channels = zip(
        *((r.duration_s, r.rate_hz, len(r.channels)) for r in _records(dataset, probed)),
        strict=True,
    )
    max_hz = USABLE_BAND * min(rates_hz)
    if _are_unlike(dataset, resonances.axis_for(min(durations_s), max_hz)):
        window_s, max_hz = float(np.median(durations_s)), USABLE_BAND * max(rates_hz)
        return {"features": "relative", "window_s": window_s, "max_hz": max_hz}
    apart = len(set(channels)) == 1 and channels[0] <= _MOST_CHANNELS_APART
    return {
        "window_s": min(*durations_s, _LONGEST_WINDOW_SAMPLES / min(rates_hz)),
        "max_hz": max_hz,
        "channels": channels[0] if apart else 1,
    }


def _are_unlike(dataset: Dataset, axis: np.ndarray) -> bool:
    """Whether every site has a healthy record to be measured against, and those records differ."""
    healthy: dict[str | None, list[Item]] = defaultdict(list)
    for item in dataset.items:
        if item.split == "train" and item.label == dataset.normal:
            healthy[item.site].append(item)
    sites = {item.site for item in dataset.items}
    if None in sites or len(sites) < 2 or min(len(healthy[s]) for s in sites) < FEWEST_RECORDS:
        return False
    halves = []
    for items in list(healthy.values())[:_PROBED_SITES]:
        records = [(r, sound_channels(r)) for r in _records(dataset, items[:8])]
        sound = [lines_of(r, channels).outline(axis) for r, channels in records if channels]
        if len(sound) > 1:
            halves.append([np.mean(sound[first::2], axis=0) for first in (0, 1)])
    if len(halves) < 2:
        return False
    within = np.median([np.corrcoef(pair)[0, 1] for pair in halves])
    between = np.median([np.corrcoef(a[0], b[1])[0, 1] for a, b in permutations(halves, 2)])
    # Spectra with no clear peaks match nothing, not even those of their own site.
    return bool(between < min(_ALIKE, within - _ALIKE / 2))


def _records(dataset: Dataset, items: Sequence[Item]) -> Iterator[Record]:
    for item in items:
        if not isinstance(record := dataset.read(item), Record):
            raise BadInput(f"{item.path} is an image, in a data set of kind vibration")
        yield record


def response_model(dataset: Dataset) -> dict[str, Any]:
    """Return response settings. The test split gives only the longest record's length."""
    records = {}
    for item in dataset.items:
        with suppress(BadInput):  # it is named when training leaves it out
            if isinstance(record := dataset.read(item), Record):
                records[item] = record
    train = {item: record for item, record in records.items() if item.split == "train"}
    if not train:
        raise BadInput(f"{dataset.name} has no readable file in its training split")
    inputs = [_signal(name, train) for name in dataset.inputs]
    outputs = [_signal(name, train) for name in dataset.outputs]
    rate_hz = _rate_hz(list(train.values()), dataset.outputs)
    share = min(1, _MOST_WEIGHTS / len(inputs) / (_MEMORY_SAMPLES + _LEAD_SAMPLES))
    return {
        "inputs": inputs,
        "outputs": outputs,
        "rate_hz": rate_hz,
        "memory_s": share * _MEMORY_SAMPLES / rate_hz,
        "look_ahead_s": share**0.5 * _LEAD_SAMPLES / rate_hz,
        "pre_event_s": 0,
        "longest_s": max(record.duration_s for record in records.values()),
    }


def _signal(name: str, records: dict[Item, Record]) -> dict[str, Any]:
    """In the unit of the first file that has it."""
    having = {item: r for item, r in records.items() if name in r.channels}
    if not having:
        item, record = next(iter(records.items()))
        raise BadInput(f"no file has a channel {name!r}: {item.path.name} has {record.channels}")
    first = next(iter(having.values()))
    unit = first.units[first.channels.index(name)]
    channel, peaks = ModelChannel(name=name, unit=unit if units.find(unit) else "raw"), []
    for item, record in having.items():
        try:
            [values] = channels.select(record, [channel])
        except BadInput as error:
            raise BadInput(f"{item.path}: {error}") from None
        if len(values := values[np.isfinite(values)]):
            peaks.append(np.abs(values - np.median(values)).max())
    strong = float(np.percentile(peaks, _STRONG_PERCENTILE)) if peaks else 0.0
    if not strong:
        raise BadInput(f"the channel {name!r} is empty or constant in most files")
    return channel.model_dump() | {"strong": strong}


def _rate_hz(records: list[Record], outputs: tuple[str, ...]) -> float:
    """The records' usual rate, halved for as long as that loses next to nothing of a response."""
    rate_hz = float(f"{np.median([record.rate_hz for record in records]):.9g}")
    tops_hz = []
    for record in records if rate_hz >= 2 * _LEAST_RATE_HZ else ():
        for name, values in zip(record.channels, record.samples, strict=True):
            if name in outputs and np.isfinite(values).all():
                energy = np.cumsum(np.abs(spectra.transform(values - values.mean())) ** 2)
                top = np.searchsorted(energy, _ENERGY_KEPT * energy[-1])
                tops_hz.append(top / record.duration_s)
    while rate_hz / 2 >= max(_LEAST_RATE_HZ, np.median(tops_hz or [np.inf]) / _USABLE_BAND):
        rate_hz /= 2
    return rate_hz


def task_for(dataset: Dataset, changes: Mapping[str, Any]) -> Task:
    model = {"kind": dataset.kind} | _MODELS[dataset.kind](dataset)
    return parse(Task, overlay({"name": as_name(dataset.name), "model": model}, changes), "task")


def as_name(text: str) -> str:
    """Return `text` without the characters that a name in a topic or a URL may not hold."""
    return re.sub(r"[/\\+#]", "-", text).strip()


def _classes(dataset: Dataset) -> dict[str, Any]:
    if len(dataset.labels) < 2:
        raise BadInput(f"{dataset.name} has only one class, and a classifier needs two")
    return {"labels": dataset.labels, "normal": dataset.normal}


def _vibration(dataset: Dataset) -> dict[str, Any]:
    return _classes(dataset) | vibration_model(dataset)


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
        part = vibration_model(replace(dataset, items=tuple(fast)))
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
    "response": response_model,
    "fused": _fused,
}
