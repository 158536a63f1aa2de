"""Reads binary SAC, through ObsPy. Writers differ on its units, so none is taken."""

from collections.abc import Iterator

from spanwise.signals.files.block import Block
from spanwise.signals.files.source import Source
from spanwise.signals.files.traces import obspy_blocks, obspy_traces

TIME_SERIES = 1


def blocks(source: Source) -> Iterator[Block]:
    for trace in obspy_traces(source, "SAC"):
        header = trace.stats.sac
        if header.get("iftype", TIME_SERIES) != TIME_SERIES or not header.get("leven", True):
            raise source.error("it holds a spectrum or uneven samples, and no time record")
        yield from obspy_blocks(source, trace, "", len(trace))
