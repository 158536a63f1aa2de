"""`spanwise notify`: the queue of a node's messages and webhooks, and a test of them."""

from typing import TYPE_CHECKING, Annotated

import typer

from spanwise.errors import NotFound, Unavailable
from spanwise_cli.connection import connected
from spanwise_cli.output import AsJson, emit, table

if TYPE_CHECKING:
    from spanwise.client import Client

app = typer.Typer()
notify = typer.Typer(help="Check that people and webhooks hear of incidents.", no_args_is_help=True)
app.add_typer(notify, name="notify")

Target = Annotated[str | None, typer.Argument(help="A route's or webhook's name. Else all.")]
_NOBODY = "nobody is told of incidents: add `notify` or `webhooks` to [incidents] in the config"


@notify.command()
@connected
def status(client: "Client", as_json: AsJson = False) -> None:
    """Show what waits for each target, and the events that one refused."""
    found = client.request("GET", "/v1/notifications")
    columns = ("target", "waiting", "reminders", "failed", "error")
    rows = [[each[key] for key in columns] for each in found["targets"]]
    parts = [table(columns, rows) if rows else f"Note: {_NOBODY}."]
    if failed := [
        [each["target"], each["event"], each["incident"]["id"], each["incident"]["summary"]]
        for each in found["failed"]
    ]:
        parts.append(table(["refused by", "event", "incident", "why"], failed))
    emit(found, as_json, "\n\n".join(parts))


@notify.command()
@connected
def resend(client: "Client", target: Target = None, as_json: AsJson = False) -> None:
    """Queue the refused events again."""
    found = client.request("POST", "/v1/notifications/resend", json={"target": target})
    emit(found, as_json, f"Events queued again: {found['queued']}.")


@notify.command("test")
@connected
def send_test(client: "Client", target: Target = None, as_json: AsJson = False) -> None:
    """Have the running service send a test now. This fails if any target does not take it."""
    found = client.request("POST", "/v1/notifications/test", json={"target": target})
    if not found["targets"]:
        raise NotFound(_NOBODY)
    rows = [[each["target"], each["error"] or "sent"] for each in found["targets"]]
    emit(found, as_json, table(["target", "result"], rows))
    if missed := [each["target"] for each in found["targets"] if each["error"]]:
        raise Unavailable(f"the test did not reach {', '.join(missed)}")
