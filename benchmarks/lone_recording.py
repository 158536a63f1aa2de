"""What a reader gets back of a recording that is alone in its class, with and without the blur.

PYTHONPATH=tests python benchmarks/lone_recording.py DATA

One site trains on every healthy recording of a vibration data set, and on one of a fault.
"""

import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np

from spanwise.datasets import load_dataset
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.training import admission
from spanwise_lab.experiment.partition import cases_of
from spanwise_lab.experiment.suggest import task_for
from support.reading_back import likeness, read_back
from support.ringing import learning_fleet, rounds

LONE_A_CLASS = 3


def attack(task, healthy, lone, others):
    """Return the figures of the version that shows most, of the first three that are trained."""
    kind = kind_of(task.model)
    recording, *rest = (kind.inputs(case.read()).mean(0).numpy() for case in (lone, *others))
    usual, fleet = np.mean(rest[4:], 0), learning_fleet(task, {"site": [*healthy, lone]}, 0)
    rounds(fleet, 1)
    label = task.model.labels.index(lone.label)
    found = [read_back(rounds(fleet, 1).tensors, label, recording) for _ in range(3)]
    shown = max(found, key=lambda each: likeness(each, recording, usual))
    return [
        [np.corrcoef(each, recording)[0, 1], likeness(each, recording, usual)]
        for each in (shown, np.mean([recording, *rest[:4]], 0), rest[0])
    ]


if __name__ == "__main__":
    dataset = load_dataset(Path(sys.argv[1]))
    cases = cases_of(dataset, dataset.items, "site")
    healthy = [case for case in cases if case.label == dataset.normal]
    task = task_for(dataset, {"training": {"min_interval_s": 0, "held_out": 0}})
    for name, way in {
        "no blur": patch.object(admission, "applies", lambda _: False),
        "blurred": nullcontext(),
    }.items():
        with way:
            trials = np.array(
                [
                    attack(task, healthy, lone, [case for case in own if case is not lone])
                    for label in sorted(set(dataset.labels) - {dataset.normal})
                    for own in [[case for case in cases if case.label == label]]
                    for lone in own[:LONE_A_CLASS]
                ]
            )
        rows = {name: trials[:, 0], "a mean of five": trials[:, 1], "another": trials[:, 2]}
        for row, figures in rows.items():
            (whole, own), (most_whole, most_own) = figures.mean(0), figures.max(0)
            print(
                f"{row}: {whole:.5f} (most {most_whole:.5f}), own detail {own:.2f} ({most_own:.2f})"
            )
