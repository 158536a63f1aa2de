"""Gathers each modality's data for one window of time."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.tasks.fusion import FusedModel
from spanwise.signals.types import Frame, Record
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models import channels

_warn_once = lru_cache(logging.getLogger(__name__).warning)
_MOST_CAMERAS = 16
_FEWEST_SAMPLES = 64
_SLOWEST_HZ = 5


@dataclass(frozen=True)
class Window:
    """Each modality's data for one window of time."""

    vibration: Record | None
    environment: np.ndarray
    """The mean of each channel, in its own unit; NaN if it is missing."""
    frames: dict[str, Frame]
    """The frames, by camera."""


def is_vibration(record: Record) -> bool:
    return record.samples.shape[1] >= _FEWEST_SAMPLES and record.rate_hz >= _SLOWEST_HZ


def from_files(parts: Sequence[Record | Frame], settings: FusedModel) -> Window:
    """Return the window that the files of one event make."""
    environment = np.full(len(settings.environment), np.nan)
    fast = []
    for record in (part for part in parts if isinstance(part, Record)):
        values = channels.select(record, settings.environment)
        for index in np.flatnonzero(np.isfinite(values).any(axis=1)):
            environment[index] = np.nanmean(values[index])
        if is_vibration(record):
            fast.append(record)
    if settings.vibration and len(fast) > 1:
        raise BadInput("it has several vibration files: put their channels in one")
    frames = {str(place): part for place, part in enumerate(parts) if isinstance(part, Frame)}
    return Window(fast[0] if fast else None, environment, frames)


def from_archive(
    archive: Archive, settings: FusedModel, structure: str, start: float, end: float
) -> Window | None:
    """Return a stored window. Nothing after `end` is used, so training sees what was live."""
    record = None
    if settings.vibration:
        record = archive.record(structure, start, end, settings.sensors or None)
    window = Window(
        record,
        _environment(archive, settings, structure, start, end),
        _frames(archive, settings, structure, start, end) if settings.images else {},
    )
    return window if record or window.frames or np.isfinite(window.environment).any() else None


def _environment(
    archive: Archive, settings: FusedModel, structure: str, start: float, end: float
) -> np.ndarray:
    """Return the mean of each gauge's readings in the window, or else its last before."""
    gauges = [sensor for sensor in archive.sensors(structure) if sensor.kind == "reading"]
    units = {each.sensor: each.unit for each in sorted(gauges, key=lambda each: each.recency)}
    means = np.full(len(settings.environment), np.nan)
    for index, channel in enumerate(settings.environment):
        times, values = archive.readings(structure, channel.name, start - settings.hold_s, end)
        if not len(times):
            continue
        recent = values[times >= min(start, times[-1])]
        try:
            means[index] = channels.converted(recent, units[channel.name] or "", channel).mean()
        except BadInput as error:  # one miswired gauge must not silence the other sensors
            _warn_once(f"{structure} counts a gauge as missing: {error}")
    return means


def _frames(
    archive: Archive, settings: FusedModel, structure: str, start: float, end: float
) -> dict[str, Frame]:
    """Return the last frame of each camera."""
    index = archive.frame_index(structure, start - settings.hold_s, end)
    watched = settings.sensors
    last = {camera: sha256 for camera, sha256, _ in index if not watched or camera in watched}
    if len(last) > _MOST_CAMERAS:
        _warn_once(f"{structure} fuses only {_MOST_CAMERAS} cameras: choose them with `sensors`")
    found = {camera: archive.frame(last[camera]) for camera in sorted(last)[:_MOST_CAMERAS]}
    return {
        camera: item.value
        for camera, item in found.items()
        if item and isinstance(item.value, Frame)
    }
