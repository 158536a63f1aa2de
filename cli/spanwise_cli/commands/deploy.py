"""The commands that write a deployment's config and secrets, and those that containers need."""

from itertools import count, cycle
from pathlib import Path
from typing import Annotated, Literal

import typer

from spanwise_cli.output import AsJson, emit
from spanwise_cli.pipes import piped_in

app = typer.Typer()

_READY_TIMEOUT_S = 8
_OFFICE_HELP = "The cloud is your own: let it give orders, and see trends, waveforms and frames."
Office = Annotated[bool, typer.Option("--office", help=_OFFICE_HELP)]
Plan = Annotated[
    Path, typer.Argument(help="A TOML file that lists the services.", callback=piped_in)
]


def _office_note(office: bool) -> str:
    if office:
        return "The cloud may give orders to the gateways, and see their trends and records."
    return (
        "The cloud sees only summaries, and can give no orders. If it is your own, give --office,\n"
        "or set orders, trends and records to true under [office] in each gateway's config."
    )


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="A new folder.")],
    regions: Annotated[int, typer.Option(min=0, max=1000)] = 2,
    gateways: Annotated[
        int | None, typer.Option(min=0, max=10_000, help="4, or with --secure, 3 for each region.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=1, max=50_000, help="The cloud's; others follow.")
    ] = 8000,
    broker_port: Annotated[int, typer.Option(min=1, max=65535)] = 1883,
    host: Annotated[
        list[str] | None,
        typer.Option(
            help="Where others reach the aggregators: HOST, or NODE=HOST for one of them."
        ),
    ] = None,
    ca: Annotated[
        tuple[Path, Path] | None, typer.Option(help="Your own authority's certificate and key.")
    ] = None,
    secure: Annotated[
        Literal["masks", "shamir", "ckks"] | None,
        typer.Option(help="Add the servers and tokens that this scheme needs."),
    ] = None,
    office: Office = False,
    as_json: AsJson = False,
) -> None:
    """Write a deployment's config files and secrets."""
    from spanwise.errors import BadInput
    from spanwise.federation.tasks.privacy import LEAST_SITES
    from spanwise_cli.deploy import brokers, certificates, plan
    from spanwise_cli.deploy.provision import write_folder

    if gateways is None:
        gateways = LEAST_SITES * max(regions, 1) if secure else 4
    names = [f"structure-{n + 1}" for n in range(gateways)]
    nodes = plan.tiers(regions, [[name] for name in names], count(port), broker_port)
    if office:
        plan.open_to_office(nodes)
    if secure:
        plan.add_holders(nodes, secure)
    for name, _, address in sorted(entry.rpartition("=") for entry in host or ()):
        named = [n for n in nodes if n.name == name or (not name and n.role != "gateway")]
        if not named:
            raise BadInput(f"--host names {name!r}, which is not one of the nodes")
        for node in named:
            node.host = address
    kinds = cycle(["girder", "continuous", "building", "tunnel"])
    structures = [{"name": name, "kind": kind} for name, kind in zip(names, kinds, strict=False)]
    simulator = {"broker": {"port": broker_port}, "structures": structures}
    authority = certificates.load_authority(*ca) if ca else None
    write_folder(folder, nodes, {"simulator.toml": simulator}, authority)
    brokers.write_broker_configs(folder, broker_port)
    commands = [
        f"spanwise broker {brokers.BROKER_FILE}",
        *(f"spanwise {node.role} {node.name}.toml" for node in nodes),
        "spanwise simulate simulator.toml",
    ]
    text = "\n  ".join([f"Wrote {folder.resolve()}. In it, run each of:", *commands])
    text += f"\n{_office_note(office)}"
    emit({"dir": str(folder), "nodes": {node.name: node.url for node in nodes}}, as_json, text)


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
    office: Office = False,
    as_json: AsJson = False,
) -> None:
    """Join this machine to a deployment as a gateway."""
    from spanwise_cli.deploy import brokers, enrolment

    invitation = enrolment.Code.from_text(code)
    config = enrolment.join(invitation, folder, port, broker_port, plaintext, office)
    brokers.write_broker_configs(folder, broker_port)
    text = (
        f"Joined. Start it with: spanwise gateway {config}\n"
        f"Unless the site has a broker, also run: spanwise broker {folder / brokers.BROKER_FILE}\n"
        f"{_office_note(office)}"
    )
    emit({"config": str(config)}, as_json, text)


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
    from spanwise.node.web.address import Address
    from spanwise.settings import parse, read_toml
    from spanwise_cli.deploy import enrolment

    found = read_toml(config).get(table)
    if not isinstance(found, dict):
        raise BadInput(f"{config} has no table [{table}]")
    stated = {key: value for key, value in found.items() if key in Address.model_fields}
    address = parse(Address, stated, str(config), config.parent)
    enrolment.rotate(address, enrolment.Code.from_text(code) if code else None)
    emit({"rotated": table}, as_json, f"Rotated the token of [{table}]")


@app.command()
def provision(
    plan: Plan,
    folder: Annotated[Path, typer.Argument(help="Gets a folder for each of them.")],
    compose: Annotated[
        Path | None, typer.Option(help="Under Compose: the checkout's deploy folder.", exists=True)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write each container's config and secrets. Secrets that exist are kept."""
    from spanwise.settings import load
    from spanwise_cli.deploy.containers import write_folders
    from spanwise_cli.deploy.plan import DeploymentPlan

    write_folders(load(DeploymentPlan, plan), folder, compose)
    emit({"dir": str(folder)}, as_json, f"Wrote a folder for each service in {folder}")


@app.command()
def compose(
    plan: Plan,
    checkout: Annotated[str, typer.Option(help="Where Compose finds the source.")] = ".",
    plan_at: Annotated[str, typer.Option(help="Where Compose finds the plan.")] = "./plan.toml",
) -> None:
    """Print the compose file of a plan. deploy/apply.sh runs this for you."""
    from spanwise.settings import load
    from spanwise_cli.deploy.compose import compose_file
    from spanwise_cli.deploy.plan import DeploymentPlan

    print(compose_file(load(DeploymentPlan, plan), checkout, plan_at), end="")


@app.command()
def ready(
    config: Annotated[Path, typer.Argument(help="Its config file.", envvar="SPANWISE_CONFIG")],
) -> None:
    """Exit 0 if the service that runs here from this config is ready."""
    import ssl
    from contextlib import closing
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    from spanwise.errors import Unavailable
    from spanwise.settings import read_toml

    # Read as plain TOML: a health check runs all day, and the web stack is slow to import.
    listen = read_toml(config).get("listen", {})
    host, port = listen.get("host", "127.0.0.1"), listen.get("port", 8000)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    connection = HTTPConnection(host, port, _READY_TIMEOUT_S)
    if "cert_file" in listen:
        # No secret is sent, and the certificate need not name this address.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection(host, port, timeout=_READY_TIMEOUT_S, context=context)
    try:
        with closing(connection):
            connection.request("GET", "/readyz")
            answer = connection.getresponse()
            if answer.status != 200:
                raise Unavailable(f"not ready: {answer.read(500).decode(errors='replace')}")
    except (OSError, HTTPException) as error:
        raise Unavailable(f"no answer at {host}:{port}: {error}") from None


@app.command()
def link(
    listen: Annotated[str, typer.Argument(help="HOST:PORT, which the gateway calls.")],
    target: Annotated[str, typer.Argument(help="HOST:PORT of its parent.")],
    up_s: Annotated[float, typer.Option(min=0.1)] = 120,
    down_s: Annotated[float, typer.Option(min=0.1)] = 300,
) -> None:
    """Simulate a link that comes and goes."""
    import asyncio

    from spanwise_sim.link import endpoint, run_relay

    asyncio.run(run_relay(endpoint(listen), endpoint(target), up_s, down_s))
