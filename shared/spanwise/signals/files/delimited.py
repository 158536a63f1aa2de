"""Reads CSV and similar text. Arrow parses the plain stretches, and `Table.batch` the rest."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.csv

from spanwise.signals.files import source
from spanwise.signals.files.block import Block
from spanwise.signals.files.layout import MISSING, UNNAMED, Rows, TableLayout, find_layout, kind_of
from spanwise.signals.files.source import Source, head_lines
from spanwise.signals.files.table import RowBatch, Table

SLOW_PATH_BYTES = 1 << 17
"""A chunk that Arrow refuses is halved down to this size, and then parsed cell by cell."""
_NULLS = sorted(
    {pad + form for m in MISSING for form in (m, m.upper(), m.title()) for pad in ("", " ")} - {" "}
)

# Arrow would start a thread for each read to catch Ctrl-C, and our reads are short.
pa.enable_signal_handlers(False)


def blocks(source: Source) -> Iterator[Block]:
    lines = head_lines(source)
    delimiter = find_delimiter(lines)
    rows = split_rows(lines, delimiter)
    layout = find_layout(rows, source)
    if delimiter == "," and _is_one_column_with_commas(layout, rows):
        rows = split_rows(lines, delimiter := ";")
        layout = find_layout(rows, source)
    if delimiter == " " and layout.header:
        layout = find_layout(_with_spaced_titles(rows, lines, layout), source)
        # Any line of prose splits into words, so titles must match the columns one for one.
        if len(layout.names) > max(map(len, rows[layout.first_row :])):
            layout = _untitled(layout, rows)
    return table_blocks(source, layout, rows, delimiter)


def table_blocks(
    source: Source, layout: TableLayout, head: Rows, delimiter: str
) -> Iterator[Block]:
    table = Table(source, layout, head, delimiter)
    width = mode(len(row) for row in head[layout.first_row :] if row)
    return table.blocks(partial(_batches, width=width))


def find_delimiter(lines: list[str]) -> str:
    """Return the delimiter that cuts the later lines into the largest share of values."""
    lines = [line[:50_000] for line in lines if line.strip()]
    first = max(len(lines) // 2, len(lines) - 10)
    while first and sum(line.count('"') for line in lines[:first]) % 2:  # inside a quoted cell
        first -= 1
    lines = lines[first : first + 10]
    shares = {}
    for delimiter in "\t;|,":
        rows = [row for row in split_rows(lines, delimiter) if row]
        if sum(len(row) > 1 for row in rows) >= len(rows) / 2:
            kinds = [kind_of(cell) for row in rows for cell in row[:50]]
            shares[delimiter] = 1 - kinds.count("text") / len(kinds)
    spaced = [kind_of(cell) for row in split_rows(lines, " ") for cell in row[:50]]
    if len(spaced) >= 1.5 * len(lines):
        shares[" "] = float("text" not in spaced and "stamp" not in map(kind_of, lines))
    return max(shares, key=shares.__getitem__, default=";")


def split_rows(lines: list[str], delimiter: str) -> Rows:
    """Return one row for each line, so that a row's index is its line's."""
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: Rows = []
    for row in reader:
        rows += [row, *([] for _ in range(reader.line_num - len(rows) - 1))]
    return rows


def _is_one_column_with_commas(layout: TableLayout, rows: Rows) -> bool:
    """Whether there is one name above values such as `0,25`."""
    body = [row for row in rows[layout.first_row :] if row]
    return (
        bool(layout.header)
        and len(layout.header[-1]) == 1
        and all(len(row) <= 2 and re.fullmatch(r"-?\d+(,\d+)?", ",".join(row)) for row in body)
    )


def _with_spaced_titles(rows: Rows, lines: list[str], layout: TableLayout) -> Rows:
    """Return the rows with titles such as `deck (g)` whole, where spaces separate columns."""
    title = r'"[^"]*"|[^\s#]\S*(?: [(\[][^)\]]*[)\]])?'
    above = [re.findall(title, line) for line in lines[: layout.first_row]]
    for index, row in enumerate(above):
        if len(row) == len(rows[layout.first_row]) - 1 and layout.kinds[:2] == ["stamp"] * 2:
            row.insert(0, "date")
        rows[index] = [cell.strip('"') for cell in row]
    return rows


def _untitled(layout: TableLayout, rows: Rows) -> TableLayout:
    width = max(map(len, rows[layout.first_row :]))
    doubt = UNNAMED if "stamp" not in layout.kinds else ""
    blank = [""] * width
    return replace(layout, names=blank, units=blank, kinds=layout.kinds[:width], doubt=doubt)


def _batches(table: Table, width: int) -> Iterator[RowBatch]:
    line = table.layout.first_row + 1
    for index, chunk in enumerate(source.chunks(table.source, table.layout.first_row)):
        if table.delimiter == " ":
            chunk = b"\n".join(b" ".join(row.split()) for row in chunk.splitlines()) + b"\n"
        if index and not chunk.endswith(b"\n") and _is_cut(table, chunk, width):
            table.source.notice("its last line is cut short, and is left out")
            return
        parts = list(_parse(table, chunk, width, line))
        line += sum(lines for _, lines in parts)
        yield _concatenated([batch for batch, _ in parts])


def _is_cut(table: Table, last_line: bytes, width: int) -> bool:
    """Whether the last line is cut short, as by a power cut, and so may have lost digits."""
    row = split_rows([last_line.decode()], table.delimiter)[0]
    return len(row) <= min(width - 1, max(table.columns.numbers)) and bool(row and row[0].strip())


def _parse(table: Table, chunk: bytes, width: int, line: int) -> Iterator[tuple[RowBatch, int]]:
    """Yield batches and their numbers of lines. Halving keeps one odd row from slowing a chunk."""
    try:
        batch = _plain(table, chunk, width)
    except (pa.ArrowInvalid, pa.ArrowKeyError):
        if len(chunk) > SLOW_PATH_BYTES and (middle := source.line_end(chunk, len(chunk) // 2)):
            for half in (chunk[:middle], chunk[middle:]):
                for batch, lines in _parse(table, half, width, line):
                    line += lines
                    yield batch, lines
            return
        file = io.StringIO(chunk.decode(), newline="")
        reader = csv.reader(file, delimiter=table.delimiter, skipinitialspace=True)
        batch = table.batch((line + reader.line_num - 1, row) for row in reader if row != [""])
        yield batch, reader.line_num
    else:
        ends = np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))
        yield batch, int(ends) or batch.numbers.shape[1]


def _plain(table: Table, chunk: bytes, width: int) -> RowBatch:
    columns = table.columns
    types = {str(index): pa.float64() for index in columns.numbers}
    types |= {str(index): pa.string() for index in columns.texts if str(index) not in types}
    # Arrow's threads may drop their input as Python exits, which aborts if Python owns it.
    owned = pa.allocate_buffer(len(chunk))
    memoryview(owned).cast("B")[:] = chunk
    parsed = pyarrow.csv.read_csv(
        pa.BufferReader(owned),
        pyarrow.csv.ReadOptions(
            column_names=[str(index) for index in range(width)],
            use_threads=len(chunk) > source.MAX_LINE_BYTES,
        ),
        pyarrow.csv.ParseOptions(delimiter=table.delimiter),
        pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=_NULLS,
            strings_can_be_null=True,
            decimal_point=table.decimal or ".",
        ),
    )
    numbers = np.empty((len(columns.numbers), parsed.num_rows))
    for row, column in zip(numbers, parsed.columns, strict=False):
        if column.num_chunks:
            np.concatenate([part.to_numpy(zero_copy_only=False) for part in column.chunks], out=row)
    texts = [parsed[str(index)].combine_chunks().cast(pa.string()) for index in columns.texts]
    return RowBatch(numbers, texts)


def _concatenated(batches: list[RowBatch]) -> RowBatch:
    if len(batches) == 1:
        return batches[0]
    texts = zip(*(batch.texts for batch in batches), strict=True)
    numbers = np.concatenate([batch.numbers for batch in batches], axis=1)
    return RowBatch(numbers, [pa.concat_arrays(parts) for parts in texts])
