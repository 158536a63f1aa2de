"""`spanwise structure report`: the owner's report, from a running gateway or cloud."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanwise_cli.commands.incident import structure
from spanwise_cli.connection import connected
from spanwise_cli.output import AsJson, emit
from spanwise_cli.pipes import piped_out

if TYPE_CHECKING:
    from spanwise.client import Client

app = typer.Typer()


@structure.command("report")
@connected
def owner_report(
    client: "Client",
    out: Annotated[
        Path, typer.Option(help="The HTML file to write.", dir_okay=False, callback=piped_out)
    ],
    name: Annotated[str | None, typer.Argument(help="By default, all that you may see.")] = None,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME")] = None,
    event: Annotated[str | None, typer.Option(metavar="ID", help="Report on one event.")] = None,
    gateway: Annotated[str | None, typer.Option(help="If several report that name.")] = None,
    language: Annotated[str, typer.Option(metavar="en|zh")] = "en",
    time_zone: Annotated[str | None, typer.Option(help="By default, the structure's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write the owner's report on a structure, a fleet or an event. By default, of 30 days."""
    asked = {"structure": name, "gateway": gateway, "event": event, "month": month}
    asked |= {"from": start, "to": end, "language": language, "time_zone": time_zone}
    size = out.write_bytes(client.owner_report(asked))
    emit({"report": str(out), "bytes": size}, as_json, f"Wrote {out}")
