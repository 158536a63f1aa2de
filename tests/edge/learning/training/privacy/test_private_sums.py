"""A head that is solved under ε, through real gateways, regions and a cloud in one process."""

import dp_accounting
import numpy as np
import pytest

from spanwise.federation import noised_sums, sums
from spanwise.federation.aggregator import quarantine
from spanwise.federation.tasks.privacy import Privacy
from spanwise.node.store import blobs
from spanwise.node.store import state as stored
from spanwise_cloud import registry
from support.private_sites import Sites, linear_task

pytestmark = pytest.mark.usefixtures("seeded_noise")


def solved(sites=1, files=300, regions=0, epsilon=2, **settings):
    task = linear_task(model={"train": "solve"}, privacy={"epsilon": epsilon}, **settings)
    return Sites(task, sites, files, regions)


@pytest.fixture
def released(monkeypatch):
    """The number of rows behind each draw of noise."""
    found, release = [], noised_sums.release
    monkeypatch.setattr(
        noised_sums, "release", lambda *given: found.append(len(given[0])) or release(*given)
    )
    return found


def label(sites, every, count):
    sites.cases["s0"] = every[:count]
    sites.restart()
    sites.play(3)


def test_the_noise_on_one_unit_and_its_votes_come_to_epsilon_by_a_second_accountant(monkeypatch):
    """The unit is as far from no data as it can be: its rows agree, and are far too long."""
    spreads, release = [], noised_sums.release
    monkeypatch.setattr(
        noised_sums, "release", lambda *given: spreads.append(given[-1]) or release(*given)
    )
    solved(epsilon=1).play(1)

    def values(rows, spread):
        zeros = np.zeros(len(rows), int)
        found = release(rows, zeros, zeros, 2, spread)
        return np.concatenate([found.counts[0], found.totals.ravel(), found.scatter[upper]])

    upper, unit = np.triu_indices(3), np.tile([3.0, -4.0, 12.0], (5, 1))
    noises = np.std([values(unit, spreads[0]) for _ in range(4000)], axis=0)
    moved = np.linalg.norm(values(unit, 0) / noises)
    whole = 1 / dp_accounting.get_sigma_gaussian(1, 1e-5)
    assert (moved / whole) ** 2 == pytest.approx(0.9, abs=0.03)  # the votes have a tenth


def test_a_row_that_is_not_finite_adds_only_to_the_count():
    found = noised_sums.release(np.array([[np.inf, 1]]), np.array([1]), np.array([0]), 2, 0)
    assert found.counts.tolist() == [[0, 1]] and not found.totals.any() and not found.scatter.any()


@pytest.mark.parametrize("secure", [{}, {"scheme": "masks"}])
def test_one_exchange_gives_a_stable_model_and_unchanged_data_costs_nothing_more(secure, released):
    sites = solved(sites=3, regions=1, secure=secure)
    for _ in range(4):
        sites.play(1)
        sites.restart()
    assert len(released) == 3 and sites.fleet.state().progress.stable.number == 1
    assert sites.accuracy("stable") > 0.95
    assert (sites.ledger().updates_left, sites.ledger().votes) == (0, 1)
    assert 1.8 < sites.ledger().epsilon <= 2


def test_new_labels_are_noised_alone_and_added_to_the_earlier_sums(released):
    sites = solved(files=400, epsilon=8, training={"held_out": 0})
    every = sites.cases["s0"]
    for count in (6, 100, 120, 400):
        label(sites, every, count)
    assert released == [100, 300]
    assert sites.updates()[-1][1][sums.COUNTS].sum() == pytest.approx(400, abs=15)
    assert sites.ledger().epsilon <= 8


def test_sums_that_the_parent_lost_are_sent_again_as_they_were_and_for_nothing(released):
    sites = solved(files=400, training={"held_out": 0})
    every = sites.cases["s0"]
    label(sites, every, 100)
    with sites.fleet.cloud.database.write() as db:
        registry.roll_back(db, "t", "0", "test", sites.fleet.now)
    label(sites, every, 110)
    (_, first), (_, again) = sites.updates()
    assert all((first[name] == again[name]).all() for name in first)
    label(sites, every, 400)
    assert released == [100, 300]


def test_a_restored_gateway_does_not_noise_the_same_labels_again(released):
    sites = solved()
    sites.play(2)
    with sites.fleet.gateways[0].database.write() as db:
        for key in ("privacy/ledger/t", "privacy/units/t", "sums/t"):
            stored.put(db, key, {})
        blobs.delete(db, "sums/t/noised")
    sites.restart()
    sites.play(3)
    assert len(released) == 1


def test_votes_keep_out_a_spoilt_version_and_noise_names_nobody():
    sites = solved(sites=4, files=600)
    every = sites.cases["s3"]
    sites.cases["s3"] = every[:50]
    sites.restart()
    sites.play(2)
    stable = sites.fleet.state().progress.stable
    with sites.fleet.cloud.database.read() as db:
        assert not quarantine.all_suspects(db)
    sites.cases["s3"] = every
    sites.restart(attackers=1)
    sites.play(3)
    assert sites.accuracy() < 0.5
    assert sites.fleet.state().progress.stable == stable and sites.accuracy("stable") > 0.95


def test_the_cloud_keeps_noise_from_hiding_a_rare_class_and_from_inventing_one():
    random, privacy, recalls = np.random.default_rng(0), Privacy(epsilon=1), []
    targets, spread = np.repeat([0, 1], [900, 45]), 3.7306 / 0.9**0.5
    rows = random.normal(0, 0.15, (len(targets), 20))
    rows[:, 0] += 0.6 * targets - 0.3
    for _ in range(30):
        noised = noised_sums.release(rows, targets, np.arange(len(rows)), 3, spread)
        own = noised_sums.repaired(noised, spread)
        own.check()
        heads = sums.solve(own), noised_sums.corrected(sums.solve(own), own, 1, privacy)
        said = [(rows @ head[sums.WEIGHT].T + head[sums.BIAS]).argmax(1) for head in heads]
        recalls.append([(each[targets == 1] == 1).mean() for each in said])
        assert (said[1] == 2).mean() < 0.01
    plain, corrected = np.mean(recalls, axis=0)
    assert corrected > max(0.75, plain + 0.1)
