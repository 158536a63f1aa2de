"""The default image model: a head that is solved on DINOv2, whose weights come from the hub."""

from dataclasses import replace

import numpy as np
import pytest

from spanwise.errors import BadInput
from spanwise.federation.tasks import defaults
from spanwise.federation.tasks.task import Task
from spanwise.settings import overlay
from spanwise.signals.types import Frame
from spanwise_edge.learning.models.examples import Case
from spanwise_edge.learning.models.images import marks
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.onnx_export import run_onnx, to_onnx
from spanwise_edge.learning.predictor import Predictor
from spanwise_edge.learning.training.first_model import first_model
from support.pictures import concrete, saved
from support.ringing import site_of

TASK = {"name": "t", "model": {"kind": "images", "labels": ["sound", "crack"], "normal": "sound"}}


def new_task(**settings):
    return defaults.for_new_task(Task.model_validate(overlay(TASK, settings)))


@pytest.mark.parametrize(
    ("settings", "network", "train"),
    [
        ({}, "dinov2-small", "solve"),
        ({"model": {"network": "facebook/dinov2-small"}}, "dinov2-small", "solve"),
        ({"model": {"size_px": 64}}, "se-resnet18", "solve"),
        ({"model": {"train": "later"}}, "se-resnet18", "later"),
        ({"model": {"network": "small-cnn"}}, "small-cnn", "head"),
        ({"privacy": {"epsilon": 1}}, "dinov2-small", "solve"),
        ({"privacy": {"epsilon": 1}, "model": {"size_px": 64}}, "se-resnet18", "head"),
        ({"privacy": {"epsilon": 1, "rounds": 5}}, "se-resnet18", "head"),
        ({"privacy": {"epsilon": 1, "unit": "site"}}, "se-resnet18", "head"),
        ({"merge": {"rule": "median"}}, "se-resnet18", "head"),
        ({"stop": {"rounds": 30}}, "se-resnet18", "head"),
    ],
)
def test_a_new_task_is_solved_unless_its_settings_need_gradients(settings, network, train):
    model = new_task(**settings).model
    assert (model.network, model.train) == (network, train)


def test_only_marks_are_solved_under_epsilon():
    assert new_task(privacy={"epsilon": 1}).model.features == "marks"
    with pytest.raises(BadInput, match="needs DINOv2"):
        new_task(privacy={"epsilon": 1}, model={"train": "solve", "network": "resnet18"})


@pytest.mark.parametrize(
    ("model", "is_solved"),
    [({}, True), ({"train": "gradient"}, False), ({"features": "spectrum"}, False)],
)
def test_relative_features_are_solved_under_epsilon_unless_told_otherwise(model, is_solved):
    model = {"kind": "vibration", "features": "relative"} | model
    task = new_task(model=model, privacy={"epsilon": 1, "hide_healthy": False})
    sent = Task.model_validate(task.model_dump(exclude_unset=True))
    assert task.model.is_solved == defaults.for_new_task(sent).model.is_solved == is_solved


def test_a_task_keeps_its_model_when_the_same_file_updates_it():
    file = Task.model_validate(TASK)
    for existing in (file, new_task()):  # as release 0.1.0 made it, and as this one does
        assert defaults.following(file, existing.model).model == existing.model


def test_a_large_frame_gets_larger_tiles_and_not_more():
    kind = kind_of(new_task(model={"tile_px": 160}).model)
    boxes = np.array(kind.tiles(Frame(0, saved(concrete(0, (1920, 1080))))).boxes)
    assert 50 < len(boxes) <= 64
    assert (boxes.min(), boxes.max()) == (0, 1)


@pytest.mark.parametrize("features", ["pooled", "marks"])
def test_frame_labels_alone_solve_a_head_that_finds_the_cracked_tile(features, monkeypatch):
    monkeypatch.setattr(marks, "_IMAGES_A_KIND", 3)

    def wall(seed, cracked):
        x = 64 * (seed // 2 % 2) + 8
        return Frame(0, saved(concrete(seed, (120, 56), (x, 8, x + 40, 48) if cracked else None)))

    model = {"network": "dinov2-small", "train": "solve", "features": features}
    privacy = {"epsilon": 1} if features == "marks" else {}
    task = new_task(model=model | {"size_px": 56, "tile_px": 64}, privacy=privacy)
    labels = task.model.labels
    held = [Case(n, labels[n % 2], str(n), "s", lambda n=n: wall(n, n % 2)) for n in range(14)]
    first = first_model(task)
    solved = site_of(task, held).descend(range(1))
    predictor = Predictor(replace(first, tensors=first.tensors | solved))
    frame = wall(102, cracked=True)
    answer = predictor.predict(frame)
    assert (answer.label, predictor.predict(wall(100, False)).label) == ("crack", "sound")
    heat = predictor.heat_map(frame, answer, "crack")
    assert heat[:, 128:].sum() > 0.8 * heat.sum()
    probabilities = run_onnx(to_onnx(predictor).data, predictor.inputs(frame))
    assert probabilities[:, 1] == pytest.approx(answer.tiles, abs=1e-3)
