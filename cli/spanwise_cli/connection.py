"""The options with which a command finds a running service and its token."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanwise.errors import BadInput
from spanwise_cli.options import with_options_of

if TYPE_CHECKING:
    from spanwise.client import Client

OPERATOR_FILE = "operator.toml"


def connect(
    folder: Annotated[
        Path, typer.Option("--dir", envvar="SPANWISE_DIR", help="The folder that `init` wrote.")
    ] = Path(),
    node: Annotated[
        str | None, typer.Option(help="Which of its services; the cloud by default.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(envvar="SPANWISE_URL", help="Call this address instead.")
    ] = None,
    token: Annotated[str | None, typer.Option(envvar="SPANWISE_TOKEN", help="With --url.")] = None,
    ca_file: Annotated[
        Path | None, typer.Option(envvar="SPANWISE_CA_FILE", help="With an https --url.")
    ] = None,
    plaintext: Annotated[
        bool,
        typer.Option(
            "--plaintext", envvar="SPANWISE_PLAINTEXT", help="Allow an http --url off loopback."
        ),
    ] = False,
) -> "Client":
    from spanwise.client import Client
    from spanwise.node.web.address import Address
    from spanwise.settings import parse, read_toml

    if url:
        if node:
            raise BadInput("give --node or --url (SPANWISE_URL), not both")
        if not token:
            raise BadInput("--url needs a token: set SPANWISE_TOKEN")
        return Client(url, token, ca_file, plaintext)
    path = folder / OPERATOR_FILE
    if not path.exists():
        raise BadInput(f"there is no {path}: give --dir, or --url and SPANWISE_TOKEN")
    services = read_toml(path)
    node = node or next(iter(services), "cloud")
    if node not in services:
        raise BadInput(f"{path} has no node {node!r}: choose from {', '.join(services)}")
    public_url = services[node].pop("public_url", None)
    client = Client.at(parse(Address, services[node], str(path), folder), token)
    client.public_url = public_url or client.url
    return client


connected = with_options_of(connect, "client")
