"""A power cut undoes the commits that did not wait for the disk, and nothing else."""

import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pytest

from spanwise.errors import Unavailable
from spanwise.federation.aggregator import intake
from spanwise.federation.uplink.pace import Pace
from spanwise_edge.uplink import gateway_uplink
from support.fleet import gateway, play, queue, tensor_fleet

DELTA = np.random.default_rng(0).standard_normal(4000, np.float32)


@contextmanager
def power_cut_after(node):
    """Puts the node's database back to its last durable commit, and restarts its uplink."""
    database, write = node.database, node.database.write
    with database.read() as db:
        memory = db.connection.driver_connection

    @contextmanager
    def remembering(durable=True):
        with write(durable) as db:
            yield db
        if durable:
            memory.backup(disk)

    with closing(sqlite3.connect(":memory:")) as disk:
        memory.backup(disk)
        database.write = remembering
        yield
        database.write = write
        disk.backup(memory)
    node.uplink = gateway_uplink(database, node.uplink.parent)


@pytest.fixture
def fleet():
    """The cloud has a's lossless update, and a has forgotten that it ever sealed it."""
    fleet = tensor_fleet("a", size=len(DELTA), merge={"rule": "fedavg"})
    queue(fleet, "a", DELTA)
    with power_cut_after(node := gateway(fleet, "a")):
        node.uplink.exchange(is_current=True)
    return fleet


def test_an_update_that_arrived_before_the_cut_is_not_sent_again(fleet, monkeypatch):
    def refuse(*_):
        raise Unavailable("it was sent again")

    monkeypatch.setattr(fleet.links["a"], "upload", refuse)
    gateway(fleet, "a").uplink.exchange()
    assert np.array_equal(play(fleet, {}), DELTA)


def test_a_link_that_is_slower_after_the_cut_owes_no_remainder_of_what_arrived_whole(
    fleet, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(Pace, "allowance_bytes", lambda _, upward, tasks: 200 if upward else None)
        play(fleet, {})
    assert np.array_equal(play(fleet, {"a": (0, 1)}), DELTA)


def test_a_remainder_that_went_up_before_the_cut_does_not_go_again(monkeypatch):
    fleet = tensor_fleet("ab", size=len(DELTA), merge={"quorum": 1})
    node, link, arrived = gateway(fleet, "a"), fleet.links["a"], {}
    upload, allowances, meanwhile = link.upload, [200], []

    def recording(task, update_id, payload, offset):
        arrived[update_id] = intake.unpack(link.connect(), "", payload, fleet.state()).vector
        while meanwhile:
            queue(fleet, "a", meanwhile.pop())
        return upload(task, update_id, payload, offset)

    monkeypatch.setattr(link, "upload", recording)
    monkeypatch.setattr(
        Pace, "allowance_bytes", lambda _, upward, tasks: allowances[-1] if upward else None
    )
    play(fleet, {"a": (DELTA, 1)})
    node.uplink.exchange()
    queue(fleet, "a", 0)
    with monkeypatch.context() as patch:  # the head moves on while that update waits
        patch.setattr(node.uplink.pace, "may_send", lambda *_: False)
        play(fleet, {"b": (1, 1)})
        node.uplink.exchange()
    meanwhile.append(0)
    with power_cut_after(node):
        node.uplink.exchange()
        allowances.append(None)
        node.uplink.exchange()
    play(fleet, {})
    play(fleet, {"a": (0, 1)})
    assert sum(arrived.values()) == pytest.approx(DELTA, abs=1e-5)
