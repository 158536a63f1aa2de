import numpy as np
import pytest

from spanwise.federation import reports
from spanwise.federation.codecs import CODECS
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise_edge.uplink import gateway_uplink
from spanwise_lab.experiment.fleet import Fleet
from support.fleet import gateway, head, play, queue, tensor_fleet, tensor_task

ONE_OF_FOUR = {"codec": "top-k", "keep": 0.25}


def restart(fleet, name):
    node = gateway(fleet, name)
    node.uplink = gateway_uplink(node.database, fleet.links[name])


def test_a_newer_update_replaces_an_unsent_one():
    fleet = tensor_fleet("a", size=1000)
    for delta in (1, 2, 3):
        play(fleet, {"a": (delta, 1)}, cut=["a"])
    assert set(play(fleet, {})) == {3}
    assert 4000 < gateway(fleet, "a").uplink.traffic.up < 5000


@pytest.mark.parametrize("rule", ["slots", "fedavg"])
def test_what_a_codec_left_out_arrives_later_across_restarts(rule):
    fleet = tensor_fleet("a", merge={"rule": rule}, compression=ONE_OF_FOUR)
    assert play(fleet, {"a": ([8, 4, 2, 1], 1)}) == pytest.approx([8, 0, 0, 0])
    for _ in range(3):
        restart(fleet, "a")
        merged = play(fleet, {"a": (0, 1)})
    assert merged == pytest.approx([8, 4, 2, 1])


def test_an_update_that_includes_the_one_before_does_not_carry_its_remainder_twice():
    fleet = tensor_fleet("ab", merge={"rule": "fedavg"}, compression=ONE_OF_FOUR)
    for rounds in (1, 2):
        queue(fleet, "a", [8, 4, 0, 0], rounds=rounds)
        gateway(fleet, "a").uplink.exchange()
    for _ in range(3):
        merged = play(fleet, {"a": (0, 1)} if fleet.state().head.number else {})
    assert merged == pytest.approx([8, 4, 0, 0])


@pytest.mark.parametrize("codec", CODECS)
def test_downloads_are_exact_steps_and_frozen_tensors_travel_once(codec):
    random = np.random.default_rng(0)
    tensors = {name: random.standard_normal((200, 200), np.float32) for name in ("w", "frozen")}
    first = ModelFile(ModelDescription(fixed=("frozen",)), tensors)
    fleet = Fleet(tensor_task(compression={"codec": codec}), first, "ab", 1)
    for _ in range(3):
        merged = play(fleet, {"a": (random.standard_normal(40_000), 1)}, cut=["b"])
    late = gateway(fleet, "b")
    play(fleet, {})
    assert head(late.database).tobytes() == merged.tobytes()
    assert 0 < late.uplink.traffic.down < 0.8 * tensors["w"].nbytes


def test_a_parent_restored_from_a_backup_is_sent_the_reports_again():
    fleet = tensor_fleet("a")
    node = gateway(fleet, "a")
    with node.database.write() as db:
        reports.post(db, reports.URGENT, "tilt", {})
    play(fleet, {"a": (1, 1)})
    play(fleet, {})
    restart(fleet, "a")
    with fleet.cloud.database.write() as db:
        db.exec_driver_sql("DELETE FROM reports")
        db.exec_driver_sql("UPDATE revision SET count = 1")
    play(fleet, {})
    with fleet.cloud.database.read() as db:
        assert [report.key for report in reports.latest(db, reports.URGENT)] == ["tilt"]
