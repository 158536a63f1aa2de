"""Finds a model's channels among a record's, in the model's units."""

from collections.abc import Sequence

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.tasks.response import ModelChannel
from spanwise.signals import units
from spanwise.signals.types import Record


def find(name: str, among: Sequence[str]) -> int | None:
    """Return the index of a channel, by its whole name or by either part of `sensor/channel`."""
    if name in among:
        return among.index(name)
    found = [index for index, other in enumerate(among) if name in other.split("/")]
    if len(found) > 1:
        choices = " or ".join(among[index] for index in found[:5])
        raise BadInput(f"{name!r} could be {choices}: name it in full in the task")
    return found[0] if found else None


def converted(values: np.ndarray, unit: str, channel: ModelChannel) -> np.ndarray:
    have, want = units.find(unit or "raw"), units.find(channel.unit)
    assert want is not None
    if have is None and want.si == "raw":
        return values
    if have is None or have.si != want.si:
        raise BadInput(f"{channel.name} is in {unit or 'no unit'}, and must be like {channel.unit}")
    return (values * have.scale + have.offset - want.offset) / want.scale


def select(record: Record, channels: Sequence[ModelChannel]) -> np.ndarray:
    """Return samples shaped (channels, time), with NaN for a channel that the record lacks."""
    samples = np.full((len(channels), record.samples.shape[1]), np.nan)
    for row, channel in zip(samples, channels, strict=True):
        if (index := find(channel.name, record.channels)) is not None:
            row[:] = converted(record.samples[index], record.units[index], channel)
    samples[np.isinf(samples)] = np.nan
    return samples
