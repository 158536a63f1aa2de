"""`-` as a command's file: standard input or output, by way of a temporary file.

Give `piped_in` or `piped_out` as the callback of the argument or option.
"""

import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import typer

PIPE = Path("-")
STDIN = "stdin"
"""The name of the file that a command gets in place of standard input."""


def piped_in(context: typer.Context, path: Path | None) -> Path | None:
    return context.with_resource(_standard_input()) if path == PIPE else path


def piped_out(context: typer.Context, path: Path | None) -> Path | None:
    """What the command would print then goes to standard error."""
    return context.with_resource(_standard_output()) if path == PIPE else path


def piped_png(context: typer.Context, path: Path | None) -> Path | None:
    return context.with_resource(_standard_output(".png")) if path == PIPE else path


def each_piped_in(context: typer.Context, paths: list[Path]) -> list[Path | None]:
    return [piped_in(context, path) for path in paths]


@contextmanager
def _standard_input() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, STDIN)
        with path.open("wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        yield path


@contextmanager
def _standard_output(suffix: str = "") -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"stdout{suffix}")
        with redirect_stdout(io.StringIO()) as messages:
            yield path
        sys.stderr.write(messages.getvalue().replace(str(path), str(PIPE)))
        if path.exists():
            with path.open("rb") as written:
                shutil.copyfileobj(written, sys.stdout.buffer)
