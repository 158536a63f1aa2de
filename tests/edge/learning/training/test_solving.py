"""Solved tasks, through real gateways, regions and a cloud in one process."""

import json

import numpy as np
import pytest

from spanwise.durations import DAY_S
from spanwise.errors import Conflict
from spanwise.federation import sums, task_store
from spanwise.federation.aggregator import quarantine, slots
from spanwise.federation.sync import Call
from spanwise.federation.uplink import outbox
from spanwise.federation.uplink.pace import Pacing
from spanwise_cloud import registry
from support.fleet import gateway
from support.ringing import (
    HZ,
    Growing,
    accuracy,
    cases,
    learning_fleet,
    ringing_task,
    rounds,
    serving,
    site_of,
)

SKEWED = {
    "a": {"healthy": 16, "loose": 16},
    "b": {"healthy": 15, "broken": 24},
    "c": {"loose": 15, "broken": 15},
    "d": {"healthy": 15, "loose": 18},
}
MASKS = {"secure": {"scheme": "masks"}}


def solved_task(model=None, **settings):
    return ringing_task(model={"train": "solve"} | (model or {}), **settings)


def solved_fleet(counts=SKEWED, regions=2, hz=None, **settings):
    held = {site: cases(site, n, (hz or {}).get(site, HZ)) for site, n in counts.items()}
    sources = {site: lambda _, own=own: Growing(own) for site, own in held.items()}
    return learning_fleet(solved_task(**settings), sources, regions), held


def assert_pooled(fleet, held):
    """The head is linear discriminant analysis of the sites' rows, worked out directly."""
    sites = [site_of(fleet.task, own).data.train for own in held.values()]
    x = np.concatenate([site.inputs for site in sites]).astype(float)
    y = np.concatenate([site.targets for site in sites])
    means = np.stack([x[y == label].mean(0) for label in range(3)])
    within = np.cov((x - means[y]).T, bias=True)
    shrinkage = 1.5 * 17 / (1.5 * 17 + len(x))
    diagonal = np.diag(within.diagonal()) + 1e-3 * within.diagonal().mean() * np.eye(17) / shrinkage
    weight = (means - means.mean(0)) @ np.linalg.inv(
        (1 - shrinkage) * within + shrinkage * diagonal
    )
    assert fleet.latest().tensors[sums.WEIGHT] == pytest.approx(weight, abs=2e-3)


def bytes_up(fleet):
    return {node.name: node.uplink.traffic.up for node in fleet.gateways}


def suspects(fleet):
    with fleet.cloud.database.read() as db:
        return [each["site"] for each in quarantine.all_suspects(db)]


@pytest.mark.parametrize(("regions", "settings"), [(0, {}), (2, {}), (0, MASKS), (1, MASKS)])
def test_one_exchange_gives_the_pooled_head(regions, settings):
    fleet, held = solved_fleet(regions=regions, **settings)
    assert accuracy(rounds(fleet, 1)) == 1
    assert_pooled(fleet, held)
    assert fleet.latest().tensors.keys() == {sums.WEIGHT, sums.BIAS}  # and so no second moment
    rounds(fleet, 2)
    assert accuracy(serving(fleet, "a")[1]) == 1


def test_sums_leave_only_when_five_recordings_of_a_class_are_new():
    fleet, held = solved_fleet(training={"held_out": 0})
    rounds(fleet, 2)
    before, more = bytes_up(fleet), cases("later", {"healthy": 5, "loose": 1})
    held["a"] += more[1:]
    rounds(fleet, 2)
    assert bytes_up(fleet) == before
    held["a"].append(more[0])
    rounds(fleet, 1)
    assert [site for site, sent in bytes_up(fleet).items() if sent > before[site]] == ["a"]
    held["a"].remove(more[-1])  # the one new `loose` recording stayed behind
    assert_pooled(fleet, held)


WIDE = {"model": {"bands": 56, "window_s": 4}, "training": {"held_out": 0}}


@pytest.fixture
def wide_fleet(monkeypatch):
    """A fleet that has made one exchange, and whose scatter counts as large."""
    monkeypatch.setattr(outbox, "_LARGE_SCATTER", 1000)
    fleet, held = solved_fleet(SKEWED | {"a": {"healthy": 40, "loose": 40}}, 1, **WIDE)
    rounds(fleet, 2)
    return fleet, held


def sent_after(fleet, held, more):
    """Return the bytes that a gateway and its region send, once the gateway has more labels."""
    links = gateway(fleet, "a").uplink, fleet.regions[0].uplink
    before = [link.traffic.up for link in links]
    held["a"] += more
    rounds(fleet, 2)
    return [link.traffic.up - sent for link, sent in zip(links, before, strict=True)]


def test_the_scatter_goes_only_when_the_examples_have_grown_by_a_tenth(wide_fleet):
    (fleet, held), scatter_bytes = wide_fleet, 4 * 57 * 58 // 2
    first, more = fleet.state().head, cases("later", {"healthy": 10})
    assert all(0 < sent < scatter_bytes for sent in sent_after(fleet, held, more[:5]))
    assert fleet.state().head != first and accuracy(fleet.latest()) == 1
    site, region = sent_after(fleet, held, more[5:])
    assert site > scatter_bytes > region > 0


def test_a_parent_that_has_lost_the_scatter_is_sent_it_again(wide_fleet):
    fleet, held = wide_fleet
    link, region = fleet.links["a"], fleet.regions[0]

    def upload_after_a_loss(*arguments):
        del link.upload
        with region.database.write() as db:
            slots.clear(db, task_store.lock(db, "t"), "a")
        return link.upload(*arguments)

    link.upload = upload_after_a_loss
    held["a"] += cases("later", {"healthy": 5})
    fresh = rounds(learning_fleet(fleet.task, held, 1), 1).tensors[sums.WEIGHT]
    assert rounds(fleet, 4).tensors[sums.WEIGHT] == pytest.approx(fresh, abs=2e-3)


def test_a_site_with_four_recordings_of_each_class_sends_nothing():
    fleet, _ = solved_fleet(SKEWED | {"small": dict.fromkeys(HZ, 4)}, training={"held_out": 0})
    assert accuracy(rounds(fleet, 1)) == 1
    assert bytes_up(fleet)["small"] == 0


def test_sums_of_a_site_that_stays_away_never_fade():
    fleet, held = solved_fleet()
    rounds(fleet, 1)
    fleet.now += 400 * DAY_S
    held["a"] += cases("later", {"healthy": 9})
    rounds(fleet, 1, cut=["b", "c", "d"])
    assert_pooled(fleet, held)


def test_a_new_class_waits_for_no_interval_but_more_of_an_old_one_does():
    counts = {site: {"healthy": 16, "loose": 16} for site in "abc"}
    fleet, held = solved_fleet(counts, training={"min_interval_s": DAY_S})
    for node in (*fleet.gateways, *fleet.regions):
        node.uplink.keep_pace(Pacing(), fleet.clock)
    rounds(fleet, 3)
    before = bytes_up(fleet)
    held["a"] += cases("later", {"healthy": 9})
    held["b"] += cases("later", {"broken": 8})
    rounds(fleet, 3)
    assert [site for site, sent in bytes_up(fleet).items() if sent > before[site]] == ["b"]
    assert accuracy(serving(fleet, "c")[1]) == 1


@pytest.mark.parametrize(("regions", "site", "settings"), [(2, "region-1/a", {}), (0, "a", MASKS)])
def test_quarantine_takes_a_site_out_exactly_and_release_brings_it_back(regions, site, settings):
    counts = SKEWED | {"e": SKEWED["b"], "f": SKEWED["c"]} if regions else SKEWED
    fleet, held = solved_fleet(counts, regions, **settings)
    rounds(fleet, 2)
    with fleet.cloud.database.write() as db:
        quarantine.impose(db, "cloud", site, "a test", "operator", fleet.now)
    rounds(fleet, 3)
    assert_pooled(fleet, {name: own for name, own in held.items() if name != "a"})
    with fleet.cloud.database.write() as db:
        quarantine.release(db, "cloud", site, "operator")
    for name in "bc" if settings else "":  # a cohort needs three sites with something to add
        held[name] += cases(f"later-{name}", {"broken": 9})
    rounds(fleet, 3)
    assert_pooled(fleet, held)


def test_status_says_when_the_stable_version_still_holds_a_site_that_was_taken_out():
    def waiting_for():
        state = fleet.state()
        with fleet.cloud.database.read() as db:
            return fleet.cloud.waiting_for(db, state)

    alike = {"healthy": 16, "loose": 16}
    fleet, _ = solved_fleet({"a": alike | {"broken": 16}, "b": alike | {"broken": 4}}, regions=0)
    rounds(fleet, 2)
    with fleet.cloud.database.write() as db:
        quarantine.impose(db, "cloud", "a", "a test", "operator", fleet.now)
    rounds(fleet, 3)
    assert (fleet.state().progress.stable.number, fleet.state().head.number) == (1, 2)
    assert "holds the sums of a: " in waiting_for() and "model promote t 2" in waiting_for()
    with fleet.cloud.database.write() as db:
        registry.promote(db, "t", "2", pin=False, by="operator")
    assert waiting_for() == "new labels at any site"


def test_no_version_holds_a_quarantined_site_while_its_region_is_away():
    fleet, held = solved_fleet()
    rounds(fleet, 2)
    with fleet.cloud.database.write() as db:
        quarantine.impose(db, "cloud", "region-1/a", "a test", "operator", fleet.now)
    held["c"] += cases("later", {"broken": 9})
    rounds(fleet, 1, cut=["region-1"])
    assert_pooled(fleet, {name: held[name] for name in "cd"})


def test_revoking_a_site_takes_it_out_exactly():
    fleet, held = solved_fleet()
    rounds(fleet, 2)
    with fleet.regions[0].database.write() as db:
        fleet.regions[0].forget(db, "a")
    rounds(fleet, 1, cut=["a"])
    assert_pooled(fleet, {name: held[name] for name in "bcd"})


def test_masked_sums_of_an_absent_site_stay_while_others_add_theirs():
    fleet, held = solved_fleet(regions=1, **MASKS)
    rounds(fleet, 2)
    first = fleet.state().head
    held["a"] += cases("later-a", {"healthy": 9})
    rounds(fleet, 2, cut=["d"])
    assert fleet.state().head == first  # the difference would be that one site's
    for name in "bc":
        held[name] += cases(f"later-{name}", {"broken": 9})
    rounds(fleet, 2, cut=["d"])
    assert_pooled(fleet, held)


def test_sums_are_sent_again_after_a_rollback():
    fleet, held = solved_fleet()
    rounds(fleet, 2)
    with fleet.cloud.database.write() as db:
        registry.roll_back(db, "t", "0", "operator", fleet.now)
    rounds(fleet, 3)
    assert_pooled(fleet, held)


@pytest.mark.parametrize("train", ["solve", "gradient"])
def test_a_running_task_gains_a_class_and_serves_all_the_while(train):
    def task(labels):
        return ringing_task(model={"train": train, "labels": labels}, training={"held_out": 0.2})

    two = {"healthy": HZ["healthy"], "loose": HZ["loose"]}
    held = {site: cases(site, dict.fromkeys(HZ, 12)) for site in "abc"}
    fleet = learning_fleet(task(list(two)), held)
    rounds(fleet, 4)
    with fleet.cloud.database.write() as db:
        with pytest.raises(Conflict, match="labels added at the end"):
            registry.update(db, task(["broken", *two]), "operator", fleet.now)
        registry.update(db, task(list(HZ)), "operator", fleet.now)
    for _ in range(6):
        fleet.round()
        assert accuracy(serving(fleet, "a")[1], two) == 1
    assert accuracy(serving(fleet, "a")[1]) == 1


def test_a_site_with_shifted_labels_is_named_and_left_out():
    shifted = dict(zip(HZ, np.roll(list(HZ.values()), 1), strict=True))
    fleet, _ = solved_fleet(dict.fromkeys("abc", dict.fromkeys(HZ, 14)), hz={"b": shifted})
    assert accuracy(rounds(fleet, 1)) == 1
    assert suspects(fleet) == ["region-1/b"]


def test_a_site_that_brings_a_new_class_is_not_named():
    counts = {site: {"healthy": 14, "loose": 14} for site in "abc"} | {"d": {"broken": 14}}
    fleet, _ = solved_fleet(counts)
    assert accuracy(rounds(fleet, 1)) == 1
    assert suspects(fleet) == []


def test_a_node_of_the_first_release_is_neither_offered_a_solved_task_nor_waited_for():
    fleet, _ = solved_fleet(regions=0)
    answer = json.loads(gateway(fleet, "d").uplink.parent.sync(Call()).model_dump_json())
    assert answer["offers"] == {}
    assert rounds(fleet, 1, cut=["d"]).description.version.number == 1
    assert fleet.state().progress.nominated_at == 0  # and not a deadline later
    assert "train" not in json.loads(ringing_task().model_dump_json())["model"]
