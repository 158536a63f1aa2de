import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.federation.aggregator import status
from spanwise_edge.uplink import gateway_uplink
from spanwise_lab.experiment.fleet import DEADLINE_S
from support.fleet import gateway, head, play, queue, tensor_fleet

PLAIN = {"clip": 0, "weight_cap": 0}


def history(fleet):
    with fleet.cloud.database.read() as db:
        return status.version_history(db, "t", "cloud", 100)


@pytest.mark.parametrize("rule", ["fedavg", "slots"])
def test_a_region_counts_by_its_samples_and_not_as_one_site(rule):
    fleet = tensor_fleet("abcd", regions=2, merge={"rule": rule})
    # Region 1 has one gateway with data, and region 2 has three gateways' worth.
    updates = {"a": (0, 100), "c": (4, 100), "d": (4, 200)}
    assert play(fleet, updates).tolist() == [3] * 4
    assert history(fleet)[-1]["shares"] == pytest.approx(
        {"region-1/a": 0.25, "region-2/c": 0.25, "region-2/d": 0.5}
    )


@given(
    st.sampled_from(["fedavg", "slots"]),
    st.integers(0, 3),
    st.lists(st.tuples(st.floats(-9, 9, width=32), st.integers(1, 1000)), min_size=1, max_size=6),
)
def test_when_all_are_on_time_tiers_give_the_flat_weighted_mean(rule, regions, sites):
    updates = {f"g{index}": site for index, site in enumerate(sites)}
    fleet = tensor_fleet(updates, regions, merge={"rule": rule} | PLAIN)
    values, weights = zip(*sites, strict=True)
    for rounds in (1, 2):
        expected = rounds * np.average(values, weights=weights)
        assert play(fleet, updates) == pytest.approx(expected, abs=1e-4)
    assert fleet.now == 0  # no deadline was needed


def test_the_server_learning_rate_applies_once_through_two_tiers():
    fleet = tensor_fleet("ab", regions=2, merge={"rule": "fedavg", "server_lr": 0.5})
    assert play(fleet, {"a": (2, 1), "b": (6, 1)}).tolist() == [2] * 4


def test_a_round_closes_at_the_deadline_without_a_silent_site():
    fleet = tensor_fleet("ab", merge={"rule": "fedavg"})
    queue(fleet, "a", 2)
    gateway(fleet, "a").uplink.exchange()
    assert fleet.cloud.tick() == DEADLINE_S
    assert head(fleet.cloud.database).tolist() == [0] * 4
    fleet.now = DEADLINE_S
    fleet.cloud.tick()
    assert head(fleet.cloud.database).tolist() == [2] * 4


def test_with_nothing_fresh_nothing_is_merged():
    fleet = tensor_fleet("ab", regions=1)
    play(fleet, {"a": (1, 1), "b": (1, 1)})
    fleet.now += 100 * DEADLINE_S
    play(fleet, {})
    assert fleet.state().head.number == 1


def test_a_gateway_that_restarts_mid_round_joins_the_next_and_none_counts_twice():
    fleet = tensor_fleet(
        "abc", regions=1, merge={"rule": "fedbuff", "staleness": "constant", "quorum": 2} | PLAIN
    )
    queue(fleet, "c", 10)
    assert play(fleet, {"a": (1, 1), "b": (3, 1)}, cut=["c"]).tolist() == [2] * 4
    closed = fleet.now
    restarted = gateway(fleet, "c")
    restarted.uplink = gateway_uplink(restarted.database, fleet.links["c"])
    assert play(fleet, {"a": (4, 1)}).tolist() == [2 + 7] * 4
    assert fleet.now == closed  # it waited for no deadline
    assert [set(version["shares"]) for version in history(fleet)[1:]] == [
        {"region-1/a", "region-1/b"},
        {"region-1/a", "region-1/c"},
    ]


def test_sampling_invites_that_share_of_the_gateways_and_changes_each_round():
    names = [f"g{index}" for index in range(10)]
    fleet = tensor_fleet(names, regions=2, merge={"rule": "fedavg", "sample": 0.6})
    for _ in range(8):
        play(fleet, dict.fromkeys(names, (1, 1)))
    cohorts = [frozenset(version["shares"]) for version in history(fleet)[1:]]
    assert [len(cohort) for cohort in cohorts] == [6] * 8
    assert len(frozenset().union(*cohorts)) == 10
    assert fleet.now == 0


def test_a_task_stops_when_its_steps_stay_small():
    fleet = tensor_fleet("a", regions=1, stop={"tolerance": 0.01, "patience": 2})
    for step, finished in [(1, False), (1e-3, False), (1, False), (1e-3, False), (1e-3, True)]:
        play(fleet, {"a": (step, 1)})
        assert bool(fleet.state().progress.finished) == finished
    assert fleet.state().progress.finished == "converged after 5 rounds"


def test_the_order_of_arrival_does_not_change_a_version():
    values = dict(zip("abcde", np.random.default_rng(0).normal(size=(5, 999)), strict=True))
    hashes = set()
    for order in ("abcde", "edcba", "caebd"):
        fleet = tensor_fleet(order, size=999)
        play(fleet, {name: (value, 1 + ord(name) % 3) for name, value in values.items()})
        hashes.add(fleet.state().head.hash)
    assert len(hashes) == 1
