"""The output of commands: results on standard output, progress on standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on one line.")]


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def emit(result: dict[str, Any], as_json: bool, text: str) -> None:
    """Print `result` for a program, or `text` for a person."""
    print(json.dumps(result, allow_nan=False) if as_json else text, flush=True)


def when(t: float) -> str:
    return datetime.fromtimestamp(t, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the rows as aligned plain text. Cells are never read as markup."""
    from rich.cells import cell_len

    lines = [list(header), *(["" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def frequency_changes(rows: Iterable[dict[str, float]]) -> str:
    """Return a table of frequencies before and after an event, or in two files."""
    lines = [
        [
            f"{row['before_hz']:.5g}",
            f"{row['after_hz']:.5g}",
            f"{row['change']:+.2%} ± {row['change_std']:.2%}",
        ]
        for row in rows
    ]
    return table(["Hz before", "Hz after", "change"], lines)
