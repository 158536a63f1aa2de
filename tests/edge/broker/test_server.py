import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from spanwise.errors import Unauthenticated, Unavailable
from spanwise.mqtt import Broker, Publisher, new_client
from spanwise.signals.wire import MAX_PAYLOAD_BYTES
from spanwise_edge.broker.sessions import Sessions
from support.broker import Watched
from support.servers import eventually, program

TOPIC = "spanwise/tunnel/camera/image"


@pytest.fixture
def broker():
    with Watched() as server:
        yield server


def burst(broker):
    with Publisher(broker.settings) as publisher:
        for number in range(1200):
            publisher.publish(TOPIC, number.to_bytes(4) + bytes(5000))


def numbers(received):
    eventually(lambda: len(received) >= 1200)
    return [int.from_bytes(payload[:4]) for _, payload in received]


def test_a_burst_of_images_waits_for_a_subscriber_that_is_away(broker):
    with broker.subscribed("gateway"):
        pass
    burst(broker)
    with broker.subscribed("gateway") as received:
        assert numbers(received) == list(range(1200))


def test_a_burst_of_images_waits_for_a_subscriber_that_has_stalled(broker):
    sent = threading.Event()
    with broker.subscribed("gateway", before_each=lambda: sent.wait(60)) as received:
        burst(broker)
        sent.set()
        assert numbers(received) == list(range(1200))


def test_what_came_before_a_gateways_first_subscription_reaches_it_once(broker):
    north, south, mapped = "spanwise/north/a/reading", "spanwise/south/a/reading", "v3/gauge/up"
    with broker.subscribed("dashboard", topic="#"), Publisher(broker.settings) as publisher:
        for number, topic in enumerate([north, south, mapped, north]):
            publisher.publish(topic, b"%d" % number)

    def first_of(gateway, topic, last):
        broker.process.kill()
        broker.stop()
        broker.start()
        with broker.subscribed(gateway, topic=topic) as got, Publisher(broker.settings) as sensor:
            sensor.publish(south, b"s")
            sensor.publish(last, b"end")
            eventually(lambda: (last, b"end") in got)
            return [payload for _, payload in got]

    topics = [("spanwise/north/#", 1), ("v3/+/up", 1)]
    assert first_of("spanwise-north", topics, north) == [b"0", b"2", b"3", b"end"]
    assert first_of("spanwise-others", "#", "x") == [b"1", b"s", b"s", b"end"]


def test_a_full_gateways_queue_is_not_passed_over_for_another_programs(tmp_path):
    sessions = Sessions(tmp_path / "sessions", backlog_bytes=100)
    sessions.open(("", "spanwise-north"), True).subscribe({"#": 1})
    sessions.publish(TOPIC, bytes(100))
    sessions.open(("", "dashboard"), True).subscribe({"#": 1})
    with pytest.raises(Unavailable, match="spanwise-north is full"):
        sessions.publish(TOPIC, b"1")


def test_the_largest_payload_that_a_gateway_takes_gets_through(broker):
    with broker.subscribed() as received, Publisher(broker.settings) as publisher:
        publisher.publish(TOPIC, bytes(MAX_PAYLOAD_BYTES))
        assert len(eventually(lambda: received)[0][1]) == MAX_PAYLOAD_BYTES


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has 127.0.0.2 by default")
def test_the_broker_holds_its_port_on_one_address_only(broker):
    with socket.socket() as other:
        other.bind(("127.0.0.2", broker.port))  # refused if the broker had every address
        assert other.getsockname() == ("127.0.0.2", broker.port)


def test_the_broker_logs_nothing_for_a_message(broker):
    with Publisher(broker.settings) as publisher:
        publisher.publish(TOPIC, b"x")
    broker.stop()
    assert (broker.folder / "log").read_text().splitlines() == [
        f"MQTT broker listening on 127.0.0.1:{broker.port}"
    ]


def test_a_port_in_use_is_named(broker, tmp_path):
    second = subprocess.run(broker.command(), capture_output=True, text=True, cwd=tmp_path)
    assert second.returncode == 1
    assert f"cannot listen on 127.0.0.1:{broker.port}" in second.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_broker_cleanly(broker, ending):
    broker.process.send_signal(ending)
    assert broker.process.wait(30) == 0


@contextmanager
def connected(settings, session=None, topic=None, will=None):
    """A client that acknowledges nothing, what it receives, and the broker's answer to `topic`."""
    client, received, answers = new_client(settings, session), [], []
    client.on_message = lambda _client, _data, message: received.append(message)
    client.on_subscribe = lambda _client, _data, _mid, reasons, _: answers.extend(reasons)
    if will:
        client.will_set(*will, qos=1)
    client.connect("127.0.0.1", settings.port)
    client.loop_start()
    try:
        eventually(client.is_connected)
        if topic:
            client.subscribe(topic, qos=1)
            eventually(lambda: answers)
        yield client, received, answers
    finally:
        client.disconnect()
        client.loop_stop()


def test_a_kill_loses_no_qos_and_redelivers_with_the_same_ids(broker):
    topics = ["spBv1.0/works/DDATA/node", "v3/app@ttn/devices/gauge/up", "a b/é"]
    with connected(broker.settings, "gateway", "#") as (_, first, _):
        with Publisher(broker.settings) as publisher:
            publisher.publish("early", b"0.42")
        eventually(lambda: first)
    with connected(broker.settings) as (sensor, _, _):
        for qos, topic in enumerate(topics):
            sensor.publish(topic, b"0.42", qos).wait_for_publish(30)
    broker.process.kill()
    broker.stop()
    broker.start()
    with connected(broker.settings, "gateway") as (_, again, _):
        eventually(lambda: len(again) == 4)
    assert [message.topic for message in again] == ["early", *topics]
    assert (again[0].mid, again[0].dup, first[0].dup) == (first[0].mid, True, False)


def test_a_retained_message_and_a_will_reach_their_subscriber(broker):
    with Publisher(broker.settings) as publisher:
        publisher.publish("spanwise/kept", b"1", retain=True)
    broker.stop()
    broker.start()
    with broker.subscribed() as received:
        with connected(broker.settings, will=("spanwise/polite", b"2")):
            pass
        with connected(broker.settings, will=("spanwise/gone", b"3")) as (sensor, _, _):
            sensor.socket().shutdown(socket.SHUT_RDWR)
            eventually(lambda: len(received) >= 2)
    assert received == [("spanwise/kept", b"1"), ("spanwise/gone", b"3")]


def connect_packet(keep_alive_s):
    """MQTT 3.1.1's CONNECT from the client `a`, with the will `spanwise/gone`."""
    body = b"\0\4MQTT\4\6" + keep_alive_s.to_bytes(2) + b"\0\1a\0\x0dspanwise/gone\0\1w"
    return bytes([0x10, len(body)]) + body


def test_a_sensor_that_waits_for_no_answer_loses_nothing_and_leaves_no_will(broker):
    publish, disconnect = b"\x30\x0d\0\x0aspanwise/a1", b"\xe0\0"
    with broker.subscribed() as received:
        with socket.create_connection(("127.0.0.1", broker.port), 30) as sensor:
            sensor.sendall(connect_packet(0) + publish * 50 + disconnect)
            sensor.shutdown(socket.SHUT_WR)
            assert sensor.makefile("rb").read() == b"\x20\2\0\0"
        with Publisher(broker.settings) as publisher:
            publisher.publish("spanwise/last", b"2")
        eventually(lambda: ("spanwise/last", b"2") in received)
    assert received[:-1] == [("spanwise/a", b"1")] * 50


@pytest.mark.parametrize(("keep_alive_s", "sent"), [(1, b""), (0, b"\x30\4\0\1#1")])
def test_a_silent_or_faulty_client_is_disconnected_with_its_will(broker, keep_alive_s, sent):
    address = "127.0.0.1", broker.port
    with broker.subscribed() as received, socket.create_connection(address) as sensor:
        sensor.sendall(connect_packet(keep_alive_s) + sent)
        assert eventually(lambda: received) == [("spanwise/gone", b"w")]


class Encrypted(Watched):
    def command(self):
        openssl = "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test -addext"
        command = [program("openssl"), *openssl.split(), "subjectAltName=IP:127.0.0.1"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        (self.folder / "broker.toml").write_text(f"""
            listeners = [{{ port = {self.port}, cert_file = "cert", key_file = "key" }}]
            accounts = [{{ name = "north", password = "one", reads = ["#"], writes = ["#"] }}]""")
        return [*super().command()[:-2], "broker.toml"]


def test_over_tls_a_message_arrives_and_a_wrong_password_is_answered():
    with Encrypted() as broker:
        login = {"port": broker.port, "username": "north", "ca_file": broker.folder / "cert"}
        with pytest.raises(Unauthenticated), Publisher(Broker(**login, password="two")):
            pass
        right = Broker(**login, password="one")
        with connected(right, "north", "#") as (_, received, _), Publisher(right) as publisher:
            publisher.publish(TOPIC, bytes(1 << 20))
            assert eventually(lambda: received)[0].payload == bytes(1 << 20)
        assert "Traceback" not in (broker.folder / "log").read_text()


class Guarded(Watched):
    def command(self):
        (self.folder / "broker.toml").write_text(f"""
            backlog_mb = 1
            listeners = [{{ host = "127.0.0.1", port = {self.port} }}]
            accounts = [
                {{ name = "north", password = "one", reads = ["spanwise/north/#"] }},
                {{ name = "gauge", password = "two", writes = ["spanwise/north/gauge/+"] }},
            ]""")
        return [*super().command()[:-2], "broker.toml"]


def test_what_cannot_be_kept_is_refused_aloud():
    with Guarded() as broker:
        north = Broker(port=broker.port, username="north", password="one")
        gauge = Broker(port=broker.port, username="gauge", password="two")
        with connected(north, "north", "spanwise/#") as (_, _, answers):
            assert answers[0].is_failure
        with connected(north, "north", "spanwise/north/+/+") as (_, _, answers):
            assert not answers[0].is_failure
        wrong = Broker(port=broker.port, username="north", password="two")
        with pytest.raises(Unauthenticated), Publisher(wrong):
            pass
        with connected(gauge, "north"):  # another account's client id displaces nothing
            pass
        with Publisher(gauge) as publisher:
            publisher.publish("spanwise/north/gauge/crack", bytes(1 << 20))
        for topic in ("spanwise/south/gauge/crack", "spanwise/north/gauge/full"):
            with connected(gauge) as (sensor, _, _):
                sent = sensor.publish(topic, b"1", qos=1)
                eventually(lambda: not sensor.is_connected())
                assert not sent.is_published()
        with connected(north, "north") as (_, received, _):
            assert eventually(lambda: received)[0].topic == "spanwise/north/gauge/crack"
        log = (broker.folder / "log").read_text()
        assert "may not publish to 'spanwise/south" in log and "queue of north is full" in log
