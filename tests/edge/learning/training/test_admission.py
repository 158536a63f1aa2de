"""What trained weights may show of one recording."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from spanwise_edge.learning.training import admission, notes
from spanwise_edge.schema import open_database
from support.reading_back import likeness, read_back
from support.ringing import accuracy, cases, learning_fleet, ringing_task, rounds, site_of

TASK = ringing_task(model={"bands": 79}, training={"held_out": 0})
HEALTHY, LOOSE = cases("a", {"healthy": 12}), cases("a", {"loose": 30})


def shown_of_a_lone_recording():
    """Return how like the recording a reader's best guess is, and the fleet's accuracy."""
    loose = site_of(TASK, LOOSE).data.train.inputs.numpy()
    fleet = learning_fleet(TASK, {"a": HEALTHY[:6] + LOOSE[:1]}, 0)
    rounds(fleet, 1)
    found = [read_back(rounds(fleet, 1).tensors, 1, loose[0]) for _ in range(3)]
    shown = max(likeness(each, loose[0], loose[1:].mean(0)) for each in found)
    return shown, accuracy(fleet.latest(), {"healthy": 12.0, "loose": 8.0})


def test_a_lone_recording_teaches_its_class_but_a_reader_cannot_get_it_back(monkeypatch):
    shown, learned = shown_of_a_lone_recording()
    assert shown < 0.6 and learned >= 0.9  # a mean of five shows 1/√5, or 0.45
    monkeypatch.setattr(admission, "applies", lambda _: False)
    assert shown_of_a_lone_recording()[0] > 0.95


def test_new_recordings_of_a_class_are_trained_on_five_at_a_time():
    database, used = open_database(None), []
    for count in (6, 7, 10, 11, 12):
        used.append(len(admission.admit(database, site_of(TASK, HEALTHY[:count])).data.train))
    assert used == [6, 6, 6, 11, 11]


def test_a_recording_keeps_its_blur_until_its_class_has_five_and_again_if_it_loses_one():
    database, rows = open_database(None), []
    for healthy, loose in ((6, 1), (12, 4), (12, 5), (12, 2)):
        site = site_of(TASK, LOOSE[:loose] + HEALTHY[:healthy])
        rows.append(admission.admit(database, site).data.train.inputs[0])
    exact = site.data.train.inputs[0]
    assert [torch.equal(row, rows[0]) for row in rows] == [True, True, False, True]
    assert torch.equal(rows[2], exact)


@pytest.mark.parametrize(("loose", "classes", "waiting"), [(4, [0], ["loose"]), (5, [0, 1], [])])
def test_samples_and_pixels_of_a_class_wait_for_five_recordings(loose, classes, waiting):
    site = site_of(TASK, LOOSE[:loose] + HEALTHY)
    samples = replace(site.data.train, inputs=site.data.train.inputs[:, None])
    site = replace(site, data=replace(site.data, train=samples))
    train = admission.admit(open_database(None), site).data.train
    assert (np.unique(train.targets).tolist(), admission.waiting_labels(site)) == (classes, waiting)


def test_a_site_with_four_recordings_sends_nothing_even_with_no_statistics():
    task = ringing_task(method={"standardise": False}, training={"held_out": 0})
    fleet = learning_fleet(task, {"a": HEALTHY[:3] + LOOSE[:1]}, 0)
    assert rounds(fleet, 2).description.version.number == 0
    with fleet.gateways[0].database.read() as db:
        assert "5 labelled recordings" in notes.load(db, "t").too_few
