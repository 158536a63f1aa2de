"""The `spanwise` command: gathers `commands/`, and turns errors into messages."""

import importlib
import pkgutil
import sys

import typer

from spanwise.errors import SpanwiseError
from spanwise_cli import commands

app = typer.Typer(
    help="Federated structural health monitoring.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    # Names and units may hold characters that the terminal lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (SpanwiseError, OSError) as error:
        sys.exit(f"spanwise: {error}")
