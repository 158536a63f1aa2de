"""What rounding DINOv2's weights does to accuracy: python benchmarks/image_rounding.py DATA

It is measured by four-fold cross-validation over the groups of the training split, dealt five ways.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from spanwise.datasets import load_dataset
from spanwise.federation.sums import BIAS, WEIGHT, Sums, solve
from spanwise.federation.tasks.defaults import for_new_task
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.models.kinds import network_of
from spanwise_edge.learning.models.network import embed
from spanwise_edge.learning.training.first_model import first_model

FOLDS, DEALS = 4, 5


def accuracy(features, truth, groups, seed):
    folds, right = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % FOLDS, 0
    for fold in range(FOLDS):
        train = folds != fold
        weights = np.ones(train.sum())
        head = solve(Sums.of_rows(features[train], truth[train], weights, truth.max() + 1))
        said = (features[~train] @ head[WEIGHT].T + head[BIAS]).argmax(1)
        right += (said == truth[~train]).sum()
    return right / len(truth)


if __name__ == "__main__":
    dataset = load_dataset(Path(sys.argv[1]))
    model = {"kind": "images", "labels": dataset.labels, "normal": dataset.normal, "tile_px": 0}
    kind, rounded = network_of(first_model(for_new_task(Task(name="t", model=model))))
    items = [item for item in dataset.items if item.split == "train"]
    pixels = torch.cat([kind.inputs(dataset.read(item)) for item in items])
    truth = np.array([dataset.labels.index(item.label) for item in items])
    groups = np.unique([str(item.group or item.path) for item in items], return_inverse=True)[1]
    for name, network in {"published": kind.first_network(False), "rounded": rounded}.items():
        features = embed(network, pixels).numpy()
        found = [accuracy(features, truth, groups, seed) for seed in range(DEALS)]
        print(f"{name}: {np.mean(found):.1%} ({min(found):.1%} to {max(found):.1%})", flush=True)
