"""`spanwise order`: the cloud's orders, and the waveforms and frames that they bring."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanwise_cli import orders
from spanwise_cli.connection import connected
from spanwise_cli.options import given
from spanwise_cli.orders import Gateway, Json
from spanwise_cli.output import AsJson, emit, table, when
from spanwise_cli.pipes import piped_out

if TYPE_CHECKING:
    from spanwise.client import Client

app = typer.Typer()
group = typer.Typer(help="See the cloud's orders, and ask for records.", no_args_is_help=True)
app.add_typer(group, name="order")

Id = Annotated[str, typer.Argument(metavar="ID")]
File = Annotated[Path, typer.Argument(help="The file to write.", callback=piped_out)]
_RECORD_PATIENCE_S = 60.0


@group.command("list")
@connected
def list_orders(
    client: "Client",
    status: Annotated[str | None, typer.Option(help="waiting, done, refused or expired.")] = None,
    limit: int = 100,
    as_json: AsJson = False,
) -> None:
    """List orders, newest first."""
    found = client.request("GET", "/v1/orders", params=given(status=status, limit=limit))
    keys = ("by", "gateway", "action", "subject", "status", "detail")
    rows = [[each["id"], when(each["created"]), *map(each.get, keys)] for each in found["orders"]]
    emit(found, as_json, table(["id", "given", *keys], rows) if rows else "No orders.")


@group.command()
@connected
def show(client: "Client", order_id: Id, as_json: AsJson = False) -> None:
    """Show what became of an order."""
    found = client.request("GET", "/v1/orders/{}", order_id)
    times = f"Given by {found['by']} at {when(found['created'])}, until {when(found['expires'])}."
    emit(found, as_json, f"{orders.described(found)}\n{times}")


@group.command()
@connected
def waveform(
    client: "Client",
    structure: str,
    file: File,
    start: Annotated[str, typer.Option("--from", metavar="TIME")],
    end: Annotated[str, typer.Option("--to", metavar="TIME")],
    sensor: Annotated[list[str] | None, typer.Option(help="Else all of them.")] = None,
    gateway: Gateway = None,
    as_json: AsJson = False,
) -> None:
    """Ask a gateway for the samples of a range of time, as CSV."""
    from spanwise.signals.values import unix_seconds

    body = {"from": unix_seconds(start), "to": unix_seconds(end), "sensors": sensor or []}
    route, params = "/v1/structures/{}/waveform", given(gateway=gateway)
    _save(client, client.request("POST", route, structure, json=body, params=params), file, as_json)


@group.command()
@connected
def frame(
    client: "Client",
    structure: str,
    file: File,
    incident: Annotated[str | None, typer.Option(help="This incident's worst frame.")] = None,
    sensor: Annotated[str | None, typer.Option(help="This camera's last frame.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Its last up to then.")] = None,
    gateway: Gateway = None,
    as_json: AsJson = False,
) -> None:
    """Ask a gateway for a frame, as JPEG."""
    from spanwise.signals.values import unix_seconds

    body = given(incident=incident, sensor=sensor, at=at and unix_seconds(at))
    route, params = "/v1/structures/{}/frame", given(gateway=gateway)
    _save(client, client.request("POST", route, structure, json=body, params=params), file, as_json)


@group.command()
@connected
def save(client: "Client", order_id: Id, file: File, as_json: AsJson = False) -> None:
    """Save the waveform or frame that an earlier order has brought."""
    _save(client, client.request("GET", "/v1/orders/{}", order_id), file, as_json)


def _save(client: "Client", order: Json, file: Path, as_json: bool) -> None:
    order = orders.awaited(client, order, _RECORD_PATIENCE_S)
    text = f"It waits for {order['gateway']}. Later, run: spanwise order save {order['id']} {file}"
    if order["status"] == "done":
        file.write_bytes(client.order_record(order["id"]))
        text = f"Wrote {file}"
    emit(order, as_json, text)
