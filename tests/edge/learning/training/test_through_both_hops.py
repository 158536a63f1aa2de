from dataclasses import replace

import numpy as np
import pytest
import torch

from spanwise.federation.layout import MEAN, SQUARE
from spanwise.federation.sync import Call
from spanwise_edge.learning.training import admission
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.methods.scaffold import VARIATE
from spanwise_lab.experiment.fleet import DEADLINE_S, Fleet
from support.fleet import play, queue, tensor_fleet
from support.ringing import (
    accuracy,
    cases,
    learning_fleet,
    restart,
    ringing_task,
    rounds,
    serving,
    site_of,
)

SKEWED = {
    "a": cases("a", {"healthy": 6, "loose": 6}),
    "b": cases("b", {"healthy": 5, "broken": 14}),
    "c": cases("c", {"loose": 5, "broken": 5}),
}
HIDDEN = {"model": {"hidden": 16}}
METHODS = {
    "fedprox": {"method": {"proximal": 0.1}},
    "scaffold": {"method": {"scaffold": True}},
    "logits": {"method": {"adjust_logits": True}},
    "fednova": {"merge": {"rule": "fednova"}},
    "momentum": {"merge": {"server_optimiser": "momentum", "server_momentum": 0.5}},
    "adam": {"merge": {"server_optimiser": "adam", "server_lr": 0.1}},
    "maml": {"method": {"meta_lr": 0.5}},
    "mmd": HIDDEN | {"method": {"align": "mmd"}},
    "adversarial": HIDDEN | {"method": {"align": "adversarial"}},
}


@pytest.mark.parametrize("name", METHODS)
def test_each_method_changes_training_and_learns_classes_that_no_site_has_together(
    name, monkeypatch
):
    monkeypatch.setattr(admission, "_BLUR", 0)  # three of the classes have four to train on

    def trained(settings):
        return rounds(learning_fleet(ringing_task(**settings, training=short), SKEWED), count)

    # Adam gives noisy features steps as long as the telling ones, so it needs more rounds.
    short, count = {"batch_size": 4}, 12 if name == "adam" else 5
    model, plain = trained(METHODS[name]), trained({"model": METHODS[name].get("model", {})})
    assert 15 * accuracy(model) > 13.5  # a site alone can reach 10
    assert not np.allclose(model.tensors["head.weight"], plain.tensors["head.weight"], atol=1e-4)


def test_a_version_holds_the_mean_of_the_pooled_features_and_no_second_moment():
    task = ringing_task(training={"held_out": 0})
    pooled = site_of(task, [case for held in SKEWED.values() for case in held]).data.train.inputs
    tensors = rounds(learning_fleet(task, SKEWED), 1).tensors
    assert tensors.keys() == {"head.weight", "head.bias", MEAN}
    assert tensors[MEAN] == pytest.approx(pooled.mean(0).numpy(), abs=1e-5)


def test_a_model_of_the_first_release_goes_on_gathering_the_spread():
    task = ringing_task(training={"held_out": 0})
    pooled = site_of(task, [case for held in SKEWED.values() for case in held]).data.train.inputs
    first = first_model(task)
    first = replace(first, tensors=first.tensors | {SQUARE: np.zeros(17, "f4")})
    fleet = Fleet(task, first, list(SKEWED), regions=2)
    restart(fleet, SKEWED)
    mean, square = map(rounds(fleet, 1).tensors.get, (MEAN, SQUARE))
    assert square - mean**2 == pytest.approx(pooled.var(0, correction=0).numpy(), abs=1e-4)
    assert accuracy(rounds(fleet, 5)) == 1
    assert list(fleet.gateways[0].uplink.parent.sync(Call()).offers) == ["t"]


@pytest.mark.parametrize("holdings", [{}, {"t": {"definition": "0" * 64}}])
def test_a_node_of_the_first_release_is_not_offered_a_model_with_no_spread_nor_waited_for(holdings):
    fleet = learning_fleet(ringing_task(), SKEWED, regions=0)
    old = fleet.gateways[0]
    assert old.uplink.parent.sync(Call(holdings=holdings)).offers == {}
    assert rounds(fleet, 1, cut=[old.name]).description.version.number == 1
    assert fleet.now < DEADLINE_S


def test_scaffold_reaches_the_pooled_optimum_where_plain_averaging_drifts():
    training = {"epochs": 10, "batch_size": 100, "momentum": 0, "lr": 0.5, "decay_rounds": 1e9}
    training |= {"weight_decay": 0.2, "held_out": 0, "balance": False}

    def pooled_gradient(scaffold):
        task = ringing_task(training=training, method={"scaffold": scaffold})
        site = site_of(task, [case for held in SKEWED.values() for case in held])
        site.load(rounds(learning_fleet(task, SKEWED), 10).tensors)
        train = site.data.train
        site.kind.losses(site.network(train.inputs), train.targets).mean().backward()
        return torch.cat([(p.grad + 0.2 * p).ravel() for p in site.network.parameters()]).norm()

    assert pooled_gradient(scaffold=True) < 0.05 * pooled_gradient(scaffold=False)


@pytest.mark.parametrize(
    "settings",
    [METHODS["scaffold"], HIDDEN | {"method": {"personal": "head", "align": "adversarial"}}],
)
def test_what_a_method_keeps_survives_restarts(settings):
    task = ringing_task(**settings)
    steady, shaky = learning_fleet(task, SKEWED), learning_fleet(task, SKEWED)
    for _ in range(4):
        restart(shaky, SKEWED)
        shaky.round()
    assert rounds(steady, 4).to_bytes() == shaky.latest().to_bytes()
    assert all(v.any() for k, v in shaky.latest().tensors.items() if k.startswith(VARIATE))


@pytest.mark.parametrize("freeze_encoder", [False, True])
def test_personal_heads_serve_sites_that_disagree_and_never_leave_them(freeze_encoder):
    meanings = {"a": {"healthy": 12.0, "loose": 8.0}, "b": {"healthy": 8.0, "loose": 12.0}}
    method = {"personal": "head", "freeze_encoder": freeze_encoder}
    task = ringing_task(**HIDDEN, method=method, training={"batch_size": 4})
    held = {site: cases(site, dict.fromkeys(hz, 8), hz) for site, hz in meanings.items()}
    fleet = learning_fleet(task, held)
    model = rounds(fleet, 6)
    assert not any(name.startswith("head.") for name in fleet.state().layout.shapes)
    assert np.array_equal(model.tensors["head.weight"], first_model(task).tensors["head.weight"])
    for gateway in fleet.gateways:
        about, own = serving(fleet, gateway.name)
        assert about.source == "personal"
        assert accuracy(own, meanings[gateway.name]) == 1


def test_fednova_over_two_tiers_is_the_flat_formula():
    fleet = tensor_fleet("abc", regions=2, merge={"rule": "fednova", "clip": 0, "weight_cap": 0})
    for name, (delta, weight, steps) in {"a": (2, 1, 2), "b": (30, 1, 10), "c": (-4, 2, 4)}.items():
        queue(fleet, name, delta, weight, steps=steps)
    # Σ pτ = 0.5 + 2.5 + 2, and Σ p·Δ/τ = 0.25 + 0.75 − 0.5.
    assert play(fleet, {}) == pytest.approx([5 * 0.5] * 4)
