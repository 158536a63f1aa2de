"""Reads PEER strong-motion records: four lines of header, then the values, several to a line."""

import re
from collections.abc import Iterator

from spanwise.signals.files.block import Block
from spanwise.signals.files.source import Source
from spanwise.signals.files.traces import header_and_values, trace_blocks

# `NPTS= 4000, DT= .0050 SEC`, or in newer files `4000 0.0050 NPTS, DT`
_SIZE = re.compile(
    r"^.*NPTS *= *(\d+)[ ,]+DT *= *([\d.]+(?:E[-+]?\d+)?).*$|^ *(\d+)\s+([\d.]+)\s+NPTS.*$",
    re.IGNORECASE | re.MULTILINE,
)


def blocks(source: Source) -> Iterator[Block]:
    content = header_and_values(source)
    if not (size := _SIZE.search(content[:2000])):
        raise source.error("its header does not give NPTS and DT")
    count, step_s = filter(None, size.groups())
    header = content[: size.start()].lower()
    # Columns have a fixed width, so a minus sign may touch the value before it.
    cells = re.sub(r"(?<=\d)-", " -", content[size.end() :]).split()
    if len(cells) > 1 and len(cells[-1].lstrip("-")) < len(cells[-2].lstrip("-")):
        cells = cells if content[-1].isspace() else cells[:-1]  # cut before its exponent ends
    name = re.search(r"acceleration|velocity|displacement|$", header)
    unit = re.search(r"units of +([\w/^]+)", header)
    return trace_blocks(
        source,
        (name and name[0]) or "acceleration",
        unit[1].replace("sec", "s").replace("/s/s", "/s2") if unit else "",
        None,
        1 / float(step_s),
        cells,
        int(count),
    )
