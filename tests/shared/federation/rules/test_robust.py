import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import distance

from spanwise.federation.rules import krum, trimmed_mean
from spanwise.federation.rules.rule import Slot
from spanwise.federation.tasks.merge import Merge

ROBUST = ["median", "trimmed-mean", "krum", "multi-krum"]


def reader(values):
    values = np.asarray(values, np.float32)
    values.flags.writeable = False
    return lambda start, stop: values[start:stop]


def merged(rule, updates, changes=None, model=None, **settings):
    slots = [
        Slot(f"s{n}", 1 / len(updates), reader(update), **(changes or {}).get(n, {}))
        for n, update in enumerate(updates)
    ]
    merge = Merge(rule=rule, **settings)
    model = np.zeros(len(updates[0])) if model is None else model
    return merge.algorithm.merge(slots, np.asarray(model, np.float32), merge)


def cloud(count, size, seed=0):
    return np.random.default_rng(seed).normal(size=(count, size)).astype(np.float32)


def obvious_krum(updates, attackers, keep):
    exact = updates.astype(np.float64)
    scores = [
        sum(sorted(((a - b) ** 2).sum() for b in exact)[1 : len(exact) - attackers - 1])
        for a in exact
    ]
    return exact[np.argsort(scores)[:keep]].mean(axis=0)


@pytest.mark.parametrize("count", [3, 4, 5, 10, 17, 50, 64, 65])
def test_median_and_trimmed_mean_match_numpy_and_scipy(count):
    updates = cloud(count, 20_001)
    assert merged("median", updates).step == pytest.approx(np.median(updates, axis=0), abs=1e-6)
    expected = stats.trim_mean(updates, 1.5 / count)
    np.testing.assert_allclose(
        merged("trimmed-mean", updates, attackers=1).step, expected, atol=1e-6
    )


@pytest.mark.parametrize("count", range(1, 13))
def test_the_network_is_right_on_every_input_of_zeros_and_ones(count):
    """By the zero-one principle, it is then right on every input."""
    rows = np.array(list(itertools.product([0, 1], repeat=count)), np.float32).T.copy()
    for trim in range((count + 1) // 2):
        out, spare = np.empty(2**count, np.float32), np.empty((count + 1, 2**count), np.float32)
        trimmed_mean.middle(list(rows), trim, out, spare)
        np.testing.assert_allclose(out, np.sort(rows, axis=0)[trim : count - trim].mean(axis=0))


def test_a_model_longer_than_a_window_is_merged_whole():
    updates = cloud(3, (1 << 20) + 77)
    np.testing.assert_array_equal(merged("median", updates).step, np.median(updates, axis=0))
    np.testing.assert_allclose(merged("multi-krum", updates).step, updates.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(("count", "attackers"), [(5, 1), (10, 3), (10, 1), (50, 20)])
def test_krum_matches_its_definition(count, attackers):
    updates = cloud(count, 20_001) * np.random.default_rng(1).uniform(1, 2, (count, 1)).astype("f4")
    for rule, keep in (("krum", 1), ("multi-krum", count - attackers)):
        step = merged(rule, updates, attackers=attackers).step
        np.testing.assert_allclose(step, obvious_krum(updates, attackers, keep), atol=1e-5)


@pytest.mark.parametrize("count", [4, 17])
def test_distances_over_several_windows_match_scipy(count):
    updates = cloud(count, (1 << 20) + 70_001)
    squares = krum.squared_distances(list(map(reader, updates)), updates.shape[1])
    np.testing.assert_allclose(squares, distance.cdist(updates, updates, "sqeuclidean"), rtol=1e-5)


def test_krum_squares_its_distances():
    # With f = 0, three neighbours. Squared: 2 scores 4 + 1 + 16 = 21, and 6 scores 1 + 16 + 25.
    # Plain distances would choose 1 (1 + 1 + 5 = 7) as readily as 2 (2 + 1 + 4 = 7).
    assert merged("krum", [[0], [1], [2], [6], [7]], attackers=0).step == [2]


@pytest.mark.parametrize("huge", [1e6, 1e19])
def test_krum_tells_near_updates_apart_beside_huge_ones(huge):
    updates = 1000 + 0.01 * cloud(7, 5000) * np.arange(7, 0, -1, dtype="f4")[:, None]
    updates[0], updates[1] = huge, -huge
    np.testing.assert_array_equal(merged("krum", updates).step, obvious_krum(updates, 2, 1))


@pytest.mark.parametrize("rule", ROBUST)
def test_three_reversed_updates_of_ten_are_outvoted_and_named(rule):
    updates = 1 + 0.1 * cloud(10, 1000)
    updates[[0, 4, 9]] *= -10
    outcome = merged(rule, updates)
    assert outcome.step.mean() == pytest.approx(1, abs=0.1)
    assert outcome.suspects.keys() == {"s0", "s4", "s9"}
    assert "times as far" in outcome.suspects["s4"]
    assert [outcome.influence[n] for n in (0, 4, 9)] == [0, 0, 0]


@pytest.mark.parametrize("rule", ROBUST)
def test_like_updates_raise_no_suspicion(rule):
    assert merged(rule, cloud(10, 1000)).suspects == {}
    assert merged(rule, np.zeros((5, 10))).suspects == {}


def test_a_stale_clipped_slot_is_corrected_before_it_is_compared():
    # It proposes 0.5 · 10 + 0.2 · (0 − 10) = 3, the median of 1, 3 and 8; 2 of 3 are fresh.
    stale = {1: {"scale": 0.5, "base": reader([0]), "fresh": False}}
    outcome = merged("median", [[1], [10], [8]], stale, model=[10], pull=0.2)
    assert outcome.step == pytest.approx([2])


@pytest.mark.parametrize("rule", ROBUST)
def test_two_children_are_averaged(rule):
    assert merged(rule, [[1], [3]]).step == [2]


def test_memory_does_not_grow_with_the_model():
    size, count = 6 << 20, 5
    slots = [Slot(f"s{n}", 0.2, lambda a, b: np.ones(b - a, np.float32)) for n in range(count)]
    merge, model = Merge(rule="median"), np.zeros(size, np.float32)
    tracemalloc.start()
    merge.algorithm.merge(slots, model, merge)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * size + 4 * (2 * count + 2) * (1 << 20)
