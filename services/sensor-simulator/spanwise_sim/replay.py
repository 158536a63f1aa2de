"""A data-set folder as the messages that its sensors and inspectors would have sent."""

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from spanwise.datasets import Dataset, Item, load_dataset
from spanwise.errors import BadInput
from spanwise.settings import parse
from spanwise.signals import units, wire
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise.signals.values import Label
from spanwise_sim.config import Replay

Message = Measurement | tuple[str, Label]

_BLOCK_VALUES = 250_000  # a megabyte, which brokers take by default
_GAP_S = 10
_SLOW_HZ = 1
_YEAR_2010, _TEN_YEARS_S = 1_262_304_000, 315_360_000


class DatasetReplay:
    """The replay of one data set.

    Each structure's examples follow one another in time, whatever clock their files hold.
    """

    def __init__(self, entry: Replay) -> None:
        self._entry = entry
        self._dataset = load_dataset(entry.data)
        self._examples = _examples(self._dataset, entry)
        self._start = entry.start or self._own_start()

    def _own_start(self) -> int:
        """Return a start time that depends on the files.

        It is the same for the same files, so that a gateway drops a rerun; and elsewhere for other
        files, so that a label never covers another recording's samples.
        """
        checksum = zlib.crc32(repr(self._entry.task).encode())
        for structure, items in self._examples:
            for item in items:
                checksum = zlib.crc32(structure.encode() + item.path.read_bytes(), checksum)
        return _YEAR_2010 + checksum % _TEN_YEARS_S

    def messages(self) -> Iterator[Message]:
        clocks: dict[str, float] = defaultdict(lambda: self._start)
        for structure, items in self._examples:
            start = clocks[structure]
            parts = [_starting(self._dataset.read(item), start) for item in items]
            end = max((part.end for part in parts if isinstance(part, Record)), default=start)
            yield from self._measurements(structure, parts)
            if self._entry.task and (item := items[0]).label is not None:
                subject = (
                    {"frame": parts[0].sha256}
                    if isinstance(parts[0], Frame) and len(parts) == 1
                    else {"from": start, "to": end if end > start else start + 1}
                )
                fields = {"task": self._entry.task, "label": item.label, "group": item.group}
                yield structure, parse(Label, fields | subject, str(item.path))
            clocks[structure] = math.ceil(end) + _GAP_S

    def _measurements(
        self, structure: str, parts: Sequence[Record | Frame]
    ) -> Iterator[Measurement]:
        used: Counter[str] = Counter()
        fused = self._dataset.kind == "fused"
        for part in parts:
            if fused and isinstance(part, Record) and part.rate_hz < _SLOW_HZ:
                yield from _readings(structure, part)
                continue
            sensor = self._entry.sensor or ("camera" if isinstance(part, Frame) else "accel")
            used[sensor] += 1
            sensor += f"-{used[sensor]}" if used[sensor] > 1 else ""
            for value in [part] if isinstance(part, Frame) else _blocks(part):
                yield Measurement(structure, sensor, value)


def _examples(dataset: Dataset, entry: Replay) -> list[tuple[str, list[Item]]]:
    examples: dict[tuple[str, str | int], list[Item]] = defaultdict(list)
    for number, item in enumerate(dataset.items):
        if entry.split in ("all", item.split):
            structure = wire.name(item.site or entry.structure or dataset.name)
            examples[structure, item.event or number].append(item)
    if not examples:
        raise BadInput(f"{entry.data} has nothing in its {entry.split} split")
    return [(structure, items) for (structure, _), items in examples.items()]


def _starting(part: Record | Frame, start: float) -> Record | Frame:
    """Return the part moved to `start`, with names and units that a gateway accepts."""
    if isinstance(part, Frame):
        return Frame(start, part.data)
    names = tuple(re.sub(r"[/\\+#]", "_", name) for name in part.channels)
    known = tuple(unit if units.find(unit) else "raw" for unit in part.units)
    return wire.checked_record(
        start, part.rate_hz, list(map(wire.name, names)), known, part.samples
    )


def _blocks(record: Record) -> Iterator[Record]:
    length = _BLOCK_VALUES // len(record.channels)
    for first in range(0, record.samples.shape[1], length):
        samples = record.samples[:, first : first + length]
        yield replace(record, start=record.start + first / record.rate_hz, samples=samples)


def _readings(structure: str, record: Record) -> Iterator[Measurement]:
    for channel, unit, values in zip(record.channels, record.units, record.samples, strict=True):
        for index in np.flatnonzero(np.isfinite(values)):
            reading = Reading(record.start + index / record.rate_hz, values[index], unit)
            yield Measurement(structure, channel, reading)
