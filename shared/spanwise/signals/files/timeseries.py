"""Reads EarthScope's TSPAIR and SLIST text, through ObsPy."""

from collections.abc import Iterator

from spanwise.signals.files.block import Block
from spanwise.signals.files.source import Source, head_lines
from spanwise.signals.files.traces import obspy_blocks, obspy_traces


def blocks(source: Source) -> Iterator[Block]:
    for trace in obspy_traces(source, "TSPAIR" if "TSPAIR" in head_lines(source)[0] else "SLIST"):
        yield from obspy_blocks(source, trace, trace.stats.ascii.unit, trace.stats.npts)
