"""The `spanwise` command: gathers `commands/`, and turns errors into messages."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from spanwise.errors import SpanwiseError
from spanwise.version import __version__
from spanwise_cli import commands

app = typer.Typer(
    help="Federated structural health monitoring.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"spanwise {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release and exit.")
    ] = False,
) -> None:
    """Declare the options that come before any command."""


for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    # Names and units may hold characters that the terminal lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (SpanwiseError, OSError) as error:
        sys.exit(f"spanwise: {error}")
