"""What must be shown before a model is promoted or served, and before a statistic leaves."""

import numpy as np
import pytest

from spanwise.durations import DAY_S
from spanwise.errors import BadInput
from spanwise.federation.aggregator import quarantine
from spanwise.federation.uplink.direct import DirectParent
from spanwise.node.access import accounts
from spanwise_cloud import registry
from spanwise_edge.learning import served
from spanwise_edge.learning.predictor import Predictor
from spanwise_edge.learning.training import notes
from spanwise_edge.learning.training.disclosure import Disclosures
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import Learner
from spanwise_lab.experiment.study import FixedSource
from support.fleet import gateway
from support.private_sites import Sites, linear_task
from support.ringing import (
    HZ,
    Growing,
    accuracy,
    cases,
    learning_fleet,
    restart,
    ringing_task,
    rounds,
    serving,
)

EVERY = dict.fromkeys(HZ, 14)


def waiting_for(fleet):
    state = fleet.state()
    with fleet.cloud.database.read() as db:
        return fleet.cloud.waiting_for(db, state)


def notes_at(fleet, name):
    with gateway(fleet, name).database.read() as db:
        return notes.load(db, "t")


@pytest.mark.parametrize("train", ["gradient", "solve"])
@pytest.mark.parametrize(("label", "lacked"), [("healthy", "a fault"), ("loose", "healthy")])
def test_one_class_alone_is_never_promoted_and_status_says_what_is_lacking(train, label, lacked):
    fleet = learning_fleet(ringing_task(model={"train": train}), {"a": cases("a", {label: 30})}, 0)
    rounds(fleet, 4)
    assert fleet.state().progress.rounds and fleet.state().progress.stable is None
    assert f"2 held-out examples of {lacked} (there are 0)" in waiting_for(fleet)


@pytest.mark.parametrize("train", ["gradient", "solve"])
def test_the_labels_that_status_asks_for_count_without_waiting_for_the_next_round(train):
    held = cases("a", {"healthy": 6, "loose": 6})
    task = ringing_task(model={"train": train}, training={"min_interval_s": 99 * DAY_S})
    fleet = learning_fleet(task, {"a": lambda _: Growing(held)}, 0)
    rounds(fleet, 4)
    assert "label more groups" in waiting_for(fleet)
    held += cases("a", {"healthy": 8, "loose": 8})[6:8] + cases("a", {"loose": 8})[6:]
    fleet.now += 10
    rounds(fleet, 2)
    assert fleet.state().progress.stable == fleet.state().head


@pytest.mark.parametrize("train", ["gradient", "solve"])
def test_an_unknown_label_is_noticed_without_waiting_for_the_next_round(train):
    held = cases("a", EVERY)
    task = ringing_task(model={"train": train}, training={"min_interval_s": 99 * DAY_S})
    fleet = learning_fleet(task, {"a": lambda _: Growing(held)}, 0)
    rounds(fleet, 4)
    assert fleet.state().progress.stable and notes_at(fleet, "a").notice is None
    held += cases("a", {"lose": 1}, {"lose": 8.0})
    fleet.now += 10
    rounds(fleet, 1)
    assert "a class that the task lacks" in notes_at(fleet, "a").notice


def test_a_site_whose_labels_are_all_shorter_than_a_window_says_so():
    fleet = learning_fleet(ringing_task(model={"window_s": 20}), {"a": cases("a", EVERY), "b": []})
    rounds(fleet, 1)
    assert "shorter than a window" in notes_at(fleet, "a").too_few
    assert notes_at(fleet, "b").too_few is None


def test_a_finished_task_does_not_wait_on_a_version_that_lacks_evidence():
    fleet = learning_fleet(ringing_task(stop={"rounds": 1}), {"a": cases("a", {"loose": 6})}, 0)
    rounds(fleet, 3)
    assert (fleet.state().progress.candidate, fleet.state().progress.stable) == (None, None)
    assert waiting_for(fleet).startswith("nothing: finished its 1 rounds; promotion needs")


def test_a_site_claims_no_score_from_healthy_data_alone():
    held = {"a": cases("a", dict.fromkeys(HZ, 24)), "b": cases("b", {"healthy": 24})}
    fleet = learning_fleet(ringing_task(model={"train": "solve"}), held, 0)
    rounds(fleet, 3)
    assert [serving(fleet, name)[0].score for name in "ab"] == [1, None]


def test_a_version_that_calls_a_sites_recent_data_faulty_waits_for_an_operator():
    held = {"a": cases("a", dict.fromkeys(HZ, 24)), "like": [], "unlike": []}
    fleet = learning_fleet(ringing_task(model={"train": "solve"}), held, 0)
    for name, hz in {"like": HZ["healthy"], "unlike": HZ["loose"]}.items():
        node, recent = gateway(fleet, name), cases(name, {"healthy": 8}, {"healthy": hz})
        learner = Learner(name, node.database, fleet.clock, FixedSource([]), recent=recent.copy)
        node.work = learner.step
    rounds(fleet, 3)
    assert serving(fleet, "like")[0].version == 1
    with gateway(fleet, "unlike").database.read() as db:
        assert served.about(db, "t") is None
    assert "version 1 is not served" in notes_at(fleet, "unlike").notice
    with fleet.cloud.database.write() as db:
        registry.promote(db, "t", "1", False, "operator")
    rounds(fleet, 1)
    assert serving(fleet, "unlike")[0].version == 1
    assert notes_at(fleet, "unlike").notice is None


def test_under_gradients_a_site_with_shifted_labels_is_named_and_stable_holds():
    held = {name: cases(name, EVERY) for name in "abc"}
    fleet = learning_fleet(ringing_task(), held)
    rounds(fleet, 4)
    shifted = dict(zip(HZ, np.roll(list(HZ.values()), 1), strict=True))
    restart(fleet, held | {"b": cases("b", EVERY, shifted)})
    rounds(fleet, 3)
    with fleet.cloud.database.read() as db:
        assert [each["site"] for each in quarantine.all_suspects(db)] == ["region-1/b"]
    rounds(fleet, 5)
    assert accuracy(serving(fleet, "a")[1]) == 1


def test_a_median_that_drops_one_sites_class_is_not_promoted():
    held = {name: cases(name, {"healthy": 14, "loose": 14}) for name in "abcd"}
    held["e"] = cases("e", EVERY)
    fleet = learning_fleet(ringing_task(merge={"rule": "median"}), held, 1)
    assert accuracy(rounds(fleet, 4), {"broken": HZ["broken"]}) == 0
    assert fleet.state().progress.stable is None
    assert "a version that recognises broken" in waiting_for(fleet)


def test_a_site_with_too_few_files_for_its_epsilon_keeps_its_budget_and_says_why():
    sites = Sites(linear_task(privacy={"epsilon": 1}), sites=3, files=27)
    sites.play(3)
    assert (sites.sent, sites.ledger().spent) == ([], 0)
    assert "the 50 labelled files" in notes_at(sites.fleet, "s0").too_few


def test_moments_leave_for_five_recordings_and_change_only_by_five():
    held = cases("a", {"healthy": 10})
    fleet = learning_fleet(ringing_task(training={"held_out": 0}), {"a": []}, 0)
    means = []
    for count in (4, 5, 9, 10):
        node, source = gateway(fleet, "a"), FixedSource(held[:count])
        node.work = Learner("a", node.database, fleet.clock, source).step
        means.append(rounds(fleet, 2).tensors["statistics.features.mean"])
    assert not means[0].any() and means[1].any()
    assert np.array_equal(means[1], means[2]) and not np.array_equal(means[2], means[3])


def test_a_set_of_recordings_must_differ_by_five_from_every_earlier_one():
    earlier = Disclosures()
    for recordings in ("abcdefghij", "abcdefghijklmno"):
        assert earlier.allows(set(recordings))
        earlier.note(set(recordings))
    assert not earlier.allows(set("bcdefghijk"))  # 5 from the last, but 2 from the first
    assert earlier.allows(set("abcdefghij"))


def test_a_label_that_the_task_lacks_is_not_passed_over_in_silence():
    held = cases("a", {"healthy": 6}) + cases("a", {"bent": 1}, {"bent": 6.0})
    fleet = learning_fleet(ringing_task(), {"a": held}, 0)
    rounds(fleet, 1)
    assert "add it to model.labels" in notes_at(fleet, "a").notice


def test_the_untrained_head_of_a_personal_task_predicts_nothing():
    task = ringing_task(model={"hidden": 8}, method={"personal": "head"})
    with pytest.raises(BadInput, match="--served"):
        Predictor(first_model(task))


def test_an_account_that_never_syncs_holds_up_no_task_of_the_gateways():
    fleet = learning_fleet(ringing_task(), {"a": cases("a", EVERY)}, 0)
    DirectParent(fleet.cloud, "own-client", "gateway").connect()
    with fleet.cloud.database.write() as db:
        accounts.mark_seen(db, "own-client", fleet.now)
    rounds(fleet, 2)
    assert (fleet.state().progress.rounds, fleet.state().progress.nominated_at) == (1, 0)
