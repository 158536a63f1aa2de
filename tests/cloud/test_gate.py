import numpy as np
import pytest

from spanwise.federation import reports, versions
from spanwise.federation.aggregator import label_audit
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.report_types import ClassResult, Vote
from spanwise.federation.reports import VOTE
from spanwise.federation.update import Base
from spanwise.node.access import audit
from spanwise_cloud import evidence, registry
from spanwise_lab.experiment.fleet import Fleet
from support.fleet import gateway, head, play, queue, tensor_fleet, tensor_task

SITES = "abc"
SHOWN = dict.fromkeys(["sound", "cracked"], ClassResult(held_out=3, detected=3, cases=3, right=3))


def judged_fleet():
    """Version 1 is the candidate."""
    task = tensor_task(model={"kind": "vibration", "labels": ["sound", "cracked"]})
    first = ModelFile(ModelDescription(model=task.model), {"w": np.zeros(4, np.float32)})
    fleet = Fleet(task, first, SITES, 2)
    play(fleet, dict.fromkeys(SITES, (1, 1)))
    return fleet


def vote(fleet, votes, shown=SHOWN):
    for name, no_worse in votes.items():
        with gateway(fleet, name).database.write() as db:
            body = Vote(version=fleet.state().progress.candidate, no_worse=no_worse, classes=shown)
            reports.post(db, VOTE, "t", body.model_dump())
    play(fleet, {}, cut=set(SITES) - votes.keys())
    stable = fleet.state().progress.stable
    return stable and stable.number


def operate(fleet, action, *arguments):
    with fleet.cloud.database.write() as db:
        return action(db, "t", *arguments)


@pytest.mark.parametrize(
    ("votes", "stable"),
    [
        ({"a": True, "b": True, "c": False}, 1),
        ({"a": True, "b": False, "c": False}, None),
        ({"a": True, "b": False, "c": None}, None),
        ({"a": True, "b": True, "c": None}, 1),
        ({"a": True, "b": None}, 1),
        ({"a": True, "b": None, "c": None}, None),
        ({"a": None, "b": None, "c": None}, None),
        ({"a": True}, 1),
        ({}, None),
    ],
)
def test_most_of_those_who_vote_must_find_it_no_worse_and_absent_sites_block_nothing(votes, stable):
    assert vote(judged_fleet(), votes) == stable


def test_votes_are_read_again_only_when_one_has_changed(monkeypatch):
    fleet, read = judged_fleet(), []
    monkeypatch.setattr(Vote, "read", lambda body: read.append(body) or Vote(**body))
    assert vote(fleet, dict.fromkeys(SITES, True), shown={}) is None
    read.clear()
    fleet.cloud.tick()
    assert fleet.state().progress.candidate and not read
    assert vote(fleet, {"a": True}) == 1


def test_a_sites_recall_is_compared_with_the_median_of_the_others():
    def named(*recalls):
        by_site = {str(n): dict.fromkeys("xy", recall) for n, recall in enumerate(recalls)}
        return list(label_audit.by_recall(by_site))

    assert named(0.25, 0.5, 1) == ["0"]  # the others' median is 0.75, and that of all is 0.5
    assert named(0.375, 0.5, 1) == []
    assert named(0.25, 0.25, 0.75, 1) == ["0", "1"]
    assert named(0, 1) == []


@pytest.mark.parametrize(
    ("right", "lower_losses", "gains"),
    [
        (4, (False, False), True),
        (3, (True, True), True),
        (3, (True, False), False),
        (2, (True, True), False),
    ],
)
def test_a_gain_is_more_examples_right_or_as_many_with_a_lower_loss_everywhere(
    right, lower_losses, gains
):
    version = Base(epoch=0, publisher="cloud", number=1, hash="0" * 64)
    classes = {"sound": ClassResult(cases=4, right=right, right_before=3)}
    votes = [
        Vote(version=version, no_worse=True, lower_loss=lower, classes=classes)
        for lower in lower_losses
    ]
    assert evidence.shows_gain(votes) == gains


def test_a_pin_holds_until_it_is_lifted():
    fleet = judged_fleet()
    operate(fleet, registry.promote, "0", True, "ann")
    play(fleet, dict.fromkeys(SITES, (1, 1)))
    assert vote(fleet, dict.fromkeys(SITES, True)) == 0
    operate(fleet, registry.unpin, "ann")
    play(fleet, dict.fromkeys(SITES, (1, 1)))
    assert vote(fleet, dict.fromkeys(SITES, True)) == 3


def test_a_rollback_empties_the_slots_and_outboxes_of_both_tiers():
    fleet = tensor_fleet("abc", regions=2, merge={"clip": 0})
    play(fleet, {"a": (1, 1), "b": (1, 1), "c": (1, 1)})
    play(fleet, {"a": (1, 1), "b": (900, 1), "c": (900, 1)})
    queue(fleet, "b", 900)
    operate(fleet, registry.roll_back, "1", "ann", 0)
    assert play(fleet, {}).tolist() == [1] * 4
    assert play(fleet, {"a": (1, 1)}).tolist() == [2] * 4
    with fleet.cloud.database.read() as db:
        assert ("ann", "rollback") in [(e["who"], e["action"]) for e in audit.entries(db, 10)]


def test_pruning_keeps_what_an_absent_site_trains_on():
    fleet = tensor_fleet("ab", merge={"rule": "fedavg"})
    queue(fleet, "b", 10)
    for _ in range(5):
        play(fleet, {"a": (1, 1)}, cut=["b"])
    assert operate(fleet, registry.prune, 1, "ann") == [3, 2, 1]
    with fleet.cloud.database.read() as db:
        assert len(versions.stored_hashes(db, "t")) == 3
    play(fleet, {})
    assert head(fleet.cloud.database).tolist() == [10] * 4
