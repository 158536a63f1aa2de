from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from spanwise.federation import noise
from spanwise_edge.learning.models.examples import Case, Rows
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import TrainingContext
from spanwise_edge.learning.training.privacy import descent, releases
from spanwise_edge.learning.training.privacy.descent import PrivateDescent
from spanwise_edge.learning.training.privacy.ledger import Ledger
from spanwise_edge.learning.training.site_model import SiteModel
from spanwise_edge.schema import open_database
from spanwise_lab.experiment import canaries
from support.private_sites import FEATURES, linear_task, two_clouds


@pytest.mark.parametrize("owners", [np.arange(12), np.array([0, 0, 0, 1, 2, 2, 3, 0, 4, 4, 4, 4])])
def test_the_linear_shortcut_equals_a_backward_pass_for_each_unit(owners):
    (inputs, targets), owners = two_clouds(12, 0), torch.tensor(owners)
    weights = torch.randn(2, FEATURES + 1, generator=torch.Generator().manual_seed(0))
    weights = (weights / 4).requires_grad_()
    head = descent.LinearHead(inputs, owners, bias_input=1.0)

    def backward(rows):
        cross_entropy(inputs[rows] @ weights[:, :-1].T + weights[:, -1], targets[rows]).backward()

    chosen = [torch.arange(12)[owners == unit] for unit in owners.unique() if unit != 2]
    errors = head.outputs(weights.detach()).softmax(1) - torch.eye(2)[targets]
    torch.testing.assert_close(
        head.clipped_sum(errors, owners != 2, clip=2.0),
        descent.one_by_one([weights], chosen, backward, clip=2.0)[0],
    )


def gradient_sum(task, pieces):
    """One step's sum before it is divided. A piece is (file, group, inputs, class)."""
    rows = {n: Rows(x, torch.full((len(x),), y)) for n, (_, _, x, y) in enumerate(pieces)}
    cases = [Case(n, "a", group, "s", None, file) for n, (file, group, _, _) in enumerate(pieces)]
    context = TrainingContext(first_model(task), rows=rows)
    data = releases.site_data(open_database(None), task, context.preparer, cases)
    descent = PrivateDescent(
        SiteModel("s", task, context.kind, context.network, data), Ledger(terms=task.privacy)
    )
    descent.gradient(next(descent.batches()))
    parameters = context.network.trained_parameters().values()
    return torch.cat([p.grad.flatten() for p in parameters]) * descent.weight


@pytest.mark.parametrize("hidden", [0, 8])
@pytest.mark.parametrize("unit", ["file", "group"])
def test_a_unit_moves_a_step_by_one_at_most_however_many_rows_it_has(unit, hidden, monkeypatch):
    monkeypatch.setattr(noise, "gaussian", np.zeros)
    task = linear_task(
        privacy={"epsilon": 1, "unit": unit, "clip": 0.01},
        model={"hidden": hidden},
        training={"held_out": 0},
    )
    inputs, targets = two_clouds(21, 0)
    rest = [(n, f"g{n}", inputs[[n]], int(n < 3)) for n in range(20)]
    windows = inputs[[20] * 15]
    added = [("x" if unit == "file" else f"x{n}", "gx", windows, 1) for n in range(4)]
    before = gradient_sum(task, rest)
    assert 0.95 < (gradient_sum(task, added + rest) - before).norm() <= 1.0001
    broken = [("x", "gx", windows * torch.nan, int(targets[0]))]
    assert (gradient_sum(task, broken + rest) - before).norm() <= 1.0001


def test_no_file_decides_whether_another_is_held_out():
    task, database = linear_task(privacy={"epsilon": 1}), open_database(None)
    rows = {n: Rows(torch.tensor([[n]]), torch.tensor([0])) for n in range(1000)}
    cases = [Case(n, "a", f"g{n}", "s", None) for n in rows]
    preparer = TrainingContext(first_model(task), rows=rows).preparer

    def held(task, cases):
        data = releases.site_data(database, task, preparer, cases)
        return set(data.held_out.inputs.flatten().tolist())

    before = held(task, cases)
    assert 40 < len(before) < 170
    assert held(task, cases[7:]) == before - set(range(7))
    assert held(linear_task(privacy={"epsilon": 1}, training={"held_out": 0.5}), cases) == before
    assert len(held(task, [replace(case, file="one") for case in cases])) in (0, 1000)


def test_canaries_reach_the_stated_epsilon_and_no_more(seeded_noise):
    found = canaries.audit(4, runs=6)
    assert found["holds"]
    assert found["measured"] == pytest.approx(4, rel=0.15)


def test_canaries_expose_noise_that_is_half_too_small(seeded_noise, monkeypatch):
    gaussian = noise.gaussian
    monkeypatch.setattr(noise, "gaussian", lambda size: gaussian(size) / 2)
    assert not canaries.audit(4, runs=2)["holds"]
