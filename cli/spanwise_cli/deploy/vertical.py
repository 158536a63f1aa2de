"""Sets up and opens the owners of a vertical federation."""

import csv
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from spanwise.client import Client
from spanwise.node.store.database import Database
from spanwise.settings import load
from spanwise.signals.files import write_csv
from spanwise_cli.deploy import provision
from spanwise_cli.deploy.plan import Node
from spanwise_sim.fleets.bridges import three_owners

if TYPE_CHECKING:
    from spanwise_edge.vertical.holder import LabelHolder
    from spanwise_edge.vertical.part import PeriodRows

_TEST_EVERY = 4


def write_example(folder: Path, ports: Iterator[int], seed: int) -> list[Node]:
    """Write simulated tables and each owner's config, and return the two that are services."""
    provision.prepare(folder)
    records, periods = three_owners(seed)
    for name, record in records.items():
        write_csv(folder / f"{name}.csv", record)
    with (folder / "labels.csv").open("w", newline="") as file:
        rows = (
            [
                iso(period.start),
                iso(period.end),
                period.label,
                "train" if n % _TEST_EVERY else "test",
            ]
            for n, period in enumerate(periods)
        )
        csv.writer(file).writerows([["from", "to", "label", "split"], *rows])
    nodes = [Node("party", name, next(ports)) for name in ("environment", "traffic")]
    own, parties = provision.SharedFolder(folder, "response"), {}
    for node in nodes:
        token = f"at-{node.name}.token"
        credential = provision.new_credential(own, token, "response", "peer")
        node.config = {"table": f"{node.name}.csv", "credentials": [credential]}
        parties[node.name] = own.address(node, token)
    provision.write_nodes(nodes, {n.name: provision.SharedFolder(folder, n.name) for n in nodes})
    holder = {"table": "response.csv", "labels": "labels.csv", "data_dir": "data/response"}
    provision.write_toml(folder, {"response.toml": holder | {"parties": parties}})
    return nodes


@contextmanager
def open_holder(path: Path) -> Iterator[tuple["LabelHolder", "PeriodRows"]]:
    from spanwise_edge.vertical.config import HolderConfig
    from spanwise_edge.vertical.holder import LabelHolder
    from spanwise_edge.vertical.part import read_rows

    config = load(HolderConfig, path)
    rows = read_rows(config.table, config.step_s)
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(config.database_path)))
        parties = {name: stack.enter_context(Client.at(at)) for name, at in config.parties.items()}
        yield LabelHolder(config, rows, database, parties), rows


def iso(t: float) -> str:
    return datetime.fromtimestamp(t, UTC).isoformat()
