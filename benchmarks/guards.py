"""Whether one site's huge or reversed update or statistics can spoil `stable` under the defaults.

    python benchmarks/guards.py DATA_SET [--seeds 3]

One of four sites, in two regions, turns hostile after 5 of 20 rounds, claims countless examples,
and votes for every candidate. Cells are the test accuracy of `stable` / `latest`.
"""

import argparse
from pathlib import Path

import numpy as np
from outages import Bench, cell

from spanwise.federation import versions
from spanwise.federation.report_types import Vote
from spanwise_edge.learning.training.sharing import Sharing
from spanwise_lab.experiment.partition import partition

ROUNDS, HONEST_ROUNDS = 20, 5
ATTACKS = {
    "none": None,
    "update × 10⁶": (1e6, 1),
    "update × −10": (-10, 1),
    "statistics × 10⁶": (1, 1e6),
    "statistics × −1": (1, -1),
}


class Hostile(Sharing):
    factors = None

    def queue(self, db, state, update, vector):
        if self.factors:
            vector[: state.layout.trained] *= self.factors[0]
            vector[state.layout.trained :] *= self.factors[1]
            update = update.model_copy(update={"weight": 1e15})
        super().queue(db, state, update, vector)

    def vote(self, db, state, vote, gain):
        praise = Vote(version=vote.version, no_worse=True)
        super().vote(db, state, praise if self.factors else vote, gain)


def run(bench, factors, seed):
    site_items = partition(bench.dataset, 4, None, seed)
    study, hostile = bench.study({"gate": {"enabled": True}}, site_items, seed), []

    def sharing(database):
        hostile.append(Hostile(database))
        return hostile[-1]

    fleet = bench.fleet(study, 2, sharing)
    for number in range(ROUNDS + 1):
        hostile[0].factors = factors if number > HONEST_ROUNDS else None
        fleet.round()
    state = fleet.state()

    def accuracy(version):
        if version is None:
            return np.nan
        with fleet.cloud.database.read() as db:
            weights = versions.vector(db, state.name, version.hash)
        return study.score(state.layout.split(weights))["accuracy"]

    return accuracy(state.progress.stable), accuracy(state.head)


def compare(bench, seeds):
    for name, factors in ATTACKS.items():
        print(f"| {name} | {cell([run(bench, factors, seed) for seed in seeds])} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    compare(Bench(options.data), range(options.seeds))
