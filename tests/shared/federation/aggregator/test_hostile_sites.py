import numpy as np
import pytest

from spanwise.errors import Forbidden, NotFound
from spanwise.federation import reports, task_store
from spanwise.federation.aggregator import quarantine
from spanwise.node.access import audit
from spanwise_lab.experiment import attacks
from support.fleet import gateway, head, play, queue, tensor_fleet
from support.private_sites import Sites, linear_task

SITES = list("abcde")
ONE_REVERSED = {"a": (1,), "b": (1.1,), "c": (0.9,), "d": (1,), "e": (-10,)}


def suspected(fleet):
    with fleet.cloud.database.read() as db:
        return {one["site"]: (one["times"], one["reason"]) for one in quarantine.all_suspects(db)}


def impose(aggregator, site):
    with aggregator.database.write() as db:
        quarantine.impose(db, aggregator.name, site, "reversed updates", "ada", 0.0)


def heard_from(fleet, name, kind=reports.STATUS, body=None):
    with gateway(fleet, name).database.write() as db:
        reports.post(db, kind, "t", body or {})
    play(fleet, {})


@pytest.mark.parametrize("rule", ["median", "trimmed-mean", "krum", "multi-krum"])
@pytest.mark.parametrize("regions", [0, 1, 5], ids=["at the cloud", "in a region", "over regions"])
def test_a_robust_rule_holds_at_either_tier_and_the_cloud_learns_who_is_suspect(rule, regions):
    fleet = tensor_fleet(SITES, regions, merge={"rule": rule})
    assert play(fleet, ONE_REVERSED) == pytest.approx([1] * 4, abs=0.11)
    assert list(suspected(fleet)) == [{0: "e", 1: "region-1/e", 5: "region-5"}[regions]]


def test_a_claim_of_many_examples_buys_nothing_from_a_robust_rule():
    fleet = tensor_fleet(SITES, merge={"rule": "median"})
    assert play(fleet, ONE_REVERSED | {"e": (-10, 1e12)})[0] == 1


def test_the_default_rule_names_the_site_that_it_had_to_clip():
    fleet = tensor_fleet(SITES)
    play(fleet, ONE_REVERSED)
    play(fleet, ONE_REVERSED)
    assert suspected(fleet) == {"e": (2, "its update is 10 times the longest allowed")}


@pytest.mark.parametrize(("scaffold", "counted"), [(False, -1), (True, -2)])
def test_a_suspect_is_cut_to_the_typical_length_but_under_scaffold_only_clipped(scaffold, counted):
    fleet = tensor_fleet(SITES, method={"scaffold": scaffold})
    merged = play(fleet, dict.fromkeys("abcd", (1,)) | {"e": (-10,)})
    assert merged[0] == pytest.approx((4 + counted) / 5)
    assert list(suspected(fleet)) == ["e"]


def test_a_site_with_most_of_the_data_may_take_longer_steps():
    fleet = tensor_fleet("abcd")
    merged = play(fleet, dict.fromkeys("abc", (1, 30)) | {"d": (5.5, 750)})
    assert merged[0] == pytest.approx((3 * 30 + 90 * 5.5) / 180)  # under the cap
    assert suspected(fleet) == {}


def test_sites_with_a_handful_of_examples_do_not_make_the_others_suspects():
    fleet = tensor_fleet("abcdefg")
    updates = dict.fromkeys("abcd", (0.1, 2)) | dict.fromkeys("efg", (1, 200))
    assert play(fleet, updates)[0] == pytest.approx((4 * 2 * 0.1 + 3 * 6) / 26)  # under the cap
    assert suspected(fleet) == {}


@pytest.mark.parametrize("sites", ["ae", "abe", "abcde"])
def test_a_claim_of_many_examples_does_not_raise_the_clip(sites):
    fleet = tensor_fleet(sites)
    play(fleet, dict.fromkeys(sites, (1, 10)) | {"e": (-100, 1e12)})
    assert list(suspected(fleet)) == ["e"]


def late_in_training(*rounds):
    """Updates began at 8 and have fallen to 0.5. Each round is (the others' update, d's)."""
    fleet = tensor_fleet("abcd")
    for others, own in [(8, 8), (0.5, 0.5), *rounds]:
        before = head(fleet.cloud.database)[0]
        step = play(fleet, dict.fromkeys("abc", (others,)) | {"d": (own,)})[0] - before
    return fleet, step


def test_a_site_that_keeps_undoing_the_others_work_under_the_clip_is_named_and_cut():
    fleet, step = late_in_training((0.5, -12), (4, -12), (4, -12), (1, -12))
    assert suspected(fleet) == {"d": (2, "its long updates keep setting the others back")}
    assert step == pytest.approx((3 * 1 - 1) / 4)


@pytest.mark.parametrize("others", [(0.5, 1, 1, 1), (0.5, 4, 0.5, 4)], ids=["little", "briefly"])
def test_news_that_costs_the_others_little_counts_in_full(others):
    fleet, step = late_in_training(*((update, -12) for update in others))
    assert suspected(fleet) == {}
    assert step == pytest.approx((3 * others[-1] - 12) / 4)


def test_krum_waits_for_2f_plus_3_children():
    fleet = tensor_fleet(SITES, merge={"rule": "krum", "attackers": 1})
    assert play(fleet, dict.fromkeys("abcd", (1,)))[0] == 0
    with fleet.cloud.database.read() as db:
        assert "5 children" in fleet.cloud.waiting_for(db, task_store.get(db, "t"))
    assert play(fleet, ONE_REVERSED)[0] == 1


def test_a_gateway_cannot_accuse_another():
    fleet = tensor_fleet(SITES, regions=0)
    accusation = {"b": {"reason": "I say so", "times": 9, "last": 0, "merge": 0}}
    heard_from(fleet, "a", quarantine.SUSPECTS, accusation)
    assert suspected(fleet) == {}


@pytest.mark.parametrize(("regions", "site"), [(0, "c"), (1, "region-1/c")])
def test_quarantine_ordered_at_the_cloud_drops_a_site_until_it_is_released(regions, site):
    fleet = tensor_fleet("abc", regions, merge={"clip": 0})
    updates = {"a": (1,), "b": (1,), "c": (-8,)}
    heard_from(fleet, "c")
    assert play(fleet, updates)[0] == pytest.approx(-2)
    impose(fleet.cloud, site)
    play(fleet, {})
    queue(fleet, "c", -8)  # it sends though it is not invited
    started = fleet.now
    assert play(fleet, updates)[0] == pytest.approx(-1)
    assert fleet.now == started, "the merge waited for it"
    gateway(fleet, "c").uplink.exchange()
    assert head(gateway(fleet, "c").database)[0] == pytest.approx(-1)
    with fleet.cloud.database.write() as db:
        quarantine.release(db, "cloud", site, "ada")
        assert [entry["action"] for entry in audit.entries(db, 2)] == ["release", "quarantine"]
    play(fleet, {})
    assert play(fleet, updates)[0] == pytest.approx(-3)


def test_a_region_gives_its_own_orders_but_cannot_lift_the_clouds():
    fleet = tensor_fleet("abc", regions=1)
    region = fleet.regions[0]
    heard_from(fleet, "c")
    impose(fleet.cloud, "region-1/c")
    play(fleet, {})
    impose(region, "b")
    assert play(fleet, {"a": (1,), "b": (2,), "c": (2,)})[0] == 1
    with region.database.write() as db, pytest.raises(Forbidden, match="release it there"):
        quarantine.release(db, region.name, "c", "ada")


def test_a_mistyped_site_is_refused_with_its_full_name():
    fleet = tensor_fleet("abc", regions=1)
    heard_from(fleet, "c")
    with pytest.raises(NotFound, match="did you mean region-1/c"):
        impose(fleet.cloud, "c")


@pytest.mark.parametrize(
    ("attack", "spoils"), [("sign-flip", True), ("label-flip", False), ("little", False)]
)
def test_the_median_learns_through_each_attack(attack, spoils):
    def accuracy(rule):
        task = linear_task(merge={"rule": rule}, training={"epochs": 1, "batch_size": 64})
        sites = Sites(task, sites=5, files=60, attackers=1, attack=attack)
        sites.play(4)
        return sites.accuracy()

    assert accuracy("median") > 0.93
    assert not spoils or accuracy("fedavg") < 0.5


@pytest.mark.parametrize("attack", ["sign-flip", "scaling"])
def test_with_default_settings_one_site_cannot_spoil_stable(attack):
    sites = Sites(linear_task(), sites=4, files=100, regions=2, attackers=1, attack=attack)
    sites.play(8)
    assert sites.accuracy("stable") > 0.93
    assert attacks.findings(sites.fleet, 1)["suspects"].keys() == {"s3"}


@pytest.mark.parametrize("attack", ["sign-flip", "scaling", "label-flip", "little"])
def test_each_attacker_sends_what_its_name_says(attack):
    def last_round(attackers):
        task = linear_task(method={"standardise": False}, training={"batch_size": 999})
        sites = Sites(task, sites=10, files=20, attackers=attackers, attack=attack)
        sites.play(1)
        return np.stack([tensors["head.weight"] for _, tensors in sites.updates()])

    clean, attacked = last_round(0), last_round(3)
    honest = clean[[0, 1, 3, 4, 6, 7, 8]]
    expected = {
        "sign-flip": -10 * clean[9],
        "scaling": 100 * clean[9],
        "label-flip": -clean[9],
        "little": honest.mean(0) - 0.5244 * honest.std(0),  # the normal's 70th percentile
    }
    np.testing.assert_allclose(attacked[9], expected[attack], atol=1e-4, rtol=1e-4)
