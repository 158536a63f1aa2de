"""A split network beside the label holder alone and pooled training, on simulated bridges."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from spanwise.client import Client
from spanwise.node.store.database import Database
from spanwise.settings import load
from spanwise_cli.deploy.stack import Stack, free_ports
from spanwise_cli.deploy.vertical import write_example
from spanwise_cli.output import table
from spanwise_edge.vertical.config import HolderConfig
from spanwise_edge.vertical.holder import LabelHolder
from spanwise_edge.vertical.part import PeriodRows, read_rows

ARMS = {"split": (0.0, 0.0), "split, embedding_noise 0.1, gradient_noise 1": (0.1, 1.0)}


def accuracy(config: HolderConfig, rows: PeriodRows, parties: dict[str, Client]) -> float:
    holder = LabelHolder(config, rows, Database(None), parties)
    holder.train()
    return holder.score()["accuracy"]


def one_bridge(folder: Path, seed: int) -> dict[str, float]:
    nodes = write_example(folder, iter(free_ports(2)), seed)
    config = load(HolderConfig, folder / "response.toml").model_copy(update={"seed": seed})
    tables = [read_rows(folder / f"{name}.csv", 3600) for name in ("response", *config.parties)]
    shared = np.array(sorted(set.intersection(*(set(rows.times) for rows in tables))))

    def joined(some: list[PeriodRows]) -> PeriodRows:
        channels = tuple(channel for rows in some for channel in rows.channels)
        return PeriodRows(shared, np.hstack([rows.at(shared) for rows in some]), channels)

    results = {
        "label holder alone": accuracy(config, joined(tables[:1]), {}),
        "pooled": accuracy(config, joined(tables), {}),
    }
    parties = {name: Client.at(at) for name, at in config.parties.items()}
    for arm, (on_embeddings, on_gradients) in ARMS.items():
        with Stack(folder, []) as stack:
            for node in nodes:
                settings = (folder / f"{node.name}.toml").read_text()
                (folder / f"arm-{node.name}.toml").write_text(
                    f"embedding_noise = {on_embeddings}\n{settings}"
                )
                stack.run(node.name, "vertical", "serve", f"arm-{node.name}.toml")
            for client in parties.values():
                stack.wait(lambda client=client: client.request("GET", "/readyz"), "an owner")
            noised = config.model_copy(update={"gradient_noise": on_gradients})
            results[arm] = accuracy(noised, tables[0], parties)
    return results


if __name__ == "__main__":
    runs = []
    for seed in map(int, sys.argv[1:] or (2, 3, 4)):
        with tempfile.TemporaryDirectory() as name:
            runs.append(one_bridge(Path(name), seed))
    rows = [
        [arm, *(f"{run[arm]:.1%}" for run in runs), f"{np.mean([r[arm] for r in runs]):.1%}"]
        for arm in runs[0]
    ]
    print(table(["", *(f"bridge {n + 1}" for n in range(len(runs))), "mean"], rows))
