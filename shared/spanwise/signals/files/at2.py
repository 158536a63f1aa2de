"""Reads PEER strong-motion records: four lines of header, then the values, several to a line."""

import re
from collections.abc import Iterator

import numpy as np

from spanwise.signals.files.block import Block, even_blocks
from spanwise.signals.files.source import Source, open_text

# `NPTS= 4000, DT= .0050 SEC`, or in newer files `4000 0.0050 NPTS, DT`
_SIZE = re.compile(
    r"^.*NPTS *= *(\d+)[ ,]+DT *= *([\d.]+(?:E[-+]?\d+)?).*$|^ *(\d+)\s+([\d.]+)\s+NPTS.*$",
    re.IGNORECASE | re.MULTILINE,
)


def blocks(source: Source) -> Iterator[Block]:
    with open_text(source) as file:
        content = file.read()
    if not (size := _SIZE.search(content[:2000])):
        raise source.error("its header does not give NPTS and DT")
    count, step_s = filter(None, size.groups())
    header = content[: size.start()].lower()
    # Columns have a fixed width, so a minus sign may touch the value before it.
    cells = re.sub(r"(?<=\d)-", " -", content[size.end() :]).split()
    if len(cells) > 1 and len(cells[-1].lstrip("-")) < len(cells[-2].lstrip("-")):
        cells = cells if content[-1].isspace() else cells[:-1]  # cut before its exponent ends
    values = np.array(cells, dtype=np.float64)
    if len(values) < int(count):
        source.notice(f"it is cut short: {len(values)} of {count} samples survive")
    name = re.search(r"acceleration|velocity|displacement|$", header)
    unit = re.search(r"units of +([\w/^]+)", header)
    yield from even_blocks(
        0.0,
        False,
        source.rate(1 / float(step_s)),
        [(name and name[0]) or "acceleration"],
        [unit[1].replace("sec", "s").replace("/s/s", "/s2") if unit else ""],
        values[None, : int(count)],
    )
