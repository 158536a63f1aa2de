"""Reads xlsx, xls, xlsb and ods workbooks, through calamine."""

import zipfile
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from itertools import islice

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from spanwise.errors import BadInput
from spanwise.signals.files import toa5
from spanwise.signals.files.block import Block
from spanwise.signals.files.layout import Rows, TableLayout, find_layout
from spanwise.signals.files.source import HEAD_LINES, Source
from spanwise.signals.files.table import RowBatch, Table

MAX_UNPACKED_BYTES = 1 << 30
BATCH_CELLS = 1 << 18


def blocks(source: Source) -> Iterator[Block]:
    if zipfile.is_zipfile(source.path):
        with zipfile.ZipFile(source.path) as archive:
            if not {"xl", "content.xml"} & {name.split("/")[0] for name in archive.namelist()}:
                raise source.error("it is a zip archive, and no workbook: unpack it")
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise source.error("it unpacks to over 1 GiB: save the sheet as CSV")
    with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        sheet, layout, head = _choose_sheet(workbook, source)
    table = Table(source, layout, head)

    def batches(table: Table) -> Iterator[RowBatch]:
        rows = islice(enumerate(_rows(sheet), 1), layout.first_row, None)
        while part := list(islice(rows, max(1, BATCH_CELLS // len(layout.names)))):
            yield table.batch(part)

    return table.blocks(batches)


def _choose_sheet(
    workbook: CalamineWorkbook, source: Source
) -> tuple[CalamineSheet, TableLayout, Rows]:
    """Return the sheet that was asked for, or else the one that holds the data."""
    names = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if (wanted := source.options.sheet) is not None:
        names = [name for name in workbook.sheet_names if name.casefold() == wanted.casefold()]
        if not names:
            raise source.error(f"it has no sheet {wanted!r}, only {workbook.sheet_names}")
    tables, problem = [], source.error("it is empty")
    for name in names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if not sheet.height:
            continue
        head = list(islice(_rows(sheet), HEAD_LINES))
        try:
            read_layout = toa5.layout_of if head[0][0] == "TOA5" else find_layout
            tables.append((sheet, read_layout(head, source), head))
        except BadInput as error:
            problem = error
    if not tables:
        raise problem
    tables.sort(key=lambda table: -table[0].height)
    if len(tables) > 1:
        found = [table[0].name for table in tables]
        if tables[1][0].height > max(4, tables[0][0].height / 10):
            raise source.error(f"the sheets {found} all hold numbers: choose one with --sheet")
        source.notice(f"the sheet {found[0]!r} is read; --sheet chooses among {found}")
    return tables[0]


def _rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    return ([_text(cell) for cell in row] for row in sheet.iter_rows())


def _text(cell: object) -> str:
    if isinstance(cell, float):
        # An exponent tells a cell's own number from text that someone typed, such as 1.234.
        return str(int(cell)) if cell.is_integer() else f"{cell:.17e}"
    if isinstance(cell, timedelta):
        return f"{cell.total_seconds():.17e}"
    return cell.isoformat() if isinstance(cell, datetime | time) else str(cell)
