"""The commands that run one service, the simulator or a broker, and `spanwise generate`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from spanwise_cli.options import given
from spanwise_cli.output import AsJson, emit, progress, table

app = typer.Typer()

Config = Annotated[Path, typer.Argument(help="Its TOML config file.", envvar="SPANWISE_CONFIG")]


@app.command()
def cloud(config: Config = Path("cloud.toml")) -> None:
    """Run the cloud aggregator."""
    from spanwise.node.service import run
    from spanwise_cloud.config import CloudConfig
    from spanwise_cloud.service import running

    run(CloudConfig, config, running)


@app.command()
def region(config: Config) -> None:
    """Run a regional aggregator."""
    from spanwise.node.service import run
    from spanwise_region.config import RegionConfig
    from spanwise_region.service import running

    run(RegionConfig, config, running)


@app.command()
def gateway(config: Config) -> None:
    """Run an edge gateway."""
    from spanwise_edge.memory import settle, without_optional_libraries

    with without_optional_libraries():
        from spanwise.node.service import run
        from spanwise_edge.config import GatewayConfig
        from spanwise_edge.service import running

    settle()
    run(GatewayConfig, config, running)


@app.command("key-holder")
def key_holder(config: Config) -> None:
    """Run the holder of the key to CKKS sums."""
    from spanwise.federation.secure_services import KeyHolderConfig, running_key_holder
    from spanwise.node.service import run

    run(KeyHolderConfig, config, running_key_holder)


@app.command()
def simulate(
    config: Annotated[Path, typer.Argument(help="A TOML file of replays and live structures.")],
    as_json: AsJson = False,
) -> None:
    """Replay data sets and run simulated structures over MQTT."""
    from spanwise.settings import load
    from spanwise_sim import simulator
    from spanwise_sim.config import SimulatorConfig

    settings = load(SimulatorConfig, config)
    # The first process of a container ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    progress(f"Publishing to {settings.broker.address}")
    counts = simulator.simulate(settings)
    rows = [(name, sent["measurements"], sent["labels"]) for name, sent in counts.items()]
    emit({"structures": counts}, as_json, table(("structure", "measurements", "labels"), rows))


@app.command()
def broker(
    config: Annotated[
        Path | None, typer.Argument(help="Listeners and accounts, for sensors on other machines.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="1883, on loopback.")] = None,
    backlog_mb: Annotated[
        int | None, typer.Option(min=1, help="The most that is queued for a subscriber: 1024.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--dir", help="For its queues: data/broker-PORT.")
    ] = None,
) -> None:
    """Run an MQTT broker, which queues on disk what a gateway has not yet stored."""
    from spanwise.errors import BadInput
    from spanwise.node import logs
    from spanwise.settings import load
    from spanwise_edge.broker.config import BrokerConfig, Listener
    from spanwise_edge.broker.server import serve

    if config and port:
        raise BadInput(f"give the port in {config}, under [[listeners]]")
    if config:
        settings = load(BrokerConfig, config)
    else:
        listener = Listener(port=port or 1883)
        settings = BrokerConfig(
            data_dir=Path(f"data/broker-{listener.port}"), listeners=(listener,)
        )
    settings = settings.model_copy(update=given(backlog_mb=backlog_mb, data_dir=folder))
    addresses = ", ".join(f"{each.host}:{each.port}" for each in settings.listeners)
    logs.configure("broker")
    serve(settings, lambda: progress(f"MQTT broker listening on {addresses}"))


@app.command()
def generate(
    kind: Annotated[
        str,
        typer.Argument(
            help="spans, lining, bridges, buildings, tunnel-lining, tunnel-leakage or tunnels."
        ),
    ],
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    sites: Annotated[int | None, typer.Option(help="The default depends on the kind.")] = None,
    seed: int = 0,
    as_json: AsJson = False,
) -> None:
    """Write a simulated data set."""
    from spanwise.datasets import load_dataset
    from spanwise_sim import datasets

    items = load_dataset(datasets.generate(kind, folder, sites, seed)).items
    sites = len({item.site for item in items})
    result = {"folder": str(folder), "files": len(items), "sites": sites, "simulated": True}
    emit(result, as_json, f"Wrote {len(items)} simulated files from {sites} sites to {folder}")
