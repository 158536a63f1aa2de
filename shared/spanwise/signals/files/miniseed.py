"""Reads miniSEED 2 and 3, through libmseed. Samples are the digitiser's counts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from types import ModuleType
from typing import NamedTuple

import numpy as np

from spanwise.signals.files.block import BLOCK_VALUES, Block, even_blocks
from spanwise.signals.files.source import Source

TEXT = 0  # the encoding of a log


@dataclass
class _Trace:
    """Records of one channel that follow each other with no gap."""

    name: str
    start: float
    rate_hz: float
    unit: str
    parts: list[np.ndarray] = field(default_factory=list)
    length: int = 0

    @property
    def is_full(self) -> bool:
        return self.length > BLOCK_VALUES // 8

    def continues(self, start: float, rate_hz: float) -> bool:
        return rate_hz == self.rate_hz and abs((start - self.start) * rate_hz - self.length) < 0.5

    def blocks(self) -> Iterator[Block]:
        samples = np.concatenate(self.parts)[None]
        return even_blocks(self.start, True, self.rate_hz, [self.name], [self.unit], samples)


class _Place(NamedTuple):
    """Where a record lies, in time and in the file."""

    start: float
    source_id: str
    offset: int
    length: int


def blocks(source: Source) -> Iterator[Block]:
    pymseed = source.library("pymseed")
    traces: dict[str, _Trace] = {}
    with source.path.open("rb") as file:
        # Telemetry fills its gaps late, and sends some records twice.
        for _, alike in groupby(sorted(_places(source, pymseed)), lambda place: place[:2]):
            seen: list[np.ndarray] = []
            for place in alike:
                file.seek(place.offset)
                record = pymseed.MS3Record.parse(file.read(place.length), unpack_data=True)
                values = record.np_datasamples.copy()  # the library owns its buffer
                if any(np.array_equal(values, earlier) for earlier in seen[-1:]):
                    source.notice("records that it holds twice are read once")
                    continue
                seen.append(values)
                name, rate_hz = ".".join(pymseed.sourceid2nslc(place.source_id)), record.samprate
                trace = traces.get(name)
                if trace and (trace.is_full or not trace.continues(place.start, rate_hz)):
                    yield from traces.pop(name).blocks()
                unit = "counts" if record.sampletype == "i" else ""
                trace = traces.setdefault(name, _Trace(name, place.start, rate_hz, unit))
                trace.parts.append(values)
                trace.length += len(values)
    for trace in traces.values():
        yield from trace.blocks()


def _places(source: Source, pymseed: ModuleType) -> Iterator[_Place]:
    offset = 0
    try:
        for record in pymseed.MS3Record.from_file(str(source.path)):
            if record.samprate > 0 and record.samplecnt and record.encoding != TEXT:
                yield _Place(record.starttime_seconds, record.sourceid, offset, record.reclen)
            elif record.samplecnt:
                source.notice(f"{record.sourceid} is left out: it is a log")
            offset += record.reclen
    except pymseed.MiniSEEDError:
        if not offset:
            raise
    if (lost := source.path.stat().st_size - offset) > 0:
        source.notice(f"it is cut short or damaged: its last {lost} bytes are left out")
