"""What the seismic and strong-motion formats share: one evenly sampled trace at a time."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from spanwise.signals.files.block import Block, even_blocks
from spanwise.signals.files.source import Source


def header_and_values(source: Source) -> str:
    """Return the text of an ASCII format. Other bytes occur only in unused place names."""
    text = source.path.read_text(source.options.encoding or "utf-8-sig", errors="replace")
    return text.rstrip("\x1a")


def fixed_width(lines: Iterable[str], width: int) -> list[float]:
    """Return the numbers in right-aligned Fortran fields, which may touch. A cut one is dropped."""
    cells = (
        line[at : at + width]
        for line in map(str.rstrip, lines)
        for at in range(0, len(line) - width + 1, width)
    )
    return [float(cell) for cell in cells]


def trace_blocks(
    source: Source,
    name: str,
    unit: str,
    start: float | None,
    rate_hz: float | None,
    values: Any,
    count: int,
) -> Iterator[Block]:
    """Yield one channel, of which the header promised `count` samples."""
    if len(values) < count:
        source.notice(f"it is cut short: {len(values)} of {count} samples survive")
    elif len(values) > count:
        source.notice(f"{len(values) - count} values after the header's {count} are left out")
    samples = np.asarray(values, dtype=np.float64)[None, :count]
    rate_hz = source.rate(rate_hz)
    return even_blocks(start or 0.0, start is not None, rate_hz, [name], [unit], samples)


def obspy_traces(source: Source, format: str) -> list[Any]:
    obspy = source.library("obspy")
    # Given a path and no format, ObsPy would expand wildcards, and try to unpickle the file.
    content = source.path.read_bytes() if format == "SAC" else header_and_values(source).encode()
    return list(obspy.read(io.BytesIO(content), format=format, check_compression=False))


def obspy_blocks(source: Source, trace: Any, unit: str, count: int) -> Iterator[Block]:
    start = trace.stats.starttime.timestamp or None  # ObsPy gives 1970 for no date
    name = trace.id if trace.id.strip(".") else "trace"
    return trace_blocks(source, name, unit, start, trace.stats.sampling_rate, trace.data, count)
