"""Reads HBM catman ASCII: a preamble, a block of channel details, then the values.

Each device has a time column of its own, which serves the channels that follow it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from spanwise.signals.files import delimited
from spanwise.signals.files.block import Block, distinct
from spanwise.signals.files.columns import SECONDS_PER
from spanwise.signals.files.layout import Rows, TableLayout, column_kinds, kind_of
from spanwise.signals.files.source import Source, Stated, head_lines
from spanwise.signals.files.stamps import moment

OVERFLOW = -1e6


def blocks(source: Source) -> Iterator[Block]:
    source = replace(source, stated=Stated(encoding="cp1252"))  # as catman writes it
    lines = head_lines(source)
    code = re.search(r"^SEPARATOR: *(\d+)", "".join(lines[:20]), re.MULTILINE)
    delimiter = chr(int(code[1])) if code else "\t"
    rows = delimited.split_rows(lines, delimiter)
    header = [index for index, row in enumerate(rows) if sum(map(bool, row)) > 1]
    first = next((i for i in header[2:] if kind_of(rows[i][0]) == "number"), None)
    if first is None:
        raise source.error("it has no rows of numbers")
    names = distinct([name.strip() for name in rows[header[0]] if name.strip()])
    units = [unit.strip() for unit in (rows[header[1]] + [""] * len(names))[: len(names)]]
    kinds = column_kinds(rows[first:], len(names))
    starts, steps = (_detail(rows[:first], key, len(names)) for key in ("T0", "dt"))
    clocks = [index for index, unit in enumerate(units) if unit == "s"]
    if len(set(steps)) == 1 == len(set(starts)):
        # The devices keep step, so one pass reads them all.
        for index in clocks[1:]:
            names[index] = "-"
        clocks = []
    for low, high in pairwise(sorted({0, *clocks, len(names)})):
        if high - low == 1 and units[low] == "s":
            continue
        layout = TableLayout(
            first, names, units, kinds, rows[:first], (OVERFLOW,), range(low, high)
        )
        part = source
        if "s" not in units[low:high] and (step := re.fullmatch(r"([\d.,]+) *(\S+)", steps[low])):
            step_s = float(step[1].replace(",", ".")) * SECONDS_PER[step[2]]
            part = replace(source, options=replace(source.options, rate_hz=source.rate(1 / step_s)))
        start = moment(starts[low], source, "dmy" if "." in starts[low][:6] else None)
        for block in delimited.table_blocks(part, layout, rows, delimiter):
            if start is None or block.dated:
                yield block
            else:
                yield replace(block, t=block.t + start, dated=True)


def _detail(header: Rows, key: str, width: int) -> list[str]:
    """Return each channel's value in the row of `key = value` cells."""
    row = next((row for row in header if row and re.match(rf"{key} *=", row[0])), [])
    return [cell.partition("=")[2].strip() for cell in (row + [""] * width)[:width]]
