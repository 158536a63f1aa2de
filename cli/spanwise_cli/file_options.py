"""The options of every command that reads logger files."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from spanwise_cli.shared_options import with_options_of

if TYPE_CHECKING:
    from spanwise.signals.files import Options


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
        str | None, Option(metavar="NAME", help="Text encoding, such as gbk.")
    ] = None,
    missing: Annotated[
        float | None, Option(metavar="NUMBER", help="What the logger writes for no value.")
    ] = None,
) -> "Options":
    from spanwise.signals.files import Options

    return Options(rate, date_order, time_zone, sheet, decimal, encoding, missing)


reads_files = with_options_of(_options, "options")
