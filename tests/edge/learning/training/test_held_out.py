from dataclasses import replace

import pytest

from spanwise.node.store import state as stored
from spanwise.node.store.database import Database
from spanwise_edge.learning.training import held_out
from support.ringing import HZ, cases, learning_fleet, ringing_task, rounds

TASK = ringing_task()


@pytest.fixture
def database():
    database = Database(None)
    yield database
    database.close()


def held(sides):
    return {group for group, is_held in sides.items() if is_held}


def in_visits(site, count):
    """Groups that each hold every class, and never begin with the normal one."""
    each = cases(site, dict.fromkeys(reversed(HZ), count))
    return [replace(case, group=f"visit{n}") for n in range(count) for case in each[n::count]]


def test_a_site_with_many_groups_holds_out_its_share():
    sides = held_out.choose(TASK, cases("a", {"healthy": 25, "loose": 14, "broken": 4}))
    assert held(sides) == {"healthy2", "healthy12", "healthy22", "loose2", "loose12", "broken2"}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"healthy": 2, "loose": 3}, {"loose2"}),  # any more would leave under five to train on
        ({"healthy": 1, "loose": 6}, {"loose2"}),
        ({"healthy": 2, "loose": 6}, {"healthy1", "loose2"}),
        ({"healthy": 7, "loose": 7}, {"healthy2", "healthy6", "loose2", "loose6"}),
    ],
)
def test_a_small_site_spares_what_the_gate_needs_and_keeps_enough_to_train_on(counts, expected):
    assert held(held_out.choose(TASK, cases("a", counts))) == expected


def test_a_group_that_was_trained_on_is_never_held_out(database):
    every, trained = in_visits("a", 15) + cases("a", {"healthy": 15}), set()
    arrivals = [every[:count] for count in range(len(every) + 1)]
    withdrawals = [every[count:] for count in range(len(every))]
    for present in arrivals + withdrawals:
        sides = held_out.settle(database, TASK, present)
        trained |= sides.keys() - held(sides)
        assert not trained & held(sides)
    assert held(sides) == {"visit2", "visit6", "healthy2", "healthy12"}


def test_a_site_that_drops_its_oldest_groups_keeps_holding_out_its_share(database, monkeypatch):
    monkeypatch.setattr(held_out, "_GONE_KEPT", 5)
    every = cases("a", {"healthy": 100})
    for first in range(70):
        sides = held_out.settle(database, TASK, every[first : first + 30])
    assert len(sides) == 35
    assert sum(sides[case.group] for case in every[first : first + 30]) == 3


def test_what_release_0_1_0_trained_on_is_not_held_out_after_an_upgrade(database):
    with database.write() as db:
        stored.put(db, "learner/t", {"rounds": 1})
    before = cases("a", {"healthy": 8})
    assert held(held_out.settle(database, TASK, before)) == {"healthy2"}
    after = held_out.settle(database, TASK, cases("a", {"healthy": 9}))
    assert held(after) == {"healthy2", "healthy8"}


def test_sites_with_two_normal_groups_each_give_the_gate_its_evidence():
    counts = {"healthy": 2, "loose": 4, "broken": 2}
    fleet = learning_fleet(TASK, {site: cases(site, counts) for site in "abc"}, 0)
    rounds(fleet, 4)
    assert fleet.state().progress.stable
