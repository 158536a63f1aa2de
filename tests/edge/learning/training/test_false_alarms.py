"""A site checks a model of frames for false alarms by the rule that raises its alarms."""

import numpy as np
import pytest
import torch

from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.models.examples import Examples, SiteData
from spanwise_edge.learning.models.images.kind import ImageKind
from spanwise_edge.learning.models.images.threshold import held_out
from spanwise_edge.learning.training.selection import raises_false_alarms
from spanwise_edge.learning.training.site_model import SiteModel

LABELS = ["sound", "crack", "leakage", "spalling"]
MODEL = {"kind": "images", "network": "small-cnn", "labels": LABELS, "normal": "sound"}
TASK = Task(name="lining", model=MODEL)
FRAMES = np.arange(8)
RECENT = Examples(torch.zeros(8, 3, 32, 32), torch.zeros(8, dtype=int), FRAMES, FRAMES)


@pytest.fixture
def site():
    kind = ImageKind(TASK.model)
    return SiteModel("site", TASK, kind, kind.network(False), SiteData(RECENT, RECENT))


def always_saying(site, sound, lowest_defect=0.99):
    """A model as it is served, which gives every frame this probability of being sound."""
    tensors = site.network.changing()
    tensors["head.weight"] = np.zeros_like(tensors["head.weight"])
    tensors["head.bias"] = np.log([sound, *[(1 - sound) / 3] * 3]).astype("f4")
    return tensors | held_out(np.array([lowest_defect]), np.array([]))


def test_an_unsure_model_is_held_though_sound_is_its_likeliest_label(site):
    assert raises_false_alarms(site, always_saying(site, 0.3), {}, RECENT)
    assert not raises_false_alarms(site, always_saying(site, 0.9), {}, RECENT)


def test_each_model_is_judged_at_its_own_threshold(site):
    lowered, present = always_saying(site, 0.9, lowest_defect=0.05), always_saying(site, 0.9)
    assert raises_false_alarms(site, lowered, present, RECENT)
    assert not raises_false_alarms(site, lowered, lowered, RECENT)
