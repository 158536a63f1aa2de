"""What a camera site gets with no labels, on a data set of images that names its sites.

    python benchmarks/unlabelled.py unusual DATA     # from the site's own first frames
    python benchmarks/unlabelled.py left-out DATA    # from a model of the other sites

Both learn from the training split, and are scored on the test split.
"""

import argparse
from functools import reduce
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from spanwise.datasets import load_dataset
from spanwise.federation.sums import Sums, solve
from spanwise.federation.tasks.defaults import for_new_task
from spanwise.federation.tasks.images import DINOV2_WEIGHTS
from spanwise.federation.tasks.task import Task
from spanwise_edge.cameras.unusual import FIRST_FRAMES, FITTED_FRAMES
from spanwise_edge.learning.models.images.normality import Normality, PatchEncoder
from spanwise_edge.learning.models.images.tiling import FrameRegion
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.models.network import embed, outputs_of

SEEDS = 3


def unusual(dataset, sites):
    encode, rows = PatchEncoder(DINOV2_WEIGHTS), []

    def patches(items):
        return [encode(FrameRegion(dataset.read(item))) for item in items]

    for site in sites:
        own = [item for item in dataset.items if item.site == site]
        normal = [i for i in own if i.split == "train" and i.label == dataset.normal]
        test = [item for item in own if item.split == "test"]
        seen, faulty = patches(test), np.array([item.label != dataset.normal for item in test])
        draws = []
        for seed in range(SEEDS):
            first = patches(np.random.default_rng(seed).choice(normal, FIRST_FRAMES, replace=False))
            normality, threshold = (
                reduce(Normality.including, first[:FITTED_FRAMES], Normality()),
                0,
            )
            for frame in first[FITTED_FRAMES:]:
                threshold = max(threshold, normality.departure(frame).score)
                normality = normality.including(frame)
            scores = np.array([normality.departure(frame).score for frame in seen])
            wins = mannwhitneyu(scores[faulty], scores[~faulty]).statistic
            offered = scores > threshold
            auc = wins / faulty.sum() / (~faulty).sum()
            draws.append([auc, offered[faulty].mean(), offered[~faulty].mean()])
        rows.append(draws)
        report(f"{site} ({len(test)} images)", np.array(draws))
    report("mean", np.mean(rows, axis=0))


def report(name, draws):
    auc, defects, normal = draws.mean(0)
    spread = f"{draws[:, 0].min():.3f} to {draws[:, 0].max():.3f}"
    print(
        f"{name}: AUC {auc:.3f} ({spread}); offers {defects:.0%} of defects, {normal:.0%} of rest"
    )


def left_out(dataset, sites):
    model = {"kind": "images", "labels": dataset.labels, "normal": dataset.normal, "tile_px": 0}
    kind = kind_of(for_new_task(Task(name="t", model=model)).model)
    network, items = kind.first_network(False), dataset.items
    features = np.concatenate([embed(network, kind.inputs(dataset.read(i))) for i in items])
    truth = np.array([dataset.labels.index(item.label) for item in items])
    where, is_test = np.array([i.site for i in items]), np.array([i.split == "test" for i in items])

    def accuracy(teachers, site):
        train, test = teachers & ~is_test, (where == site) & is_test
        sums = Sums.of_rows(features[train], truth[train], np.ones(train.sum()), len(kind.labels))
        network.assign(solve(sums))
        said = outputs_of(network, network.head.weight.new_tensor(features[test])).argmax(1)
        return (said.numpy() == truth[test]).mean()

    rows = [
        [accuracy(t, s) for t in (where != s, np.isin(where, sites), where == s)] for s in sites
    ]
    for name, row in zip([*sites, "mean"], [*rows, np.mean(rows, axis=0)], strict=True):
        print("{}: left out {:.1%}, all sites pooled {:.1%}, alone {:.1%}".format(name, *row))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["unusual", "left-out"])
    parser.add_argument("data", type=Path)
    given = parser.parse_args()
    data = load_dataset(given.data)
    measure = unusual if given.what == "unusual" else left_out
    measure(data, sorted({item.site for item in data.items}, key=str))
