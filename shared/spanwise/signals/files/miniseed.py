"""Reads miniSEED 2 and 3, through libmseed. Samples are the digitiser's counts."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from spanwise.signals.files.block import BLOCK_VALUES, Block, even_blocks
from spanwise.signals.files.source import Source


@dataclass
class _Trace:
    """Records of one channel that follow each other with no gap."""

    name: str
    start: float
    rate_hz: float
    unit: str
    parts: list[np.ndarray] = field(default_factory=list)
    length: int = 0

    def continues(self, start: float, rate_hz: float) -> bool:
        return rate_hz == self.rate_hz and abs((start - self.start) * rate_hz - self.length) < 0.5

    def blocks(self) -> Iterator[Block]:
        samples = np.concatenate(self.parts)[None]
        return even_blocks(self.start, True, self.rate_hz, [self.name], [self.unit], samples)


def blocks(source: Source) -> Iterator[Block]:
    pymseed = source.library("pymseed")
    traces: dict[str, _Trace] = {}
    read_bytes = 0
    try:
        for record in pymseed.MS3Record.from_file(str(source.path), unpack_data=True):
            read_bytes += record.reclen
            if record.samprate <= 0 or not record.numsamples or record.sampletype == "t":
                continue  # a log
            name = ".".join(pymseed.sourceid2nslc(record.sourceid))
            start, rate_hz = record.starttime_seconds, record.samprate
            trace = traces.get(name)
            if trace and (trace.length > BLOCK_VALUES // 8 or not trace.continues(start, rate_hz)):
                yield from traces.pop(name).blocks()
            unit = "counts" if record.sampletype == "i" else ""
            trace = traces.setdefault(name, _Trace(name, start, rate_hz, unit))
            trace.parts.append(record.np_datasamples.copy())  # the library reuses its buffer
            trace.length += record.numsamples
    except pymseed.MiniSEEDError:
        if not read_bytes:
            raise
    if (lost := source.path.stat().st_size - read_bytes) > 0:
        source.notice(f"it is cut short or damaged: its last {lost} bytes are left out")
    for trace in traces.values():
        yield from trace.blocks()
