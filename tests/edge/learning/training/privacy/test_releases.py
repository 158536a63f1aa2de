import numpy as np
import pytest

from spanwise.errors import Unavailable
from spanwise.federation import reports, task_store
from spanwise.federation.reports import VOTE
from spanwise.federation.task_store import Definition
from spanwise.federation.update import Update
from spanwise.federation.uplink.outbox import Outbox
from spanwise.node.store import state as stored
from spanwise_cloud import registry
from spanwise_edge.learning import served
from spanwise_edge.learning.training.privacy import ledger, releases
from spanwise_edge.learning.training.privacy.descent import PrivateDescent
from spanwise_edge.learning.training.sharing import Sharing
from support.private_sites import Sites, linear_task

GAUSSIAN_NOISE = 3.7306
"""For one release at ε = 1 and δ = 1e-5, by `dp_accounting.get_sigma_gaussian`."""


def private(sites=1, files=200, regions=0, training=None, merge=None, model=None, **privacy):
    task = linear_task(
        privacy={"epsilon": 1, "rounds": 3} | privacy,
        training={"epochs": 3} | (training or {}),
        merge=merge or {},
        model=model or {},
    )
    return Sites(task, sites, files, regions)


def shown(sites, local=False):
    database = sites.fleet.gateways[0].database
    body = {"counts": {"labels": 200}, "tasks": {"t": {"serving": 2, "problem": "file 7 is bad"}}}
    with database.read() as db:
        return ledger.screened(db, body, local)


def test_a_private_fleet_learns_and_reaches_a_stable_version(seeded_noise):
    sites = private(sites=3, files=400, regions=2, training={"epochs": 20})
    sites.play(4)
    assert sites.accuracy() > 0.93
    assert sites.accuracy("stable") > 0.9


def test_a_spent_budget_stops_sharing_across_restarts_while_the_model_is_still_served():
    sites = private()
    for _ in range(6):
        sites.play(1)
        sites.restart()
    assert len(sites.sent) == 3
    told = shown(sites)["tasks"]["t"]
    assert told["updates_left"] == 0
    assert told["not_sharing"].startswith("its privacy budget is spent: it needs ")
    assert 0.98 < told["epsilon_spent"] <= 1
    with sites.fleet.cloud.database.write() as db:
        registry.promote(db, "t", "1", False, "test")
    sites.play(1)
    with sites.fleet.gateways[0].database.read() as db:
        assert served.about(db, "t").version == 1


def labelled_in_batches(monkeypatch):
    """Return a site that has spent its budget on 100 of its 400 files, and the number of files
    that each of its updates and votes has read."""
    sites, read = private(files=400, training={"held_out": 0}, epsilon=4), []
    descend, gained = PrivateDescent.__init__, releases._gained

    def descent(self, site_model, budget):
        read.append(("update", len(site_model.data.train)))
        descend(self, site_model, budget)

    monkeypatch.setattr(PrivateDescent, "__init__", descent)
    monkeypatch.setattr(
        releases, "_gained", lambda *given: read.append(("vote", len(given[-1]))) or gained(*given)
    )
    every = sites.cases["s0"]

    def label(count, rounds):
        sites.cases["s0"] = every[:count]
        sites.restart()
        read.clear()
        sites.play(rounds)
        return read

    assert label(100, 3).count(("update", 100)) == 3
    label(100, 0)
    sites.fleet.gateways[0].work(sites.fleet.state(sites.fleet.gateways[0].database))
    return sites, label


def test_a_new_budget_is_spent_only_on_new_labels_and_only_on_enough_of_them(
    monkeypatch, seeded_noise
):
    sites, label = labelled_in_batches(monkeypatch)
    assert label(120, 2) == [("vote", 100)]  # the last of the first batch
    wanted = f"it needs {sites.ledger().units_to_renew} new labelled files"
    assert wanted in shown(sites)["tasks"]["t"]["not_sharing"]
    read = label(400, 6)
    assert set(read) == {("update", 300), ("vote", 300)} and len(sites.sent) == 6
    assert 3.9 < shown(sites)["tasks"]["t"]["epsilon_spent"] <= 4


def test_a_restored_ledger_takes_no_label_for_new_that_a_lost_batch_may_have_used(
    monkeypatch, seeded_noise
):
    sites, label = labelled_in_batches(monkeypatch)
    database, keys = sites.fleet.gateways[0].database, ("privacy/ledger/t", "privacy/units/t")
    with database.read() as db:
        backup = {key: stored.get(db, key) for key in keys}
    label(400, 2)
    with database.write() as db:
        for key, value in backup.items():
            stored.put(db, key, value)
    label(400, 3)
    assert len(sites.sent) == 5


def test_a_retry_resends_the_same_bytes_and_is_paid_for_once():
    sites = private(rounds=1)
    link = sites.fleet.links["s0"]
    upload = link.upload

    def cut(task, update_id, payload, *rest):
        sites.sent.append(("s0", bytes(payload)))
        raise Unavailable("cut")

    link.upload = cut
    sites.play(1)
    link.upload = upload
    sites.restart()
    sites.play(2)
    assert len(sites.sent) == 2 and sites.sent[0] == sites.sent[1]
    assert (sites.ledger().updates, sites.fleet.state().progress.rounds) == (1, 1)


def test_an_update_and_its_ledger_entry_are_stored_together_or_not_at_all(monkeypatch):
    sites, put = private(), Outbox.put

    def crash(*arguments):
        put(*arguments)
        raise OSError("the disk is full")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Outbox, "put", crash)
        sites.play(1)
    sites.fleet.gateways[0].uplink.exchange()
    assert (sites.ledger().spent, sites.sent) == (0, [])
    sites.play(1)
    assert (sites.ledger().spent, len(sites.sent)) == (pytest.approx(1 / 3), 1)


def test_a_rollback_refunds_nothing():
    sites = private()
    sites.play(2)
    with sites.fleet.cloud.database.write() as db:
        registry.roll_back(db, "t", "0", "test", sites.fleet.now)
    sites.play(4)
    assert len(sites.sent) == 3


def test_a_ledger_lost_in_a_restore_is_made_up_from_what_was_sent():
    sites = private()
    sites.play(2)
    with sites.fleet.gateways[0].database.write() as db:
        stored.put(db, "privacy/ledger/t", None)
    sites.play(4)
    assert len(sites.sent) == 3


def test_a_lost_ledger_is_made_up_under_secure_aggregation_too():
    task = linear_task(privacy={"epsilon": 1, "rounds": 4}, secure={"scheme": "masks"})
    sites = Sites(task, sites=3, files=90)
    sites.play(2)
    with sites.fleet.gateways[0].database.write() as db:
        stored.put(db, "privacy/ledger/t", None)
        stored.put(db, "secure/offering/t", None)
    sites.play(1)
    assert [sites.ledger(n).updates for n in range(3)] == [3, 3, 3]


def test_a_gateway_with_no_link_spends_one_round():
    sites = private()
    for _ in range(4):
        sites.fleet.round(cut=["s0"])
    assert sites.ledger().updates == 1


def test_counts_losses_and_scores_are_withheld_or_noised():
    sites = private(files=2000, training={"held_out": 0})
    sites.play(2)
    header, tensors = sites.updates()[0]
    assert header.model_dump(exclude_defaults=True).keys() == {"base", "weight", "sequence"}
    assert header.weight != 2000 and header.weight == pytest.approx(2000, abs=300)
    assert tensors.keys() == {"head.weight", "head.bias"}
    with sites.fleet.cloud.database.read() as db:
        assert [vote.body["score"] for vote in reports.latest(db, VOTE)] == [None]


def test_the_status_that_leaves_has_nothing_that_depends_on_labelled_data():
    sites = private()
    sites.play(2)
    told, local = shown(sites), shown(sites, local=True)
    assert (told["counts"], told["tasks"]["t"]["serving"]) == ({}, None)
    assert "file 7" not in told["tasks"]["t"]["problem"]
    assert (local["counts"], local["tasks"]["t"]["serving"]) == ({"labels": 200}, 2)


def test_private_votes_keep_a_spoilt_version_from_stable(seeded_noise):
    task = linear_task(privacy={"epsilon": 2, "rounds": 6}, merge={"rule": "fedavg"})
    sites = Sites(task, sites=4, files=500)
    sites.play(2)
    sites.restart(attackers=1)
    sites.play(5)
    assert sites.accuracy() < 0.2
    assert sites.accuracy("stable") > 0.9


def test_site_level_noise_at_the_gateway_covers_twice_the_clip(seeded_noise):
    sites = private(unit="site", clip=0.5, rounds=4, model={"bands": 2000, "max_hz": 1000})
    assert spread_of_first_step(sites) == pytest.approx(2 * 0.5 * 2 * GAUSSIAN_NOISE, rel=0.05)


@pytest.mark.parametrize("regions", [0, 1])
def test_a_trusted_aggregator_adds_the_noise_once_for_all_of_its_sites(regions, seeded_noise):
    sites = trusting(regions)
    assert spread_of_first_step(sites) == pytest.approx(2 * 0.5 * 2 * GAUSSIAN_NOISE / 5, rel=0.05)
    assert sites.fleet.state().head.number == 1


def waiting_for(sites):
    cloud, state = sites.fleet.cloud, sites.fleet.state()
    with cloud.database.read() as db:
        return cloud.waiting_for(db, state)


def test_with_no_votes_to_show_that_it_works_only_an_operator_promotes_a_version():
    sites = private(unit="site", files=20)
    sites.play(2)
    assert (sites.fleet.state().head.number, sites.fleet.state().progress.stable) == (2, None)
    assert "spanwise model promote" in waiting_for(sites)
    with sites.fleet.cloud.database.write() as db:
        registry.promote(db, "t", "2", False, "test")
    assert "promot" not in waiting_for(sites)
    sites.play(2)
    assert (sites.fleet.state().head.number, sites.fleet.state().progress.stable.number) == (3, 2)


def test_with_the_gate_off_every_version_of_hidden_sites_becomes_stable():
    task = linear_task(privacy={"epsilon": 1, "unit": "site"}, gate={"enabled": False})
    sites = Sites(task, files=20)
    sites.play(2)
    assert sites.fleet.state().progress.stable.number == 2


def trusting(regions):
    settings = {"merge": {"rule": "fedavg"}, "model": {"bands": 2000, "max_hz": 1000}}
    return private(
        5, 2, regions, unit="site", noise_at="aggregator", clip=0.5, rounds=4, **settings
    )


def spread_of_first_step(sites):
    """Each site's update is far longer than the clip."""
    for node in sites.fleet.gateways:

        def work(state, database=node.database):
            with database.write() as db:
                huge = np.full(state.layout.size, 1e3, np.float32)
                Sharing(database).send(db, state, Update(base=state.head, weight=77), huge)

        node.work = work
    sites.play(1)
    assert {header.weight for header, _ in sites.updates()} == {1}
    step = sites.fleet.latest().tensors["head.weight"]
    assert abs(step.mean()) < 0.1 * step.std()
    return step.std()


def test_a_parent_that_drops_the_privacy_settings_gets_nothing_more():
    sites = private()
    sites.play(1)
    with sites.fleet.cloud.database.write() as db:
        state = task_store.lock(db, "t")
        form = state.definition.model_dump(exclude={"task"})
        state.definition = Definition(**form, task=linear_task())
        task_store.define(db, state)
    sites.play(2)
    assert len(sites.sent) == 1
    assert shown(sites)["counts"] == {}
    with sites.fleet.cloud.database.read() as db:
        assert [(v.body["no_worse"], v.body["score"]) for v in reports.latest(db, VOTE)] == [
            (None, None)
        ]


@pytest.mark.parametrize(
    ("privacy", "refusal"),
    [
        ({}, "no task without"),
        ({"epsilon": 2}, "over the 1.5 left"),
        ({"epsilon": 1, "delta": 0.01}, "δ"),
        ({"epsilon": 1.5}, None),
    ],
)
def test_an_owner_limits_what_any_task_may_spend(privacy, refusal):
    sites = Sites(linear_task(privacy=privacy))
    with sites.fleet.gateways[0].database.write() as db:
        ledger.set_limit(db, 1.5)
    sites.play(1)
    assert len(sites.sent) == (refusal is None)
    assert (refusal or "None") in str(shown(sites)["tasks"]["t"]["not_sharing"])


def test_the_owners_limit_covers_all_tasks_together():
    sites = private()
    sites.play(1)
    second = task_store.TaskState(
        Definition(task=linear_task(name="again", privacy={"epsilon": 1})),
        task_store.TaskProgress(),
    )
    with sites.fleet.gateways[0].database.write() as db:
        ledger.set_limit(db, 1.5)
        assert "0.5 left" in ledger.obstacle(db, second)
