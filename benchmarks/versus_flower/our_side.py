"""Spanwise's half of each row, other than its server, which is the real `spanwise cloud`."""

import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import work

from spanwise.federation import task_store, versions
from spanwise.federation.layout import Layout
from spanwise.federation.rules import RULES
from spanwise.federation.rules.rule import Slot
from spanwise.federation.secure import ring
from spanwise.federation.secure.primitives import Mask
from spanwise.federation.secure.schemes.masks import Masks
from spanwise.federation.tasks.merge import Merge
from spanwise.federation.update import Update
from spanwise.federation.uplink.link import Link
from spanwise.federation.uplink.outbox import Outbox
from spanwise.settings import load
from spanwise_edge.config import GatewayConfig
from spanwise_edge.schema import open_database
from spanwise_edge.uplink import gateway_uplink


def vector(size: str, seed: int, scale: float = 1.0) -> np.ndarray:
    return np.concatenate([tensor.ravel() for tensor in work.random_tensors(size, seed, scale)])


def site(config_file: str, size: str, number: str) -> None:
    """Run a gateway's own database, outbox and link, with an addition in place of training."""
    config, change = load(GatewayConfig, Path(config_file)), vector(size, 1 + int(number), 0.01)
    assert config.parent is not None
    database, news, trained_on = open_database(config.database_path), threading.Event(), None
    uplink = gateway_uplink(database, config.parent.connect())
    with Link(config.parent, uplink, dict, news.set) as link:
        while news.wait():
            news.clear()
            with database.read() as db:
                state = next(iter(task_store.every(db)), None)
                if (
                    not state
                    or state.progress.head in (None, trained_on)
                    or state.progress.finished
                ):
                    continue
                trained_on, start = state.head, versions.vector(db, state.name, state.head.hash)
            trained = start + change
            trained -= start
            with database.write() as db:
                Outbox(db, state).put(Update(base=trained_on, weight=100), trained)
            link.wake()


def rules(sites: str) -> None:
    updates = [vector("large", seed) for seed in range(int(sites))]
    slots = [
        Slot(str(index), 1 / len(updates), lambda start, stop, update=update: update[start:stop])
        for index, update in enumerate(updates)
    ]
    model, attackers = np.zeros_like(updates[0]), int(work.TRIM * len(updates))
    rows = {
        "mean_s": "fedavg",
        "median_s": "median",
        "trimmed_mean_s": "trimmed-mean",
        "krum_s": "krum",
    }

    def timed(rule: str) -> float:
        settings = Merge(rule=rule, attackers=attackers)
        return work.median_s(lambda: RULES[rule].merge(slots, model, settings))

    print(json.dumps({row: timed(rule) for row, rule in rows.items()}))


def mask() -> None:
    update, keys = vector("large", 0), [os.urandom(32) for _ in range(1 + work.NEIGHBOURS)]
    layout = Layout({"w": update.shape})

    def as_a_gateway_does() -> None:
        masks = Mask(keys[:5], keys[5:])
        for piece in ring.pieces(layout.size, Masks.window):
            masks.apply(ring.quantise(update[piece], piece, layout, [2**18]), piece.start)

    print(json.dumps({"mask_s": work.median_s(as_a_gateway_does)}))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
