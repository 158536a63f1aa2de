"""Reads Campbell Scientific TOA5: CSV under rows for station, names, units and processing."""

from collections.abc import Iterator
from itertools import dropwhile

from spanwise.signals.files import delimited
from spanwise.signals.files.block import Block
from spanwise.signals.files.layout import Rows, TableLayout, column_kinds
from spanwise.signals.files.source import Source, head_lines

SENTINELS = (-7999.0, -2147483648.0)  # NAN, as the loggers store it in an FP2 and in a Long


def blocks(source: Source) -> Iterator[Block]:
    lines = head_lines(source)
    delimiter = delimited.find_delimiter(lines)
    rows = delimited.split_rows(lines, delimiter)
    return delimited.table_blocks(source, layout_of(rows, source), rows, delimiter)


def layout_of(rows: Rows, source: Source) -> TableLayout:
    filled = [index for index, row in enumerate(rows) if any(map(str.strip, row))]
    header = list(dropwhile(lambda index: rows[index][0].strip() != "TOA5", filled))[:5]
    if len(header) < 5:
        raise source.error("it has no rows below its four lines of header")
    first = header.pop()
    names = [name.strip() for name in rows[header[1]]]
    units = [unit.strip() for unit in (rows[header[2]] + [""] * len(names))[: len(names)]]
    kinds = column_kinds(rows[first:], len(names))
    return TableLayout(first, names, units, kinds, rows[:first], SENTINELS)
