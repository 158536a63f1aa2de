import sys

import dp_accounting
import numpy as np
import pytest
import torch
from scipy import stats

from spanwise.errors import BadInput
from spanwise.federation import noise
from spanwise.federation.task_store import TaskHeads
from spanwise.federation.tasks.privacy import Privacy
from spanwise.federation.update import Base
from spanwise_edge.learning.training.privacy import accountant as accounting
from spanwise_edge.learning.training.privacy import descent, releases
from spanwise_edge.learning.training.privacy.accountant import accountant
from spanwise_edge.learning.training.privacy.releases import gain
from spanwise_edge.learning.training.site_model import SiteModel
from support.private_sites import FEATURES, Sites, linear_task


def second_opinion(releases, delta):
    """Google's privacy-loss-distribution accountant. A release is (noise, steps, sample rate)."""
    other = dp_accounting.pld.PLDAccountant(value_discretization_interval=2e-4)
    for spread, steps, rate in releases:
        event = dp_accounting.GaussianDpEvent(spread)
        other.compose(
            event if rate == 1 else dp_accounting.PoissonSampledDpEvent(rate, event), steps
        )
    return other.get_epsilon(delta)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-5), (1, 1e-5), (5, 1e-8)])
def test_unequal_shares_of_the_budget_add_up_to_epsilon(epsilon, delta):
    books = accountant(Privacy(epsilon=epsilon, delta=delta))
    releases = [(books.noise(0.3, 40), 40, 1), (books.noise(0.7, 5), 5, 1)]
    assert second_opinion(releases, delta) == pytest.approx(epsilon, rel=0.005)
    assert second_opinion(releases[:1], delta) == pytest.approx(books.epsilon(0.3), rel=0.005)
    assert 0.999 * epsilon < books.epsilon(1) <= epsilon


@pytest.mark.parametrize("epsilon", [0.01, 100])
def test_the_ends_of_the_range_of_epsilon_are_solved(epsilon):
    assert accountant(Privacy(epsilon=epsilon)).epsilon(1) == pytest.approx(epsilon, rel=1e-3)


@pytest.mark.parametrize(
    "privacy",
    [{}, {"schedule": "adaptive"}, {"sample_rate": 0.2}],
    ids=["uniform", "adaptive", "sampled"],
)
def test_the_noise_that_training_used_passes_a_second_accountant(privacy, monkeypatch):
    releases, books = [], accountant(Privacy(epsilon=1, **privacy))

    class Recorded:
        def noise(self, share, steps=1, sample_rate=1.0):
            spread = books.noise(share, steps, sample_rate)
            if share < 1:  # the whole budget's noise is only asked for as a yardstick
                releases.append((spread, steps, sample_rate))
            return spread

    monkeypatch.setattr(descent, "accountant", lambda _: Recorded())
    task = linear_task(privacy={"epsilon": 1, "rounds": 4} | privacy, training={"epochs": 2})
    sites = Sites(task)
    sites.play(6)
    votes = [(books.noise(0.1 / 5), sites.ledger().votes, 1)]
    assert 0.88 < second_opinion(releases + votes, 1e-5) / sites.ledger().epsilon < 1.002
    assert 0.98 < sites.ledger().epsilon <= 1  # one vote of the five is left
    steps = [spread for spread, count, _ in releases if count > 1]
    assert len(steps) == 4
    assert (steps[0] > 1.5 * steps[-1]) == ("schedule" in privacy)


def test_one_unit_moves_a_vote_no_further_than_its_budget_allows():
    """Two models that always disagree: a unit adds its whole ±1, over the noise of its side."""
    sites = Sites(linear_task(privacy={"epsilon": 1, "rounds": 3}), files=100)
    task, context = sites.fleet.task, sites.context
    database, cases = sites.fleet.gateways[0].database, sites.cases["s0"]
    data = releases.site_data(database, task, context.preparer, cases[1::2])  # all of class b
    site = SiteModel("s0", task, context.kind, context.network, data)
    biases = {1: [0, 9], 2: [9, 0]}
    new, old = (Base(epoch=0, publisher="cloud", number=n, hash="0" * 64) for n in biases)

    def tensors(version):
        bias = np.float32(biases[version.number])
        return {"head.weight": np.zeros((2, FEATURES), np.float32), "head.bias": bias}

    spread = dp_accounting.get_sigma_gaussian(1, 1e-5) * 4**0.5  # over four votes
    expected = (len(data.held_out) + len(data.train) * 0.1**0.5) / spread
    assert gain(
        site, sites.ledger(), TaskHeads(candidate=new, stable=old), tensors
    ) == pytest.approx((expected,), 1e-3)


def test_noise_is_standard_normal(seeded_noise):
    assert stats.kstest(noise.gaussian(200_000), "norm").pvalue > 0.01


def test_no_seed_repeats_the_noise():
    def first_update():
        torch.manual_seed(0)
        np.random.seed(0)
        sites = Sites(linear_task(privacy={"epsilon": 1}, training={"held_out": 0}))
        sites.play(1)
        return sites.updates()[0][1]["head.weight"]

    assert (first_update() != first_update()).all()


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opacus.accountants.analysis.gdp", None)
    with pytest.raises(BadInput, match=r"spanwise\[privacy\]"):
        accounting.gaussian_epsilon(1, 1e-5)
