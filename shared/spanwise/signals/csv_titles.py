"""Writes the header row of a CSV file. It needs no Arrow, which the cloud's image lacks."""

import csv
import io
from collections.abc import Iterable


def column_title(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit or name.endswith((")", "]")) else name


def csv_header(titles: Iterable[str]) -> bytes:
    """Return the header row, with an apostrophe before a title that would run as a formula."""
    safe = (f"'{t}" if t.startswith(("=", "+", "-", "@", "\t", "\r")) else t for t in titles)
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(safe)
    return header.getvalue().encode()
