"""Options that several commands share, declared once as the parameters of a function."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from spanwise.signals.files import Options

Command = Callable[..., None]


def given(**options: object) -> dict[str, Any]:
    """Return the options that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def with_options_of(make: Callable[..., Any], argument: str) -> Callable[[Command], Command]:
    """Return a decorator that adds the options of `make` to a command.

    The command gets what `make` returns as its `argument`.
    """
    shared = inspect.signature(make).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**values: Any) -> None:
            made = make(**{name: values.pop(name) for name in shared})
            with made if isinstance(made, AbstractContextManager) else nullcontext():
                command(**values, **{argument: made})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != argument]
        parameters = [*own, *shared.values()]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate


def _options(
    rate: Annotated[
        float | None, Option(metavar="HZ", help="Sampling rate, for a file with no time column.")
    ] = None,
    date_order: Annotated[
        str | None, Option(metavar="dmy|mdy|ymd", help="How to read 03/04/2027.")
    ] = None,
    time_zone: Annotated[
        str | None,
        Option(metavar="NAME", help="Zone of times with no offset, such as Europe/Berlin."),
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="The sheet of a workbook to read.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark in 1,234.")] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Encoding of text that is not UTF-8: cp1252, gbk.")
    ] = None,
    missing: Annotated[
        float | None,
        Option(
            metavar="NUMBER",
            help="What the logger writes for no value; nan keeps -9999 and the like.",
        ),
    ] = None,
    time_column: Annotated[
        str | None, Option(metavar="NAME|none", help="The column that is the clock.")
    ] = None,
    time_unit: Annotated[
        str | None,
        Option(
            metavar="UNIT", help="Unit of a numeric clock: s, ms, us, ns, unix-ms, excel, labview."
        ),
    ] = None,
    sensor_column: Annotated[
        str | None, Option(metavar="NAME|none", help="The column that names each row's sensor.")
    ] = None,
    columns: Annotated[
        str | None,
        Option(metavar="TITLES", help="A title for each column: 'time (ms),-,deck (g)'."),
    ] = None,
) -> "Options":
    from spanwise.signals.files import Options

    return Options(
        rate,
        date_order,
        time_zone,
        sheet,
        decimal,
        encoding,
        missing,
        time_column,
        time_unit,
        sensor_column,
        columns,
    )


reads_files = with_options_of(_options, "options")
