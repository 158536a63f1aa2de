"""A response task's events: how they are stored, and their motion as a model takes it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.tasks.response import MAX_SAMPLES, ResponseModel, Signal
from spanwise.signals import spectra, units
from spanwise.signals.resample import sample_at
from spanwise.signals.types import Record
from spanwise.signals.values import Label
from spanwise_edge.archive import Archive
from spanwise_edge.archive.streams import Sensor
from spanwise_edge.learning.models import channels

OPEN = "open"
LEARNED = "event"
"""The state of the only events that are trained on."""
INCOMPLETE = "incomplete"
DEPARTED = "departed"
SET_ASIDE = "set-aside"

MOST_EVENTS = 200
_NEWEST = 50
_STRENGTH = "strength "
"""Before the figure, in a label's `group`."""

_OCTAVES = 8
_LEAST_SAMPLES = 16
_REST_SAMPLES = 25
_MOST_SCALES = 1e6


@dataclass(frozen=True)
class Event:
    id: int
    structure: str
    start: float
    end: float
    state: str
    strength: float | None = None
    """Its strongest input's peak, as a share of that input's `strong`. None if marked by hand."""


def stored_events(archive: Archive, task: str, structure: str | None = None) -> list[Event]:
    """Return a task's events, in the order in which they got their present state."""
    return [
        Event(stored.id, stored.structure, label.start, label.end, label.label, _strength(label))
        for stored in archive.labels(task)
        if structure in (None, stored.structure)
        and (label := stored.label).start is not None
        and label.end is not None
    ]


def put(archive: Archive, task: str, event: Event, before: Event | None = None) -> Event:
    fields = {"task": task, "label": event.state, "from": event.start, "to": event.end}
    if event.strength is not None:
        fields["group"] = f"{_STRENGTH}{event.strength:.4g}"
    with archive.database.write() as db:
        if before:
            archive.withdraw_label(db, before.id)
        return replace(
            event, id=archive.add_label(db, event.structure, Label.model_validate(fields))
        )


def prune(archive: Archive, task: str, structure: str) -> None:
    """Drop the weakest events, sparing the newest. Otherwise traffic over a low trigger would push
    the earthquakes out of training, and other labelled data out of the quota."""
    own = sorted(stored_events(archive, task, structure), key=lambda event: event.start)
    loose = [e for e in own[:-_NEWEST] if e.strength is not None and e.state != OPEN]
    loose.sort(key=lambda event: event.strength or 0)
    if surplus := loose[: max(0, len(own) - MOST_EVENTS)]:
        with archive.database.write() as db:
            for event in surplus:
                archive.withdraw_label(db, event.id)


def _strength(label: Label) -> float | None:
    found = re.fullmatch(rf"{_STRENGTH}(\d+\.?\d*(e[+-]\d\d)?)", label.group or "")
    return float(found[1]) if found else None


def sensors(archive: Archive, structure: str, wanted: tuple[Signal, ...]) -> list[Sensor]:
    """Return the structure's sensors that carry any of these channels."""
    carriers = {
        f"{sensor.sensor}/{channel}": sensor
        for sensor in sorted(archive.sensors(structure), key=lambda sensor: sensor.heard)
        if sensor.kind == "vibration"
        for channel in sensor.channels
    }
    names = list(carriers)
    found = [channels.find(channel.name, names) for channel in wanted]
    return list({carriers[names[index]] for index in found if index is not None})


def record(archive: Archive, settings: ResponseModel, event: Event) -> Record | None:
    """Return the event's inputs and outputs, from the first input sample to the last."""
    own = [
        s.sensor for s in sensors(archive, event.structure, (*settings.inputs, *settings.outputs))
    ]
    end = min(event.end, event.start + settings.longest_s)
    whole = archive.record(event.structure, event.start, end, own) if own else None
    if whole is None:
        return None
    present = np.flatnonzero(np.isfinite(channels.select(whole, settings.inputs)).any(axis=0))
    if not len(present):
        return None
    start, samples = (
        whole.start + present[0] / whole.rate_hz,
        whole.samples[:, present[0] : present[-1] + 1],
    )
    return Record(start, whole.rate_hz, whole.channels, whole.units, samples)


def from_rest(
    record: Record, wanted: Sequence[Signal], rate_hz: float, most_missing: float = 0.05
) -> np.ndarray:
    """Return each channel's motion about its rest, in its own unit, with NaN in short gaps."""
    step = record.rate_hz / rate_hz
    count = round(record.samples.shape[1] / step)
    if not _LEAST_SAMPLES <= count <= MAX_SAMPLES:
        span = f"{_LEAST_SAMPLES / rate_hz:g} to {MAX_SAMPLES / rate_hz:g} s"
        raise BadInput(f"it lasts {record.duration_s:g} s, and the model takes {span}")
    samples = channels.select(record, wanted)
    for row, channel in zip(samples, wanted, strict=True):
        known = row[np.isfinite(row)]
        if not len(known):
            held = ", ".join(record.channels[:8])
            raise BadInput(f"it has no data for {channel.name!r}; its channels are {held}")
        if len(known) < (1 - most_missing) * len(row):
            raise BadInput(f"{1 - len(known) / len(row):.0%} of {channel.name} is missing")
        # Motion swings about its rest, which may be gravity; a load or a strain starts from it.
        swings = units.quantity(channel.unit) in ("acceleration", "velocity")
        if np.abs(known).max() > _MOST_SCALES * channel.scale:
            peak = f"{np.abs(known).max():.3g} {channel.unit}"
            raise BadInput(f"{channel.name} reaches {peak}, which cannot be right")
        row -= known.mean() if swings else np.median(known[:_REST_SAMPLES])
    return samples if abs(step - 1) < 1e-9 else sample_at(samples, 0.0, step, count)


def with_rest(record: Record, settings: ResponseModel) -> Record:
    """Return the inputs, followed by stillness: a short pulse's peak comes after it is over."""
    samples = from_rest(record, settings.inputs, settings.rate_hz)
    still = min(settings.taps, MAX_SAMPLES - samples.shape[1])
    names, own_units = zip(*((c.name, c.unit) for c in settings.inputs), strict=True)
    return Record(0.0, settings.rate_hz, names, own_units, np.pad(samples, [(0, 0), (0, still)]))


def misfit(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return each channel's RMS error as a share of its measured RMS."""
    error = np.nansum((measured - predicted) ** 2, axis=-1)
    return np.sqrt(error / (np.nansum(measured**2, axis=-1) + 1e-30))


def octaves_of(x: np.ndarray) -> np.ndarray:
    """Return the energy (inputs, octaves), from half the sampling rate down."""
    length = max(x.shape[1], 4 << _OCTAVES)
    energy = np.abs(spectra.transform(x, length=length)) ** 2 / length
    edges = [0, *(length >> np.arange(_OCTAVES, 1, -1))]
    return np.ascontiguousarray(np.add.reduceat(energy, edges, axis=1)[:, ::-1])


def peaks(samples: np.ndarray) -> np.ndarray:
    return np.nanmax(np.abs(samples), axis=-1)
