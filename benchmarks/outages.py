"""Merge rules when the only sites that hold a class are mostly offline.

    python benchmarks/outages.py DATA_SET [--seeds 3] [--regimes ...] [--rules ...] [--validation]

A quarter of the sites alone hold a third of the abnormal classes. Each cell is accuracy / recall on
those classes, as the mean over seeds and over the last two weeks of rounds, since recall rises and
falls with the visits.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from spanwise.datasets import load_dataset
from spanwise.federation.model_file import ModelFile
from spanwise.federation.tasks.task import Task
from spanwise.settings import overlay
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import Learner
from spanwise_edge.learning.training.sharing import Sharing
from spanwise_lab.experiment.fleet import DEADLINE_S, Fleet
from spanwise_lab.experiment.study import FixedSource, Study, for_validation
from spanwise_lab.experiment.suggest import task_for

WEEK = 7


@dataclass(frozen=True)
class Regime:
    slow: str = "sites"
    """This says who is slow: `none`, the rare `sites`, their `region`, or `all`."""
    every: int = WEEK
    rounds: int = 42
    sites: int = 8
    regions: int = 0
    stays: bool = False
    """A visit lasts for the whole round. Otherwise a site delivers what it trained while away."""
    task: dict = field(default_factory=dict)


_ONE, _LONG = {"merge": {"quorum": 1}}, {"training": {"epochs": 5}}
REGIMES = {
    "weekly sites": Regime(),
    "weekly sites that stay for a round": Regime(stays=True),
    "a weekly region": Regime("region", regions=4),
    "all weekly": Regime("all", rounds=42 * WEEK),
    "weekly sites, quorum 1": Regime(task=_ONE),
    "weekly sites, long training": Regime(task=_LONG),
    "hourly beside weekly": Regime(every=168, rounds=2 * 168 + 28, sites=4),
    "50 sites, quorum 1": Regime(rounds=28, sites=50, task=_ONE),
}
NEVER = "never offline"
RULES = {NEVER: {}} | {
    **{name: {"merge": {"rule": name}} for name in ("slots", "fedavg", "fedasync", "fedbuff")},
    "unguarded": {"merge": {"clip": 0, "weight_cap": 0}},
}
_QUICK = {
    "merge": {"deadline_s": DEADLINE_S},
    "training": {"min_interval_s": 0},
    "gate": {"enabled": False},
    "keep_versions": 2,
}


class Bench:
    def __init__(self, folder, validation=False):
        self.dataset = load_dataset(folder)
        if validation:
            self.dataset = for_validation(self.dataset)
        self.rare = [label for label in self.dataset.labels if label != self.dataset.normal][::3]
        self.task = task_for(self.dataset, _QUICK)
        self.first = first_model(self.task)
        self.rows = {}  # examples are embedded once for all runs
        self._results = {}

    def study(self, settings, site_items, seed):
        task = Task.model_validate(overlay(self.task.model_dump(), settings) | {"seed": seed})
        return Study(self.dataset, task, site_items, self.first, self.rows)

    def fleet(self, study, regions, sharing=Sharing):
        # The frozen backbone is in the context already, and need not be sent to each site.
        description = self.first.description.model_copy(update={"fixed": ()})
        layout, weights = self.first.shared()
        first = ModelFile(description, layout.split(weights))
        fleet = Fleet(study.task, first, list(study.cases), regions)
        for gateway in fleet.gateways:
            name, source = gateway.name, FixedSource(study.cases[gateway.name])
            sender = sharing(gateway.database)
            learner = Learner(
                name, gateway.database, fleet.clock, source, study.context, sender, False
            )
            gateway.work = learner.step
        return fleet

    def figures(self, scored):
        return scored["accuracy"], np.mean([scored["recall"][label] for label in self.rare])

    def cached_run(self, regime, rule, seed):
        if rule == NEVER:
            rounds = regime.rounds // WEEK if regime.slow == "all" else regime.rounds
            regime = Regime("none", rounds=rounds, sites=regime.sites, task=regime.task)
        key = repr((regime, rule, seed))
        if key not in self._results:
            self._results[key] = self.run(regime, RULES[rule], seed)
        return self._results[key]

    def run(self, regime, rule, seed):
        study = self.study(overlay(regime.task, rule), self.site_items(regime.sites, seed), seed)
        fleet, names = self.fleet(study, regime.regions), list(study.cases)
        rare_sites = dict.fromkeys(names[-(regime.sites // 4) :], 0)
        phases = {
            "none": {},
            "sites": rare_sites,
            "region": {"region-4": 0},
            "all": {name: place for place, name in enumerate(names)},
        }[regime.slow]
        fleet.round()  # gathers the fleet's statistics
        scores = []
        for number in range(regime.rounds):
            cut = [name for name, phase in phases.items() if (number - phase) % regime.every]
            fleet.round(cut, brief=() if regime.stays else phases)
            if number >= regime.rounds - 2 * WEEK:
                scores.append(self.figures(study.score(fleet.latest().tensors)))
        return np.mean(scores, axis=0)

    def site_items(self, sites, seed):
        train = [item for item in self.dataset.items if item.split == "train"]
        order = [train[place] for place in np.random.default_rng(seed).permutation(len(train))]
        site_items = [[] for _ in range(sites)]
        for turn, item in enumerate(item for item in order if item.label not in self.rare):
            site_items[turn % sites].append(item)
        for turn, item in enumerate(item for item in order if item.label in self.rare):
            site_items[-1 - turn % (sites // 4)].append(item)
        return {f"site-{place + 1}": held for place, held in enumerate(site_items) if held}


def cell(runs):
    return "{:.2f} / {:.2f}".format(*np.mean(runs, axis=0))


def compare(bench, regimes, rules, seeds):
    print(f"| Regime | {' | '.join(rules)} |\n|---{'|---' * len(rules)}|")
    for name in regimes:
        cells = [cell([bench.cached_run(REGIMES[name], r, s) for s in seeds]) for r in rules]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def baselines(bench, seeds):
    for arm in ("local", "pooled"):
        studies = [bench.study({}, bench.site_items(Regime.sites, seed), seed) for seed in seeds]
        runs = [getattr(study, arm)(Regime.rounds) for study in studies]
        print(f"{arm}: {cell([bench.figures(scored) for scored in runs])}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=list(REGIMES))
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    bench = Bench(options.data, options.validation)
    baselines(bench, range(options.seeds))
    compare(bench, options.regimes, options.rules, range(options.seeds))
