import numpy as np
import pytest
import torch
from scipy.special import logit

from spanwise.errors import BadInput
from spanwise.federation.model_file import ModelFile
from spanwise.federation.tasks import defaults
from spanwise.federation.tasks.task import Task
from spanwise.settings import parse
from spanwise.signals.types import Frame
from spanwise_edge.learning.models import network
from spanwise_edge.learning.models.examples import Case, Examples
from spanwise_edge.learning.models.images.kind import augmented
from spanwise_edge.learning.models.images.resnet import ResNet18, load_pretrained
from spanwise_edge.learning.models.kinds import kind_of, network_of
from spanwise_edge.learning.models.network import embed, float32
from spanwise_edge.learning.onnx_export import run_onnx, to_onnx
from spanwise_edge.learning.predictor import Predictor
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import Learner, TrainingContext
from spanwise_edge.learning.training.trainer import Descent, fit
from spanwise_lab.experiment.fleet import Fleet
from spanwise_lab.experiment.study import FixedSource
from support.pictures import concrete, photo, saved
from support.plug_ins import install

LABELS = ("sound", "crack")


def task_of(**model):
    usual = {"kind": "images", "labels": LABELS, "normal": "sound", "size_px": 32}
    quick = {"training": {"min_interval_s": 0}, "merge": {"deadline_s": 10}, "keep_versions": 2}
    return parse(Task, {"name": "cracks", "model": usual | model} | quick, "task")


def trained(task, images, rounds=1):
    """`images` alternate between sound and cracked."""
    predictor = Predictor(first_model(task))
    kind, network = predictor.kind, predictor.network
    parts = [kind.inputs(Frame(0, image)) for image in images]
    cases = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    examples = Examples(embed(network, torch.cat(parts)), torch.tensor(cases % 2), cases, cases)
    for standardiser in network.statistics.values():
        standardiser.observe(network.observed(examples.inputs))
    for number in range(rounds):
        fit(Descent(kind, network, examples, kind.recipe(), number), number)
    return predictor


def photos(count):
    return [photo(seed, cracked=seed % 2) for seed in range(count)]


def test_new_gates_and_folded_batch_norm_leave_the_pretrained_network_as_it_was(reference, weights):
    backbone, images = ResNet18(gated=range(4)), torch.randn(2, 3, 64, 64)
    load_pretrained(backbone, weights)
    torch.testing.assert_close(backbone(images)[-1], reference.maps(images), atol=1e-3, rtol=1e-3)


def test_a_gate_is_in_each_of_the_eight_blocks():
    count = [sum(p.numel() for p in ResNet18(range(n)).parameters()) for n in (0, 4)]
    assert count[1] - count[0] == 2 * sum(w * w // 8 + w // 16 + w for w in (64, 128, 256, 512))


@pytest.mark.parametrize(
    ("train", "moving"),
    [("head", set()), ("later", {"2", "3"}), ("full", {"weight", "bias", "0", "1", "2", "3"})],
)
def test_only_the_chosen_stages_learn_and_travel(weights, train, moving):
    task = task_of(weights=weights, train=train)
    first, after = first_model(task), trained(task, photos(4), rounds=2).network.state_dict()
    moved = {k for k, before in first.tensors.items() if (before != after[k].numpy()).any()}
    assert {name.split(".")[2] for name in moved if name.startswith("backbone.")} == moving
    assert "head.weight" in moved and not moved & set(first.description.fixed)


@pytest.mark.parametrize("train", ["later", "full"])
def test_a_tuned_head_sees_features_centred_over_the_sites_images(weights, train):
    predictor = Predictor(first_model(task_of(weights=weights, train=train)))
    network = predictor.network
    with float32():
        rows = embed(network, torch.cat([predictor.inputs(Frame(0, p)) for p in photos(8)]))
        network.statistics["features"].observe(network.observed(rows))
        features, raw = network.encode(rows).detach(), network.observed(rows)
    centred = raw - raw.mean(0)
    assert torch.allclose(features, centred / centred.square().mean(1, True).sqrt(), atol=0.01)


@pytest.mark.parametrize(("model", "moved"), [({}, False), ({"shift": 0.2}, True)])
def test_a_crack_at_the_edge_stays_in_a_pretrained_networks_picture(model, moved):
    images = torch.full((40, 3, 32, 32), 150, dtype=torch.uint8)
    images[:, :, 0] = 0
    varied = kind_of(task_of(train="full", **model).model).augment(images, torch.Generator())
    assert (varied.amin((1, 2, 3)) > 100).any() == moved


def test_from_scratch_an_image_scores_the_same_whatever_shares_its_batch():
    network = Predictor(first_model(task_of(weights="none", train="full"))).network.train()
    images = 255 * torch.rand(3, 3, 32, 32)
    torch.testing.assert_close(
        network.encode(images)[:1], network.encode(images[:1]), atol=1e-3, rtol=0
    )
    assert not list(network.buffers())


def test_a_dark_and_a_bright_site_give_a_finite_model_that_survives_saving(weights, tmp_path):
    task = task_of(weights=weights, train="full")
    first, lights = first_model(task), {"dark": 25, "bright": 235}
    fleet, context = (
        Fleet(task, first, list(lights), 0),
        TrainingContext(first, data_changes=False),
    )
    for gateway in fleet.gateways:
        name = gateway.name
        shots = [Frame(0, photo(n, n % 2, lights[name])) for n in range(12)]
        cases = [
            Case((name, n), LABELS[n % 2], str(n), name, lambda s=s: s) for n, s in enumerate(shots)
        ]
        gateway.work = Learner(
            name, gateway.database, fleet.clock, FixedSource(cases), context
        ).step
    for _ in range(1 + 3):  # the first gathers statistics
        fleet.round()
    latest = fleet.latest()
    (tmp_path / "model").write_bytes(latest.to_bytes())
    held, reloaded = Predictor(latest), Predictor(tmp_path / "model")
    assert fleet.state().progress.rounds == 3
    assert all(np.isfinite(tensor).all() for tensor in latest.tensors.values())
    for light in lights.values():
        frame = Frame(0, photo(99, light=light))
        assert held.predict(frame) == reloaded.predict(frame)
        assert 0 < held.predict(frame).scores["crack"] != 0.5


def test_frame_labels_alone_teach_which_tile_is_cracked_and_the_heat_map_shows_it():
    def wall(seed, cracked):
        x, y = np.random.default_rng(seed).integers(0, 100, 2)
        return saved(concrete(seed, (128, 128), (x, y, x + 24, y + 20) if cracked else None))

    task = task_of(network="small-cnn", tile_px=32)
    predictor = trained(task, [wall(seed, seed % 2) for seed in range(24)], rounds=12)
    cracked = Frame(0, saved(concrete(99, (128, 128), crack=(100, 6, 122, 26))))
    answer = predictor.predict(cracked)
    assert (answer.label, predictor.predict(Frame(0, wall(98, False))).label) == ("crack", "sound")
    heat = predictor.heat_map(cracked, answer, "crack")
    assert heat[:64, 192:].sum() > 0.7 * heat.sum()  # a sixteenth of the frame


def test_a_frame_has_the_mean_odds_of_its_tiles():
    kind, _ = network_of(first_model(task_of(network="small-cnn")))
    answer = kind.answer(torch.tensor([[1, 9], [2, 1], [2, 1], [1, 2]]).log())
    assert answer.scores["crack"] == pytest.approx(3 / 4)  # (9 + ½ + ½ + 2) / 4 to 1


def test_augmentation_only_mirrors_shifts_and_relights():
    ramp = (100 + torch.arange(32)).to(torch.uint8).view(32, 1).expand(50, 3, 32, 32)
    varied = augmented(ramp, torch.Generator().manual_seed(0), 1 / 16)
    assert (varied[:, :, 3:-2] > varied[:, :, 2:-3]).all()  # up is still up
    assert len(varied.mean((1, 2, 3)).unique()) == 50
    assert 0.78 * 115 < varied.mean((1, 2, 3)).min() < varied.mean((1, 2, 3)).max() < 1.22 * 116


@pytest.mark.parametrize("native", [False, True])
def test_bfloat16_is_used_only_where_the_cpu_has_it(monkeypatch, native):
    monkeypatch.setattr(network, "has_bfloat16", lambda _: native)
    images = torch.zeros(1, 3, 4, 4)
    with network.fast_precision(images.device, images):
        assert (torch.nn.Conv2d(3, 1, 1)(images).dtype == torch.bfloat16) == native


def test_onnx_gives_the_probabilities_of_the_model(weights):
    predictor = trained(task_of(weights=weights, train="later"), photos(4), rounds=2)
    frame = Frame(0, photo(7, cracked=True))
    [probabilities] = run_onnx(to_onnx(predictor).data, predictor.inputs(frame))
    expected = list(predictor.predict(frame).scores.values())
    assert probabilities == pytest.approx(expected, abs=1e-4) and abs(expected[0] - 0.5) > 1e-3


OWN = """
from torch import nn

def tiny(classes):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.AdaptiveMaxPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, classes))

def misshapen(classes):
    return tiny(classes + 1)
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    names = {name: f"own_networks:{name}" for name in ("tiny", "misshapen")}
    install(tmp_path, "own_networks", OWN, names)
    monkeypatch.syspath_prepend(tmp_path)


def test_an_installed_module_trains_and_its_batch_statistics_stay_put(installed):
    task = task_of(network="tiny")
    first, predictor = ModelFile.from_bytes(first_model(task).to_bytes()), trained(task, photos(4))
    after = predictor.network.state_dict()
    moved = {k for k, before in first.tensors.items() if (before != after[k].numpy()).any()}
    assert moved == first.shared()[0].shapes.keys() and "module.1.running_var" not in moved
    frame = Frame(0, photo(1, cracked=True))
    assert predictor.heat_map(frame, predictor.predict(frame), "crack").shape == (256, 256)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"network": "os:system"}, "choose from se-resnet18, .*tiny"),
        ({"network": "misshapen"}, r"gives shape \(2, 3\)"),
        ({"weights": "none"}, 'set train = "full"'),
        ({"weights": "/"}, "folder that holds model.safetensors"),
    ],
)
def test_a_model_that_cannot_be_built_says_why(installed, model, cause):
    with pytest.raises(BadInput, match=cause):
        first_model(task_of(**model))


def solved_model(weights, **model):
    """A model of a solved task, whose head is random."""
    solved = first_model(task_of(weights=weights, train="solve", **model))
    solved.tensors["head.weight"] = np.random.default_rng(0).normal(0, 0.1, (2, 1920)).astype("f4")
    return solved


@pytest.mark.parametrize(("train", "first_trained"), [("later", 2), ("full", 0)])
def test_training_starts_from_a_solved_models_answers_and_moves_its_stages(
    weights, train, first_trained
):
    solved, frame = solved_model(weights), Frame(0, photo(1))
    task = defaults.following(task_of(train=train), solved.description.model)
    first = first_model(task, solved)
    before, after = (logit(Predictor(m).predict(frame).scores["crack"]) for m in (solved, first))
    assert abs(before) > 0.1 and after == pytest.approx(0.05 * before, rel=1e-3)

    shots = [Frame(0, image) for image in photos(12)]
    held = [Case(n, LABELS[n % 2], str(n), "a", lambda s=s: s) for n, s in enumerate(shots)]
    fleet = Fleet(task, first, ["a"], 0)
    (gateway,) = fleet.gateways
    gateway.work = Learner("a", gateway.database, fleet.clock, FixedSource(held), serves=False).step
    fleet.round()  # no round of statistics comes first
    latest, names = (
        fleet.latest().tensors,
        [f"backbone.stages.{n}.0.conv1.weight" for n in range(4)],
    )
    moved = [not np.array_equal(latest[name], solved.tensors[name]) for name in names]
    assert moved == [stage >= first_trained for stage in range(4)]


def test_a_solved_model_that_does_not_fit_the_task_is_refused(weights):
    task = task_of(train="full", first_head="solved", weights=weights)
    with pytest.raises(BadInput, match="--model"):
        first_model(task)
    with pytest.raises(BadInput, match=r"model\.labels must be"):
        first_model(task, solved_model(weights, labels=LABELS[::-1]))
