"""One of three sites has its labels shifted by a class; and a new class appears at one of ten.

PYTHONPATH=tests python benchmarks/wrong_labels.py DATA/beam

Each recording is its own group, as when labels name none. Accuracy is on the test split.
"""

import sys
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from spanwise.datasets import load_dataset
from spanwise.federation import versions
from spanwise.federation.aggregator import quarantine
from spanwise.federation.sums import FEWEST_RECORDINGS
from spanwise_edge.learning.training.first_model import first_model
from spanwise_lab.experiment.fleet import DEADLINE_S
from spanwise_lab.experiment.partition import cases_of
from spanwise_lab.experiment.study import Study
from spanwise_lab.experiment.suggest import task_for
from support.ringing import learning_fleet, restart, rounds

HONEST_ROUNDS, SHIFTED_ROUNDS = 10, 30
QUICK = {"merge": {"deadline_s": DEADLINE_S}, "training": {"min_interval_s": 0}}
SOLVED = QUICK | {"model": {"train": "solve"}, "training": {"min_interval_s": 0, "held_out": 0}}


def by_class(dataset):
    cases = cases_of(dataset, [item for item in dataset.items if item.split == "train"], "beam")
    cases = [replace(case, group=str(case.key)) for case in cases]
    return {label: [case for case in cases if case.label == label] for label in dataset.labels}


def shifted(cases):
    labels = sorted({case.label for case in cases})
    after = dict(zip(labels, np.roll(labels, 1).tolist(), strict=True))
    return [replace(case, key=(case.key, "shifted"), label=after[case.label]) for case in cases]


def score(study, fleet, which):
    state = fleet.state()
    if (version := getattr(state.progress, which)) is None:
        return {"accuracy": np.nan}
    with fleet.cloud.database.read() as db:
        return study.score(versions.tensors(db, state, version))


def named(fleet):
    with fleet.cloud.database.read() as db:
        return [each["site"] for each in quarantine.all_suspects(db)]


def by_gradients(dataset, wrong, honest_rounds):
    task, classes = task_for(dataset, QUICK), by_class(dataset).values()
    held = {site: [c for own in classes for c in own[n::3]] for n, site in enumerate("abc")}
    study, fleet = Study(dataset, task, {}, first_model(task)), learning_fleet(task, held, 0)
    rounds(fleet, honest_rounds)
    restart(fleet, held | {wrong: shifted(held[wrong])})
    rounds(fleet, not honest_rounds)  # gathers the statistics
    stable, first_named = [], None
    for number in range(1, SHIFTED_ROUNDS + 1):
        fleet.round()
        stable.append(score(study, fleet, "stable")["accuracy"])
        first_named = first_named or (number if named(fleet) else None)
    print(
        f"{wrong} is wrong after {honest_rounds} rounds: named {named(fleet)} in round "
        f"{first_named}; stable {np.fmin.reduce(stable):.3f} at worst, {stable[-1]:.3f} at last; "
        f"latest {score(study, fleet, 'head')['accuracy']:.3f}",
        flush=True,
    )


def in_fives(classes, sites):
    """Deal each class in as many parts of five or more as it has, to the sites in turn."""
    parts = [
        own[n::count]
        for own in sorted(classes, key=len, reverse=True)
        for count in [len(own) // FEWEST_RECORDINGS]
        for n in range(count)
    ]
    return {site: list(chain(*parts[n :: len(sites)])) for n, site in enumerate(sites)}


def solved(dataset):
    task, classes = task_for(dataset, SOLVED), by_class(dataset)
    study, held = Study(dataset, task, {}, first_model(task)), in_fives(classes.values(), "abc")
    fleet = learning_fleet(task, held | {"c": shifted(held["c"])}, 0)
    fleet.round()
    print(
        f"solved, c is wrong: named {named(fleet)}; {score(study, fleet, 'head')['accuracy']:.3f}"
    )

    new = dataset.labels[0]
    tenth, held = {"j": classes.pop(new)}, in_fives(classes.values(), "abcdefghi")
    fleet = learning_fleet(task, held | {"j": []}, 0)
    rounds(fleet, 2)
    print(f"solved, before {new}: {score(study, fleet, 'head')['recall']}")
    restart(fleet, held | tenth)
    rounds(fleet, 1, cut=list(held))
    print(f"one contact later: {score(study, fleet, 'head')['recall']}; named {named(fleet)}")


if __name__ == "__main__":
    data = load_dataset(Path(sys.argv[1]))
    for honest in (HONEST_ROUNDS, 0):
        for site in "abc":
            by_gradients(data, site, honest)
    solved(data)
