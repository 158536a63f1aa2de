import numpy as np
import pytest
import torch
from pydantic import ValidationError

from spanwise_edge.learning.models.kind import Recipe
from spanwise_edge.learning.training import local_round
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.methods import mmd
from spanwise_edge.learning.training.methods.alignment import SHARES, SUMS
from spanwise_edge.learning.training.methods.method import LocalRound
from spanwise_edge.learning.training.methods.scaffold import VARIATE
from spanwise_edge.learning.training.sharing import Sharing
from support.ringing import cases, ringing_task, site_of

LR = 0.5
PLAIN = {
    "lr": LR,
    "momentum": 0,
    "weight_decay": 0,
    "batch_size": 100,
    "held_out": 0,
    "balance": False,
}
HELD = cases("a", {"healthy": 6, "loose": 5, "broken": 2})
WEIGHT, BIAS = "head.weight", "head.bias"


def begin(epochs, held=HELD, model=None, **method):
    task = ringing_task(training=PLAIN | {"epochs": epochs}, method=method, model=model or {})
    site = site_of(task, held)
    return site, first_model(task).tensors | site.network.changing()


def train(site, base, kept=None, number=0):
    return local_round.train(site, Sharing(None), base, kept or {}, number)


def joined(tensors, prefix=""):
    return np.column_stack([tensors[prefix + WEIGHT], tensors[prefix + BIAS]])


def gradient(site, weights, prior=1):
    """Of softmax regression, by hand."""
    features = site.network.encode(site.data.train.inputs).detach().numpy()
    features = np.column_stack([features, np.ones(len(features))])
    odds = prior * np.exp(features @ weights.T)
    errors = odds / odds.sum(1, keepdims=True) - np.eye(3)[site.data.train.targets]
    return errors.T @ features / len(features)


def test_fedprox_adds_mu_times_the_distance_from_the_base():
    site, base = begin(epochs=3, proximal=0.7)
    base[BIAS] = np.float32([0.3, -0.2, 0.1])
    start = expected = joined(base)
    for _ in range(3):
        expected = expected - LR * (gradient(site, expected) + 0.7 * (expected - start))
    assert joined(train(site, base).sent) == pytest.approx(expected, abs=1e-5)


def test_scaffold_corrects_each_step_and_updates_its_variate_as_the_paper_does():
    site, base = begin(epochs=3, scaffold=True)
    random = np.random.default_rng(0)
    kept = {}
    for name in (WEIGHT, BIAS):
        base[VARIATE + name], kept[VARIATE + name] = 0.1 * random.random(
            (2, *base[name].shape), "f4"
        )
    fleets, own = joined(base, VARIATE), joined(kept, VARIATE)
    start = expected = joined(base)
    for _ in range(3):
        expected = expected - LR * (gradient(site, expected) - own + fleets)
    trained = train(site, base, kept)
    assert joined(trained.sent) == pytest.approx(expected, abs=1e-5)
    variate = own - fleets + (start - expected) / (3 * LR)
    assert joined(trained.sent, VARIATE) == pytest.approx(variate, abs=1e-5)
    assert joined(trained.kept, VARIATE) == pytest.approx(variate, abs=1e-5)


def test_maml_steps_by_the_gradient_after_one_step_of_adapting():
    site, base = begin(epochs=1, meta_lr=2.0)
    start = joined(base)
    expected = start - LR * gradient(site, start - 2.0 * gradient(site, start))
    assert joined(train(site, base).sent) == pytest.approx(expected, abs=1e-5)


def test_logit_adjustment_multiplies_the_odds_by_the_sites_class_counts():
    site, base = begin(epochs=1, adjust_logits=True)
    expected = joined(base) - LR * gradient(site, joined(base), prior=np.array([6, 5, 2]) + 1)
    assert joined(train(site, base).sent) == pytest.approx(expected, abs=1e-5)


def test_fednova_counts_the_steps_that_momentum_repeats():
    # The velocity is 1, 1.5 and 1.75 gradients.
    assert local_round.effective_steps(3, Recipe(1, 1, 1, momentum=0.5)) == pytest.approx(4.25)
    assert local_round.effective_steps(3, Recipe(1, 1, 1, optimiser="adamw")) == 3


def test_a_frozen_encoder_leaves_the_head_to_train_first_and_alone():
    site, base = begin(epochs=1, model={"hidden": 8}, personal="head", freeze_encoder=True)
    expected = joined(base) - LR * gradient(site, joined(base))
    reached = train(site, base).kept
    assert joined(reached) == pytest.approx(expected, abs=1e-5)
    assert not np.allclose(reached["encoder.0.weight"], base["encoder.0.weight"])


def test_the_mmd_penalty_is_that_of_a_gaussian_kernel():
    site, base = begin(epochs=1, model={"hidden": 8}, align="mmd", align_weight=1)
    noise = torch.randn(2, 300, 8, generator=torch.Generator().manual_seed(1))
    ours, theirs = torch.nn.functional.normalize(0.3 * noise + torch.eye(8)[:2, None], dim=2)

    def kernel(a, b):
        return torch.exp(-(torch.cdist(a, b) ** 2) / (2 * mmd.BANDWIDTH**2)).mean()

    base[SUMS][0], base[SHARES][0] = 0.5 * mmd.Mmd.summary(theirs).mean(0), 0.5
    penalty = mmd.Mmd(LocalRound(site, 0, base, {})).penalty
    exact = kernel(ours, ours) + kernel(theirs, theirs) - 2 * kernel(ours, theirs)
    assert penalty(ours, torch.zeros(300, dtype=int)) == pytest.approx(float(exact), rel=0.15)
    assert penalty(theirs, torch.zeros(300, dtype=int)) == pytest.approx(0, abs=0.01)
    assert penalty(ours, torch.ones(300, dtype=int)) == 0  # nobody has told of that class


@pytest.mark.parametrize("align", ["mmd", "adversarial"])
def test_alignment_draws_a_sites_features_towards_the_fleets(align):
    def gap(weight):
        options = {"model": {"hidden": 16}, "align": align, "align_weight": weight}
        other, _ = begin(epochs=1, held=cases("b", {"healthy": 8}, {"healthy": 17.0}), **options)
        site, start = begin(epochs=40, held=cases("a", {"healthy": 8}), **options)
        other.observe_statistics()
        fleets = train(other, start).sent
        ours = train(site, start | {name: fleets[name] for name in (SUMS, SHARES)}).sent
        return np.linalg.norm(ours[SUMS][0] - fleets[SUMS][0])

    assert gap(1.0) < 0.7 * gap(1e-9)


def test_alignment_tells_nothing_of_a_class_with_few_recordings():
    sent = train(*begin(epochs=1, model={"hidden": 8}, align="mmd")).sent
    assert sent[SHARES] == pytest.approx([6 / 13, 5 / 13, 0])
    assert sent[SUMS].any(axis=1).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": {"scaffold": True}, "merge": {"quorum": 1}}, "synchronous"),
        ({"method": {"scaffold": True}, "cloud_merge": {"quorum": 1}}, "synchronous"),
        ({"method": {"personal": "head"}}, "needs an encoder"),
        ({"method": {"align": "mmd"}}, "needs an encoder"),
        ({"merge": {"server_optimiser": "adam"}}, "set it"),
        ({"method": {"freeze_encoder": True}}, "personal heads"),
        ({"model": {"features": "relative", "normal": None}}, "need `normal`"),
    ],
)
def test_settings_that_could_not_work_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        ringing_task(**settings)
