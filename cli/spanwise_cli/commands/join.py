from pathlib import Path
from typing import Annotated

import typer

from spanwise_cli.output import AsJson, emit

app = typer.Typer()


@app.command()
def join(
    code: Annotated[
        str, typer.Argument(help="From `spanwise node invite`.", envvar="SPANWISE_CODE")
    ],
    folder: Annotated[Path, typer.Option("--dir", help="For its config and data.")] = Path(),
    port: Annotated[int, typer.Option(min=1, max=65535, help="Of its own pages and API.")] = 8100,
    broker_port: Annotated[int, typer.Option(min=1, max=65535)] = 1883,
    plaintext: Annotated[
        bool, typer.Option("--plaintext", help="Allow a parent that is http, and off loopback.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Join this machine to a deployment as a gateway."""
    from spanwise_cli import enrolment

    config = enrolment.join(enrolment.Code.from_text(code), folder, port, broker_port, plaintext)
    emit({"config": str(config)}, as_json, f"Joined. Start it with: spanwise gateway {config}")


@app.command()
def rotate(
    config: Annotated[Path, typer.Argument(help="A node's config, or operator.toml.")],
    table: Annotated[str, typer.Argument(help="The table that holds the token.")] = "parent",
    code: Annotated[
        str | None, typer.Option(help="From `node invite`, if the token no longer works.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replace a token by a new one. A running node takes it up at once."""
    from spanwise.errors import BadInput
    from spanwise.settings import parse, read_toml
    from spanwise.web.address import Address
    from spanwise_cli import enrolment

    found = read_toml(config).get(table)
    if not isinstance(found, dict):
        raise BadInput(f"{config} has no table [{table}]")
    stated = {key: value for key, value in found.items() if key in Address.model_fields}
    address = parse(Address, stated, str(config), config.parent)
    enrolment.rotate(address, enrolment.Code.from_text(code) if code else None)
    emit({"rotated": table}, as_json, f"Rotated the token of [{table}]")
