"""The options of every command that reads logger files."""

from typing import TYPE_CHECKING, Annotated

import typer

from spanwise_cli.shared_options import with_options_of

if TYPE_CHECKING:
    from spanwise.signals.files import Options

Rate = Annotated[
    float | None,
    typer.Option("--rate", metavar="HZ", help="Sampling rate, for a file with no time column."),
]
DateOrder = Annotated[
    str | None,
    typer.Option("--date-order", metavar="dmy|mdy|ymd", help="How to read 03/04/2027."),
]
TimeZone = Annotated[
    str | None,
    typer.Option(
        "--time-zone", metavar="NAME", help="Zone of times with no offset, such as Europe/Berlin."
    ),
]
Sheet = Annotated[
    str | None, typer.Option("--sheet", metavar="NAME", help="The sheet of a workbook to read.")
]
Decimal = Annotated[
    str | None, typer.Option("--decimal", metavar=".|,", help="The decimal mark in 1,234.")
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="Text encoding, such as gbk.")
]
Missing = Annotated[
    float | None,
    typer.Option("--missing", metavar="NUMBER", help="What the logger writes for no value."),
]


def _options(
    rate: Rate = None,
    date_order: DateOrder = None,
    time_zone: TimeZone = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    missing: Missing = None,
) -> "Options":
    from spanwise.signals.files import Options

    return Options(rate, date_order, time_zone, sheet, decimal, encoding, missing)


reads_files = with_options_of(_options, "options")
