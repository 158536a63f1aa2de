"""Recall and false alarms on a small set of images, leaving out one photo (group) at a time.

    python benchmarks/image_folds.py DATA [--sites N]

Intervals come from resampling the photos, since the crops of one photo are much alike.
"""

import argparse
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from spanwise_lab.experiment import run
from spanwise_lab.experiment.outcome import Outcome
from spanwise_lab.experiment.plan import Plan
from spanwise_lab.experiment.study import ExperimentCache


class Fold(ExperimentCache):
    """One fold of the cross-validation. The backbone is frozen, so all folds share its features."""

    def __init__(self):
        super().__init__()
        self.group, self._features = None, {}

    def dataset(self, plan):
        whole = super().dataset(plan)
        items = (
            replace(i, split="test" if i.group == self.group else "train") for i in whole.items
        )
        return replace(whole, items=tuple(items))

    def rows(self, key):
        return self._features


def confusions(plan, fold):
    trial = run.assemble(plan, fold)
    run.federate(plan, trial.fleet)
    study = trial.study
    federated = Outcome(study, trial.fleet, trial.learners).version(trial.fleet.state().head)
    arms = {
        "federated": federated,
        "local": study.local(plan.rounds),
        "pooled": study.pooled(plan.rounds),
    }
    return {arm: figures["confusion"] for arm, figures in arms.items()}


def rate(hits, totals):
    draws = np.random.default_rng(0).integers(len(hits), size=(5000, len(hits)))
    low, high = np.nanpercentile(hits[draws].sum(1) / totals[draws].sum(1), [2.5, 97.5])
    return f"{hits.sum() / totals.sum():.0%} of {totals.sum():.0f} ({low:.0%} to {high:.0%})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--train", default="head", choices=["head", "solve"])
    given = parser.parse_args()
    task = {"model": {"train": given.train}}
    plan, results = Plan(data=given.data, sites=given.sites, regions=0, task=task), []
    with closing(Fold()) as fold:
        dataset = fold.dataset(plan)
        for fold.group in sorted({item.group for item in dataset.items}):
            results.append(confusions(plan, fold))
    normal = dataset.labels.index(dataset.normal)
    for arm in results[0]:
        counts = np.array([result[arm] for result in results], float)
        totals, alarms = counts.sum(2), counts.sum(2) - counts[:, :, normal]
        recall = rate(alarms.sum(1) - alarms[:, normal], totals.sum(1) - totals[:, normal])
        print(f"{arm}: recall {recall}, false alarms {rate(alarms[:, normal], totals[:, normal])}")
