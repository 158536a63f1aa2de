"""What a parent's pause, refusal or restore does to the children below it."""

import numpy as np
import pytest

from spanwise.errors import Forbidden, TooLarge
from spanwise.federation import deletion, reports, task_store, versions
from spanwise.federation.aggregator import merging
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.uplink.outbox import Outbox
from spanwise.node.access import accounts
from spanwise.node.store import backup
from spanwise_cloud import registry
from support.fleet import gateway, head, play, queue, tensor_fleet, tensor_task


def set_running(fleet, running):
    with fleet.cloud.database.write() as db:
        registry.set_running(db, "t", running, "ann")


def outbox(fleet, name):
    database = gateway(fleet, name).database
    state = fleet.state(database)
    with database.read() as db:
        return Outbox(db, state).state


@pytest.mark.parametrize("regions", [0, 1])
def test_an_update_that_meets_a_stopped_task_waits_quietly_for_it_to_resume(regions):
    fleet = tensor_fleet("a", regions)
    queue(fleet, "a", 3)
    set_running(fleet, False)
    fleet.round(cut=["a"])
    assert play(fleet, {}).tolist() == [0] * 4
    assert not gateway(fleet, "a").uplink.has_news()
    set_running(fleet, True)
    fleet.round(cut=["a"])
    assert play(fleet, {}).tolist() == [3] * 4


def test_an_update_outlasts_a_stop_that_comes_as_it_is_sent(monkeypatch):
    fleet = tensor_fleet("a")
    queue(fleet, "a", 3)
    upload = fleet.links["a"].upload
    with monkeypatch.context() as patch:
        patch.setattr(
            fleet.links["a"], "upload", lambda *a: set_running(fleet, False) or upload(*a)
        )
        play(fleet, {})
    set_running(fleet, True)
    assert play(fleet, {}).tolist() == [3] * 4


def test_a_child_learns_what_a_restored_parent_has_lost_however_busy_it_has_been(tmp_path):
    fleet = tensor_fleet("ab")
    node, cloud = gateway(fleet, "a"), fleet.cloud.database
    backup.back_up(cloud, tmp_path / "backup", "cloud")
    with node.database.write() as db:
        reports.post(db, reports.URGENT, "tilt", {})
    queue(fleet, "a", 3)
    node.uplink.exchange()
    node.uplink.exchange()
    assert not outbox(fleet, "a").lost
    backup.restore(tmp_path / "backup", cloud, "cloud", [], replace=True)
    with cloud.write() as db:
        task_store.advance_revision(db)
    node.uplink.exchange()
    node.uplink.exchange()
    with cloud.read() as db:
        assert [report.key for report in reports.latest(db, reports.URGENT)] == ["tilt"]
    assert outbox(fleet, "a").lost
    queue(fleet, "a", 3)
    assert not outbox(fleet, "a").lost


def test_an_update_for_a_task_that_the_parent_has_forgotten_causes_no_calls():
    fleet = tensor_fleet("a")
    queue(fleet, "a", 3)
    with fleet.cloud.database.write() as db:
        db.exec_driver_sql("DELETE FROM tasks")
    gateway(fleet, "a").uplink.exchange()
    assert not gateway(fleet, "a").uplink.has_news()


def test_an_update_sent_unasked_waits_if_the_parent_has_lost_its_task(tmp_path):
    fleet = tensor_fleet("a")
    backup.back_up(fleet.cloud.database, tmp_path / "backup", "cloud")
    queue(fleet, "a", 3)
    with fleet.cloud.database.write() as db:
        deletion.erase(db, "t")
    gateway(fleet, "a").uplink.exchange(is_current=True)
    assert not gateway(fleet, "a").uplink.has_news()
    backup.restore(tmp_path / "backup", fleet.cloud.database, "cloud", [], replace=True)
    assert play(fleet, {}).tolist() == [3] * 4


def test_a_refusal_is_remembered_until_an_update_gets_through(monkeypatch):
    def refuse(*_):
        raise TooLarge("a proxy answered 413")

    fleet = tensor_fleet("a")
    with monkeypatch.context() as patch:
        patch.setattr(fleet.links["a"], "upload", refuse)
        play(fleet, {"a": (1, 1)})
    assert gateway(fleet, "a").uplink.refusals() == {"t": "a proxy answered 413"}
    play(fleet, {"a": (1, 1)})
    assert gateway(fleet, "a").uplink.refusals() == {}


def test_a_merge_that_fails_is_named_in_the_status_and_stops_no_other_task(monkeypatch):
    fleet, merge = tensor_fleet("a"), merging.merge
    cloud = fleet.cloud
    with cloud.database.write() as db:
        registry.create(db, tensor_task(name="broken"), "ann")
    cloud.seed("broken", fleet.latest().to_bytes(), "ann")
    gateway(fleet, "a").uplink.exchange()
    fleet.task = tensor_task(name="broken")
    queue(fleet, "a", 1)
    broken, fleet.task = fleet.state(), tensor_task()
    monkeypatch.setattr(
        merging, "merge", lambda db, s, *a: merge(db, s, *a) if s.name == "t" else 1 / 0
    )
    assert play(fleet, {"a": (2, 1)}).tolist() == [2] * 4
    with cloud.database.read() as db:
        assert "division by zero" in cloud.waiting_for(db, broken)
    monkeypatch.undo()
    cloud.tick()
    assert head(cloud.database, "broken").tolist() == [1] * 4
    with cloud.database.read() as db:
        assert "division" not in cloud.waiting_for(db, broken)


def test_an_upload_that_ends_after_its_sender_is_revoked_does_not_count():
    fleet = tensor_fleet("a")
    sender, body = fleet.links["a"].connect(), fleet.latest().update_to({"w": np.ones(4)}, 1)
    with fleet.cloud.database.write() as db:
        accounts.revoke(db, "a")
    with pytest.raises(Forbidden, match="revoked"):
        fleet.cloud.accept(sender, "t", body)


def test_an_update_resent_after_its_receipt_has_expired_counts_once():
    fleet = tensor_fleet("a")
    sender, body = fleet.links["a"].connect(), fleet.latest().update_to({"w": np.ones(4)}, 1)
    fleet.cloud.accept(sender, "t", body)
    fleet.cloud.tick()
    with fleet.cloud.database.write() as db:
        db.exec_driver_sql("DELETE FROM receipts")
    assert fleet.cloud.accept(sender, "t", body).outcome == "merged"


@pytest.mark.parametrize("regions", [0, 1])
def test_a_lost_task_that_is_made_again_with_another_model_starts_afresh(regions):
    fleet = tensor_fleet("a", regions)
    play(fleet, {"a": (1, 1)})
    queue(fleet, "a", 5)
    with fleet.cloud.database.write() as db:
        deletion.erase(db, "t")
        registry.create(db, tensor_task(), "ann")
    for node in (*fleet.regions, *fleet.gateways):
        node.uplink.exchange()
        assert not node.uplink.has_news()
    first = ModelFile(
        ModelDescription(fixed=("frozen",)), {"w": np.zeros(6, np.float32), "frozen": np.arange(2)}
    )
    fleet.cloud.seed("t", first.to_bytes(), "ann")
    for region in fleet.regions:
        region.uplink.exchange()
    assert play(fleet, {"a": (2, 1)}).tolist() == [2] * 6
    database = gateway(fleet, "a").database
    state = fleet.state(database)
    with database.read() as db:
        assert versions.model_file(db, state, state.head).tensors["frozen"].tolist() == [0, 1]
