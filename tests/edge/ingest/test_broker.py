"""Ingest against real brokers."""

import getpass
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.values import Label
from spanwise_edge.archive import Archive, counters
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_edge.schema import open_database
from support.sensors import T0, block
from support.servers import Embedded, Mosquitto, eventually, program

GAUGE = {
    "topic": "gauge",
    "structure": "bridge",
    "sensor": "crack",
    "clock": "arrival",
    "unit": "mm",
}


@pytest.fixture(params=["mosquitto", "embedded"])
def broker(request):
    if request.param == "mosquitto":
        yield request.getfixturevalue("mosquitto")
    else:
        with Embedded() as server:
            yield server


@pytest.fixture
def archive(tmp_path):
    return Archive(open_database(tmp_path / "gateway.db"))


@contextmanager
def running(broker, archive, listeners=(), **settings):
    settings = IngestSettings(broker=Broker(port=broker.port), **settings)
    with Ingest("north", settings, archive, listeners) as ingest:
        eventually(lambda: ingest.ready)
        yield ingest


def send(broker, *messages, retain=False):
    with Publisher(Broker(port=broker.port)) as publisher:
        for topic, payload in messages:
            publisher.publish(topic, payload, retain)


def blocks(seconds, samples=100, **where):
    return [wire.encode(block(t, np.full(samples, t), samples, **where), t % 2) for t in seconds]


def wait_for(archive, **counts):
    eventually(lambda: archive.counts().items() >= counts.items(), 20)


def test_a_broker_that_restarts_without_its_sessions_needs_no_gateway_restart(mosquitto, archive):
    with running(mosquitto, archive) as ingest:
        send(mosquitto, *blocks([1, 2, 3]))
        wait_for(archive, blocks=3)
        mosquitto.stop()
        eventually(lambda: not ingest.ready)
        mosquitto.start()
        eventually(lambda: ingest.ready)
        send(mosquitto, *blocks([4, 5, 6]))
        wait_for(archive, blocks=6)
    assert archive.record("bridge", T0 + 1, T0 + 7).samples[0, ::100].tolist() == [1, 2, 3, 4, 5, 6]


def test_bad_messages_are_set_aside_between_good_ones(broker, archive):
    first, last = blocks([0, 2])
    with running(broker, archive):
        send(broker, first, (first[0], b"\xff\xfe"), (first[0], first[1][:40]), last)
        wait_for(archive, blocks=2, rejected=2)
    found = archive.rejects()
    assert [(r.topic, r.head) for r in found] == [
        (first[0], first[1][:40]),
        (first[0], b"\xff\xfe"),
    ]
    assert all(reject.reason.startswith("not JSON") for reject in found)


def test_the_list_of_bad_messages_is_bounded(mosquitto, archive):
    with running(mosquitto, archive):
        send(mosquitto, *[("spanwise/bridge/a/reading", b"x" * 5000)] * (counters.KEPT + 30))
        wait_for(archive, rejected=counters.KEPT + 30)
    assert [len(reject.head) for reject in archive.rejects()] == [4096] * counters.KEPT


def test_a_retained_value_with_no_time_is_never_a_new_point(mosquitto, archive):
    with running(mosquitto, archive, mappings=[GAUGE]):
        send(mosquitto, ("gauge", b"0.42"), retain=True)
        wait_for(archive, readings=1)
    before = archive.sensors()
    for restart in (1, 2, 3):
        with running(mosquitto, archive, mappings=[GAUGE]):
            wait_for(archive, ignored=restart)
    assert archive.sensors() == before


def test_what_is_sent_while_the_gateway_is_down_is_stored_once(broker, archive):
    with running(broker, archive):
        send(broker, *blocks(range(150)))
    send(broker, *blocks(range(100, 400)))
    heard = []
    before = archive.counts()["blocks"]
    with running(broker, archive, [heard.extend]):
        wait_for(archive, blocks=400, gaps=0)
        eventually(lambda: len(heard) == 400 - before)


def test_a_crash_between_commit_and_ack_doubles_no_untimed_value(mosquitto, archive, monkeypatch):
    with running(mosquitto, archive, mappings=[GAUGE]), monkeypatch.context() as patch:
        patch.setattr("paho.mqtt.client.Client.ack", lambda *_: None)
        send(mosquitto, *[("gauge", b"0.42")] * 3)
        wait_for(archive, readings=3)
    with running(mosquitto, archive, mappings=[GAUGE]):
        send(mosquitto, ("gauge", b"0.42"))
        wait_for(archive, readings=4, duplicates=3)


def test_a_full_disk_is_not_acknowledged_and_loses_nothing(broker, archive):
    pages = {"most": 1}

    @contextmanager
    def limited(write=archive.database.write, **options):
        with write(**options) as db:
            db.exec_driver_sql(f"PRAGMA max_page_count={pages['most']}").close()
            yield db

    with running(broker, archive) as ingest:
        with archive.database.write() as db:  # migrations leave free pages
            db.exec_driver_sql("CREATE TABLE filler (data)")
            while db.exec_driver_sql("PRAGMA freelist_count").scalar():
                db.exec_driver_sql("INSERT INTO filler VALUES (zeroblob(900))")
        archive.database.write = limited
        send(broker, *blocks(range(60), samples=10_000))
        eventually(lambda: "full" in (ingest.problem or ""))
    assert archive.counts()["blocks"] == 0
    with Ingest("north", ingest.settings, archive) as ingest:
        eventually(lambda: "full" in (ingest.problem or ""))
        pages["most"] = 10**6
        wait_for(archive, blocks=60, gaps=0)
        assert ingest.ready


def test_a_stuck_or_failing_listener_costs_no_data(mosquitto, archive):
    release, heard = threading.Event(), []
    listeners = [lambda _: release.wait(), lambda _: 1 / 0, heard.extend]
    with running(mosquitto, archive, listeners) as ingest:
        send(mosquitto, *blocks(range(50), unit="gal"))
        wait_for(archive, blocks=50)
        assert len(ingest.add([block(50, [1]), block(50, [1])])) == 1
        eventually(lambda: len(heard) == 51 and ingest.feeds[1].failures)
        release.set()
    assert {item.value.units for item in heard} == {("m/s2",)}


def test_a_gateway_stops_taking_a_structure_that_leaves_its_settings(broker, archive):
    with running(broker, archive):
        pass
    with running(broker, archive, structures=["bridge"]):
        send(broker, *blocks([0], structure="tunnel"), *blocks([0]))
        wait_for(archive, blocks=1)
    assert [sensor.structure for sensor in archive.sensors()] == ["bridge"]


def test_a_retained_label_does_not_undo_its_withdrawal(mosquitto, archive):
    label = Label(task="state", label="sound", start=T0, end=T0 + 5)
    send(mosquitto, wire.encode_label("bridge", label), retain=True)
    with running(mosquitto, archive):
        (stored,) = eventually(lambda: archive.labels("state"))
    assert stored.label == label
    with archive.database.write() as db:
        archive.withdraw_label(db, stored.id)
    with running(mosquitto, archive):
        send(mosquitto, *blocks([0]))
        wait_for(archive, blocks=1)
    assert archive.labels("state") == []


def test_a_running_gateway_keeps_its_quota(mosquitto, archive):
    with running(mosquitto, archive, quota_gb=0.002):
        noise = np.random.default_rng(0).normal(size=10_000)  # which does not compress
        send(mosquitto, *(wire.encode(block(t, noise, 10_000), 1) for t in range(1, 120, 2)))
        wait_for(archive, blocks=60)
        eventually(lambda: archive.counts()["used_bytes"] <= 2e6)
    assert archive.sensors()[0].first > T0 + 1
    assert archive.sensors()[0].last == T0 + 120


GATEWAY = """
import os, signal, sys, time
from pathlib import Path
from spanwise_edge.archive import Archive
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_edge.schema import open_database

class Doomed(Archive):
    def add_within(self, db, items):
        new = super().add_within(db, items)
        if any(item.value.start % 1000 == 70 for item in new):
            os.kill(os.getpid(), signal.SIGKILL)
        return new

settings = IngestSettings(broker={"port": sys.argv[1]})
with Ingest("north", settings, Doomed(open_database(Path(sys.argv[2])))):
    time.sleep(30)
"""


def test_a_kill_just_before_a_commit_loses_nothing(broker, archive, tmp_path):
    with running(broker, archive):
        pass
    send(broker, *blocks(range(200)))
    command = [sys.executable, "-c", GATEWAY, str(broker.port), tmp_path / "gateway.db"]
    assert subprocess.run(command).returncode == -9
    assert archive.counts()["blocks"] <= 70
    with running(broker, archive):
        wait_for(archive, blocks=200, gaps=0)


class Guarded(Mosquitto):
    """With TLS and one user."""

    def command(self):
        openssl = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext"
        for setup in (
            [program("openssl"), *openssl.split(), "subjectAltName=IP:127.0.0.1"],
            [program("mosquitto_passwd"), "-b", "-c", "users", "north", "right"],
        ):
            subprocess.run(setup, cwd=self.folder, check=True, capture_output=True)
        (self.folder / "conf").write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n"
            "certfile cert\nkeyfile key\npassword_file users\n"
        )
        return [program("mosquitto"), "-c", "conf"]


def test_tls_and_a_password_work_and_each_failure_is_named(archive):
    with Guarded() as server:
        login = {"port": server.port, "username": "north", "password": "right"}
        good = Broker(**login, ca_file=server.folder / "cert")
        wrong = Broker(**login | {"password": "wrong"}, ca_file=good.ca_file)
        for broker, cause in [
            (wrong, "Not authorized"),
            (Broker(**login, tls=True), "certificate"),
        ]:
            with Ingest("north", IngestSettings(broker=broker), archive) as ingest:
                eventually(lambda cause=cause, ingest=ingest: cause in ingest.problem, 20)
        with Ingest("north", IngestSettings(broker=good), archive) as ingest:
            eventually(lambda: ingest.ready)
            with Publisher(good) as publisher:
                for message in blocks(range(50), samples=5000):
                    publisher.publish(*message)
            wait_for(archive, blocks=50)
