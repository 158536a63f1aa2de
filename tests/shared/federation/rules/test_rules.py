import numpy as np
import pytest

from spanwise.federation.rules.rule import Slot, discount
from spanwise.federation.tasks.merge import Merge


def reader(values):
    return lambda start, stop: np.float32(values)[start:stop]


def slot(weight, delta, base=None, **rest):
    return Slot("child", weight, reader(delta), base=base and reader(base), **rest)


def step(slots, model, **settings):
    merge = Merge(**settings)
    return merge.algorithm.merge(slots, np.float32(model), merge).step.tolist()


def test_an_old_slot_is_pulled_fully_along_the_fresh_updates_and_by_lambda_across_them():
    slots = [slot(0.75, [4, 0]), slot(0.25, [8, 8], base=[0, 0], fresh=False)]
    expected = [0.75 * (3 + 0.25 * (8 - 2)), 0.75 * 0.25 * (8 - 0.1 * 10)]
    assert step(slots, [2, 10]) == pytest.approx(expected)


def test_an_update_of_many_rounds_is_pulled_fully():
    slots = [slot(0.75, [4, 0]), slot(0.25, [8, 8], base=[0, 0], fresh=False, rounds=7)]
    assert step(slots, [2, 10]) == pytest.approx([0.75 * 4.5, 0.75 * 0.25 * -2])


def test_fedasync_mixes_each_model_in_after_the_one_before():
    slots = [slot(0.5, [10], base=[0], staleness=3), slot(0.5, [2])]
    w = 4 + 0.6 * 0.5 * (10 - 4)
    w += 0.6 * (6 - w)
    assert step(slots, [4], rule="fedasync") == pytest.approx([w - 4])


def test_fedbuff_discounts_each_change_for_its_staleness():
    slots = [slot(0.5, [10], base=[0], staleness=3), slot(0.5, [2])]
    assert step(slots, [4], rule="fedbuff") == pytest.approx([0.5 * 10 / 2 + 0.5 * 2])


def test_fedbuff_does_not_add_a_merged_round_again_with_the_rounds_that_followed_it():
    both_rounds = slot(1, [5], base=[0], rounds=2)
    assert step([both_rounds], [3], rule="fedbuff", staleness="constant") == [2]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("constant", [1, 1, 1]), ("polynomial", [1, 0.5, 1 / 3]), ("hinge", [1, 1, 1 / 3])],
)
def test_staleness_functions(kind, expected):
    assert [discount(s, Merge(staleness=kind)) for s in (0, 3, 8)] == pytest.approx(expected)
