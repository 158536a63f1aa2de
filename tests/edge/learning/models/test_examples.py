from dataclasses import replace

import numpy as np

from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import TrainingContext
from support.ringing import cases, ringing, ringing_task, site_of


def test_a_rare_class_is_kept_when_a_common_one_passes_the_limit():
    task = ringing_task(training={"max_examples": 10, "held_out": 0})
    targets = site_of(task, cases("a", {"broken": 2, "healthy": 30})).data.train.targets
    assert targets.bincount().tolist() == [8, 0, 2]


def test_examples_keep_within_their_memory():
    task = ringing_task(training={"max_mb": 20 * 17 * 4 / 1e6, "held_out": 0})  # 17 floats a row
    assert len(site_of(task, cases("a", {"healthy": 30})).data.train) == 20


def test_an_unusable_recording_is_left_out_by_name_and_lowers_the_sites_quality(caplog):
    held = cases("a", {"healthy": 4})
    dead = replace(ringing(12, 0), samples=np.zeros((1, 200)))
    held[0] = replace(held[0], key="dead.csv", read=lambda: dead)
    data = site_of(ringing_task(training={"held_out": 0}), held).data
    assert (len(data.train), data.quality) == (3, 0.75)
    assert "dead.csv is left out" in caplog.text


def test_a_recording_is_read_once_and_a_label_waits_for_its_data():
    reads, arrived = [], []
    early, late = cases("a", {"healthy": 2})
    held = [
        replace(early, read=lambda: reads.append(1) or early.read()),
        replace(late, read=lambda: late.read() if arrived else None),
    ]
    preparer = TrainingContext(first_model(ringing_task())).preparer
    assert len(preparer.prepare(held)) == 1
    arrived.append(True)
    preparer.keep_only(held)
    assert (len(preparer.prepare(held)), len(reads)) == (2, 1)
