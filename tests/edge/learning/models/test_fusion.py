import io
import itertools
import operator
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from spanwise.errors import BadInput
from spanwise.federation.tasks.fusion import FusedModel
from spanwise.federation.tasks.task import Task
from spanwise.settings import parse
from spanwise.signals.types import Frame, Measurement, Record
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models.examples import Case, Examples
from spanwise_edge.learning.models.fusion.alignment import from_archive
from spanwise_edge.learning.models.fusion.kind import FusedKind
from spanwise_edge.learning.models.fusion.network import GappyCentring, GappyStandardiser, worst_of
from spanwise_edge.learning.models.kinds import network_of
from spanwise_edge.learning.models.network import embed, outputs_of
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.methods.adversarial import Adversarial
from spanwise_edge.learning.training.methods.alignment import SUMS
from spanwise_edge.learning.training.site_model import Preparer
from spanwise_edge.learning.training.trainer import Descent, fit
from spanwise_edge.schema import open_database
from support.grades import MODEL, signs
from support.sensors import T0, block, reading, tone


def settings(**changes):
    return parse(FusedModel, MODEL | changes, "test")


def examples(kind, network, seed, grade=max):
    rng = np.random.default_rng(seed)
    cases = [
        Case(n, MODEL["labels"][grade(*pair)], str(n), "a", partial(signs, *pair, rng))
        for n, pair in enumerate(list(itertools.product(range(3), repeat=2)) * 8)
    ]
    return Examples.join(Preparer(kind, network).prepare(cases))


def photo(t, shade):
    data = io.BytesIO()
    Image.new("RGB", (40, 40), (shade, 128, 0)).save(data, "PNG")
    return Frame(t, data.getvalue())


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("fusion", ["early", "late", "hybrid"])
def test_each_fusion_learns_what_no_modality_tells_alone(fusion, ordered):
    torch.manual_seed(0)
    kind = FusedKind(settings(fusion=fusion, ordered=ordered))
    network = kind.network(True)
    train, test = examples(kind, network, 0), examples(kind, network, 1)
    network.statistics["features"].observe(train.inputs)
    fit(Descent(kind, network, train, replace(kind.recipe(), epochs=20, balance=False), 0), 0)
    figures = kind.score(outputs_of(network, test.inputs), test).figures
    assert figures["accuracy"] > 0.97
    # Of the nine pairs, one sign alone can get six right at best.
    assert figures["without"] == pytest.approx({"vibration": 6 / 9, "environment": 6 / 9}, abs=0.1)


@pytest.mark.parametrize("fusion", ["early", "late", "hybrid"])
def test_a_missing_or_broken_modality_gives_the_answer_that_training_practised(fusion):
    kind = FusedKind(settings(fusion=fusion, images={"size_px": 32}))
    network = kind.network(False)
    for parameter in network.trained_parameters().values():
        torch.nn.init.normal_(parameter, std=0.3)
    vibration, slow = signs(1, 1, np.random.default_rng(0))

    def outputs(*parts):
        return outputs_of(network, embed(network, kind.inputs(kind.attach_reference(parts, "a"))))[
            0
        ]

    whole = outputs(vibration, slow, photo(0, 9))
    dead = replace(vibration, samples=np.full_like(vibration.samples, np.nan))
    assert not torch.allclose(whole[0], whole[1], atol=1e-3)
    assert torch.allclose(outputs(vibration, slow, Frame(0, b"cut"))[0], whole[1], atol=1e-5)
    assert torch.allclose(outputs(dead, slow, photo(0, 9))[0], whole[4], atol=1e-5)
    with pytest.raises(BadInput, match="nothing usable"):
        outputs(dead)


@pytest.mark.parametrize(("fusion", "learns"), [("early", True), ("hybrid", True), ("late", False)])
def test_only_a_joint_layer_learns_that_two_modalities_disagree(fusion, learns):
    torch.manual_seed(0)
    kind = FusedKind(settings(fusion=fusion, ordered=False))
    network = kind.network(True)
    train, test = (examples(kind, network, seed, operator.ne) for seed in (0, 1))
    network.statistics["features"].observe(train.inputs)
    fit(Descent(kind, network, train, replace(kind.recipe(), epochs=30), 0), 0)
    accuracy = kind.score(outputs_of(network, test.inputs), test).figures["accuracy"]
    assert (accuracy > 0.95) == learns


def test_a_dead_gauge_does_not_condemn_a_sound_structure():
    """The fleet's mean seepage is that of a poor lining. In a reading's place, it would make every
    sound structure a false alarm."""
    kind = FusedKind(settings(environment=[*MODEL["environment"], {"name": "air", "unit": "degC"}]))
    rates = []
    for seed in range(3):
        torch.manual_seed(seed)
        network = kind.network(True)
        train, test = examples(kind, network, 0), examples(kind, network, 1)
        for rows in (train.inputs, test.inputs):
            rows[:, -1] = torch.randn(len(rows))
        network.statistics["features"].observe(train.inputs)
        for number in range(60):
            fit(Descent(kind, network, train, kind.recipe(), number), number)
        test.inputs[:, -2] = torch.nan
        rates.append(kind.score(outputs_of(network, test.inputs), test).figures["false_alarm_rate"])
    assert np.mean(rates) < 0.4
    assert kind.attach_reference(signs(0, 0, np.random.default_rng(0)), "a").missing == ("air",)


def test_the_worst_of_two_grades_has_the_product_of_their_distributions():
    chances = torch.tensor([[0.5, 0.3, 0.2], [0.8, 0.1, 0.1]])
    assert worst_of(chances.log()).exp().tolist() == pytest.approx([0.4, 0.32, 0.28], abs=1e-6)


@pytest.mark.parametrize(
    "layer", [lambda: GappyStandardiser(1), lambda: GappyCentring({"environment": 1})]
)
def test_a_site_without_a_modality_leaves_the_fleets_statistics_alone(layer):
    fleet, blind = layer(), layer()
    fleet.observe(torch.tensor([[8.0], [12.0]]))
    blind.observe(torch.full((2, 1), torch.nan))
    fleet.load_state_dict(
        {k: (v + blind.state_dict()[k]) / 2 for k, v in fleet.state_dict().items()}
    )
    assert fleet(torch.tensor([[14.0]])).item() == pytest.approx(2, abs=1e-3)


def test_a_window_takes_its_own_readings_or_the_last_before_it_and_nothing_later():
    archive, model = Archive(open_database(None)), settings(hold_s=60, images={})
    flows = {0: 9, 10: 1, 11: 3, 13: 50}
    archive.add(reading(t, value / 60, "seepage", "L/s") for t, value in flows.items())
    frames = [photo(T0 + t, t) for t in (1, 5, 20)]
    archive.add(Measurement("bridge", "camera", frame) for frame in frames)

    def window(start_s):
        return from_archive(archive, model, "bridge", T0 + start_s, T0 + start_s + 2)

    assert window(10).environment == pytest.approx([2])
    assert window(10).frames == {"camera": frames[1]}
    assert window(40).environment == pytest.approx([50])
    assert np.isnan(window(75).environment).all()
    assert window(100) is None


def test_a_reading_in_a_wrong_unit_that_was_dated_ahead_does_not_hide_the_later_ones():
    now = [T0]
    archive = Archive(open_database(None), lambda: now[0])
    archive.add([reading(600, 1, "seepage", "mm")])
    now[0] += 11
    archive.add([reading(11, 3, "seepage", "L/min")])
    window = from_archive(archive, settings(), "bridge", T0 + 10, T0 + 12)
    assert window and window.environment == pytest.approx([3])


def test_readings_keep_assessments_coming_once_vibration_stops():
    archive, kind = Archive(open_database(None)), FusedKind(settings())

    def ends(*items):
        return [round(s.end - T0) for s in kind.subjects(archive, archive.add(items))]

    assert ends(reading(1, 1, "seepage", "L/min")) == []
    assert ends(block(0, tone(9, 2))) == [2]
    assert ends(reading(30, 1, "seepage", "L/min")) == []
    assert ends(reading(70, 1, "seepage", "L/min")) == [70]


def test_a_slow_channel_in_the_wrong_quantity_is_refused():
    wrong = Record(0, 1, ("seepage",), ("mm",), np.ones((1, 2)))
    with pytest.raises(BadInput, match="seepage is in mm"):
        FusedKind(settings()).attach_reference((wrong,), "a")


def test_a_live_gauge_in_the_wrong_unit_is_named_and_the_rest_still_answer(caplog):
    archive, kind = Archive(open_database(None)), FusedKind(settings())
    arrived = archive.add([reading(1, 1, "seepage", "mm"), block(0, tone(9, 2))])
    (subject,) = kind.subjects(archive, arrived)
    assert kind.attach_reference(subject.value, "bridge").missing == ("environment",)
    assert "must be like L/min" in caplog.text


@pytest.mark.parametrize("fusion", ["late", "hybrid"])
def test_fused_features_can_be_aligned(fusion):
    task = {"name": "t", "model": MODEL | {"fusion": fusion}, "method": {"align": "adversarial"}}
    model = first_model(parse(Task, task, "test"))
    kind, network = network_of(model)
    features = network.encode(examples(kind, network, 0).inputs)
    assert model.tensors[SUMS].shape[1] == Adversarial.summary(features).shape[1]


@pytest.mark.parametrize("broken", [np.nan, 0.0])
def test_only_the_sensors_that_reach_the_model_are_heard(broken):
    archive, kind = Archive(open_database(None)), FusedKind(settings(images={"size_px": 32}))
    gappy = tone(9, 2)
    gappy[100:110] = np.nan
    frames = {"crown": photo(T0, 9), "wall": photo(T0 - 1000, 8), "floor": photo(T0, 7)}
    cameras = [Measurement("bridge", name, frame) for name, frame in frames.items()]
    shaking = block(0, [tone(9, 2), np.full(200, broken), gappy])
    arrived = archive.add([reading(1, 1, "seepage", "L/min"), *cameras, shaking])
    (subject,) = kind.subjects(archive, arrived)
    window = replace(subject.value, frames=subject.value.frames | {"floor": Frame(T0, b"cut")})
    heard = kind.attach_reference(window, "bridge").heard
    assert heard == ("vibration:deck/x", "environment:seepage", "images:crown")


def test_the_camera_with_the_worst_grade_decides_and_not_the_surest():
    surely_poor, critical = [0.0, 0.9, 0.1], [0.1, 0.1, 0.8]
    assert FusedKind(settings()).pool(np.array([surely_poor, critical])).tolist() == critical
    unsure, poor = [0.4, 0.3, 0.3], [0.45, 0.55, 0.0]
    assert FusedKind(settings(ordered=False)).pool(np.array([unsure, poor])).tolist() == poor


@pytest.mark.parametrize("grey", [0, 255])
def test_a_dark_or_glaring_frame_is_missing(grey):
    data = io.BytesIO()
    Image.new("L", (40, 40), grey).save(data, "PNG")
    parts = *signs(0, 0, np.random.default_rng(0)), Frame(0, data.getvalue())
    assert FusedKind(settings(images={"size_px": 32})).attach_reference(parts, "a").missing == (
        "images",
    )
