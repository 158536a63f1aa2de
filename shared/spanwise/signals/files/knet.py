"""Reads Japan's K-NET and KiK-net records, through ObsPy, scaled to gal and timed in UTC."""

from collections.abc import Iterator

from spanwise.signals.files.block import Block
from spanwise.signals.files.source import Source
from spanwise.signals.files.traces import obspy_blocks, obspy_traces

GAL_PER_M_S2 = 100


def blocks(source: Source) -> Iterator[Block]:
    for trace in obspy_traces(source, "KNET"):
        if "knet" not in trace.stats:
            raise source.error("its K-NET header is cut short")
        trace.data = trace.data * trace.stats.calib * GAL_PER_M_S2
        promised = round(trace.stats.knet.duration * trace.stats.sampling_rate)
        yield from obspy_blocks(source, trace, "gal", max(promised, len(trace)))
