import numpy as np
import pytest

from spanwise_cloud import registry
from spanwise_edge.learning.training import local_round, selection
from support.ringing import (
    HZ,
    accuracy,
    cases,
    learning_fleet,
    ringing_task,
    rounds,
    serving,
    site_of,
)

EVERY = dict.fromkeys(HZ, 14)
SWAPPED = HZ | {"healthy": HZ["loose"], "loose": HZ["healthy"]}


def with_odd_site(counts, **settings):
    held = {name: cases(name, EVERY) for name in "abc"} | {"odd": cases("odd", counts, SWAPPED)}
    fleet = learning_fleet(ringing_task(training={"held_out": 0.3}, **settings), held)
    rounds(fleet, 5)
    return fleet


def test_a_site_that_the_fleets_model_fails_serves_one_of_its_own():
    fleet = with_odd_site(EVERY)
    about, model = serving(fleet, "odd")
    assert about.source != "global"
    assert accuracy(model, SWAPPED) == 1
    assert about.score == about.local_score == 1
    assert serving(fleet, "a")[0].source == "global"


def test_a_site_that_lacks_a_class_keeps_to_the_fleets_model():
    about, model = serving(with_odd_site({"healthy": 14, "loose": 14}), "odd")
    assert about.source == "global"
    assert accuracy(model, {"broken": HZ["broken"]}) == 1


def test_personal_models_can_be_turned_off():
    assert serving(with_odd_site(EVERY, method={"personal": "none"}), "odd")[0].source == "global"


def test_an_operators_choice_is_served_whatever_the_site_would_prefer():
    fleet = with_odd_site(EVERY)
    with fleet.cloud.database.write() as db:
        registry.promote(db, "t", "3", pin=True, by="operator")
    rounds(fleet, 2)
    about, _ = serving(fleet, "odd")
    assert (about.version, about.source) == (3, "global")


def test_a_site_with_no_labels_holds_nobody_up_and_serves_the_fleets_model():
    fleet = learning_fleet(ringing_task(), {"a": cases("a", EVERY), "empty": []})
    rounds(fleet, 5)
    assert fleet.state().progress.rounds == 4
    assert accuracy(serving(fleet, "empty")[1]) == 1


def test_sites_too_small_to_hold_anything_out_reach_no_stable_version():
    fleet = learning_fleet(
        ringing_task(), {name: cases(name, dict.fromkeys(HZ, 2)) for name in "abc"}
    )
    assert accuracy(rounds(fleet, 5)) > 0.9
    assert fleet.state().progress.stable is None


def test_merging_on_each_arrival_does_not_hurry_the_learning_rates_decay(monkeypatch):
    numbers, train = [], local_round.train
    monkeypatch.setattr(local_round, "train", lambda *a: numbers.append(a[-1]) or train(*a))
    task = ringing_task(merge={"quorum": 1}, method={"standardise": False})
    rounds(learning_fleet(task, {name: cases(name, {"loose": 6}) for name in "abc"}, 0), 3)
    assert numbers[::3] == [0, 1, 2]


def test_a_personal_head_starts_again_after_a_rollback():
    task = ringing_task(model={"hidden": 8}, method={"personal": "head"})
    fleet = learning_fleet(task, {"a": cases("a", EVERY)}, regions=0)
    rounds(fleet, 3)
    (gateway,) = fleet.gateways
    learner, first = gateway.work.__self__, fleet.latest().tensors["head.weight"]
    assert not np.array_equal(learner.head(fleet.state())["head.weight"], first)
    with fleet.cloud.database.write() as db:
        registry.roll_back(db, "t", "1", "operator", fleet.now)
    assert np.array_equal(learner.head(fleet.state())["head.weight"], first)


@pytest.mark.parametrize("counts", [EVERY, {"healthy": 14, "loose": 14}])
def test_a_collapsed_version_does_not_replace_the_served_model(counts):
    site = site_of(ringing_task(training={"held_out": 0.3}), cases("a", counts))
    good = site.descend(range(3))
    for weights in (-good["head.weight"], np.nan * good["head.weight"]):
        bad = good | {"head.weight": weights}
        assert selection.should_stay(site, good, bad, site.score(bad))
        assert not selection.should_stay(site, bad, good, site.score(good))
