"""Reads small tables of text with named columns, such as a manifest."""

import csv
import re
import unicodedata
from pathlib import Path

from spanwise.signals.files.source import HEAD_LINES, Options, Source, open_text


def read_named_rows(
    path: Path, required: str, encoding: str | None = None
) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line and cells, under the first line that names the `required` column."""
    source = Source(path, Options(encoding=encoding))
    with open_text(source) as file:
        lines = file.readlines()
    try:
        first, delimiter, names = _header(source, lines, required)
        reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True)
        rows = []
        for row in reader:
            line, cells = first + reader.line_num, [cell.strip() for cell in row]
            if any(cells[len(names) :]):
                raise source.error(f"line {line} has more cells than the header has names")
            if any(cells) and not re.match(r"```|# ", cells[0]):
                cells += [""] * (len(names) - len(cells))
                pairs = zip(names, cells, strict=False)
                rows.append((line, {n: c if n == required else _word(c) for n, c in pairs}))
    except csv.Error as error:
        raise source.error(f"it is not valid CSV: {error}") from None
    if not rows:
        raise source.error("it has a header and no rows")
    return rows


def _word(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ")


def _header(source: Source, lines: list[str], required: str) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:HEAD_LINES]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [unicodedata.normalize("NFKC", cell).strip().lower() for cell in cells]
            if required in names:
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise source.error(f"it has two columns named {twice[0]!r}")
                return index + 1, delimiter, names
    raise source.error(f"it needs a header with a column named {required!r}")
