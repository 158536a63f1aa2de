"""What a gateway sets aside, and how it says so."""

import json
import tracemalloc

import pytest
from paho.mqtt.client import MQTTMessage

from spanwise.signals import wire
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.ingest import admission
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_edge.schema import open_database
from support.sensors import T0, block, reading

MAPPINGS = [
    {"topic": "gauge", "structure": "bridge", "sensor": "crack", "clock": "arrival", "unit": "mm"},
    {"topic": "rows", "structure": "bridge", "preset": "thingsboard", "unit": "mm"},
]


class Gateway:
    def __init__(self, path):
        self.now = T0
        self.archive = Archive(open_database(path), lambda: self.now)
        self.incidents = Incidents("north", IncidentSettings(), self.archive)
        self.restart()

    def restart(self):
        settings = IngestSettings(mappings=MAPPINGS)
        self.ingest = Ingest("north", settings, self.archive, causes=self.incidents)

    def send(self, *items):
        messages = [item if isinstance(item, tuple) else wire.encode(item) for item in items]
        self.ingest.receive([Message(*message, self.now) for message in messages])

    def deliver(self, ids, again=False):
        deliveries = []
        for mid in ids:
            packet = MQTTMessage(mid, b"gauge")
            packet.payload, packet.qos, packet.dup = b"0.42", 1, again
            self.now += 1
            deliveries.append((self.now, packet))
        self.ingest.take(deliveries)
        assert self.ingest.commit()

    @property
    def stored(self):
        return {each.sensor: each.samples for each in self.archive.sensors()}

    @property
    def raised(self):
        return self.incidents.raised("bridge")


@pytest.fixture
def gateway(tmp_path):
    return Gateway(tmp_path / "gateway.db")


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (reading(4294967295 - T0, 1), "29,242 days in the future"),
        (block(6 * 3600, [1, 2]), "6.0 hours in the future"),
        (block(0, [1] * 7200, rate_hz=2), "1.0 hours in the future"),
    ],
)
def test_a_time_in_the_future_is_set_aside_with_the_reason(gateway, item, reason):
    gateway.send(item)
    assert not gateway.stored
    assert reason in gateway.archive.rejects()[0].reason


def test_a_clock_that_has_drifted_a_few_minutes_loses_nothing(gateway):
    gateway.send(reading(600, 1))
    assert gateway.stored == {"air": 1}


def test_a_wrong_clock_is_an_incident_until_it_is_right_even_after_a_restart(gateway):
    gateway.send(reading(0, 1), reading(8 * 3600, 2))
    gateway.restart()
    [refusal] = gateway.ingest.refusals.listed("bridge")
    assert (refusal.sensor, refusal.kind, gateway.raised) == ("air", "clock", {"refused:air"})
    gateway.send(reading(1, 3))
    assert (gateway.ingest.refusals.listed(), gateway.raised) == ([], set())


def test_one_wrong_clock_does_not_cost_the_other_sensors_in_its_message(gateway):
    rows = {n: [{"ts": t * 1000, "values": {"x": 1}}] for n, t in [("a", T0), ("b", T0 + 1e6)]}
    gateway.send(("rows", json.dumps(rows).encode()))
    assert gateway.stored == {"a.x": 1}
    assert [each.sensor for each in gateway.ingest.refusals.listed()] == ["b.x"]


def test_garbled_messages_are_an_incident_once_they_repeat_and_it_quotes_nothing(gateway):
    garbled = ("spanwise/bridge/air/reading", b'{"t": "secret", "unit": "mm", "value": 1}')
    gateway.send(garbled)
    assert not gateway.raised
    gateway.send(garbled)
    [incident] = gateway.incidents.listed()
    assert "secret" in gateway.ingest.refusals.listed()[0].reason
    assert incident.summary == "data from air is set aside: it cannot be read"


def test_one_off_names_open_no_incidents_and_do_not_hide_a_real_refusal(gateway):
    gateway.send(*[("spanwise/bridge/air/reading", b"x")] * 2)
    gateway.send(*[(f"spanwise/s{n}/a/reading", b"x") for n in range(1000)])
    assert [each.cause for each in gateway.incidents.listed()] == ["refused:air"]
    assert len(gateway.ingest.refusals.listed()) == 200


@pytest.mark.parametrize("item", [b"{},", b"[],", b'"ab",'])
def test_a_huge_message_of_tiny_parts_is_refused_in_little_memory(gateway, item):
    payload = b"[" + item * ((31 << 20) // len(item)) + b"0]"
    tracemalloc.start()
    gateway.send(("spanwise/bridge/deck/vibration", payload), ("rows", payload))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert ["send fewer" in each.reason for each in gateway.archive.rejects()] == [True, True]


def test_thousands_of_redelivered_readings_with_no_time_are_stored_once(gateway):
    gateway.deliver(range(1, 3001))
    gateway.restart()
    gateway.deliver(range(1, 3003), again=True)
    assert gateway.stored == {"crack": 3002}


def test_a_packet_id_that_has_come_round_is_not_taken_for_a_redelivery(gateway):
    gateway.deliver([5, 32773])
    gateway.deliver([5], again=True)
    assert gateway.stored == {"crack": 3}


def test_a_real_sensor_takes_the_place_of_a_one_off_name(gateway, monkeypatch):
    monkeypatch.setattr(admission, "MAX_SENSORS", 4)
    gateway.send(reading(0, 1), reading(1, 1), *[reading(0, 1, f"n{n}") for n in range(3)])
    gateway.restart()
    gateway.send(reading(0, 1, "crack"))
    assert ("crack" in gateway.stored, gateway.raised) == (False, {"sensor-limit"})
    gateway.send(reading(1, 1, "crack"), reading(2, 1))
    assert (gateway.stored["crack"], gateway.stored["air"], gateway.raised) == (1, 3, set())


def test_a_sensor_in_use_keeps_its_place_until_it_has_been_silent_for_a_month(gateway, monkeypatch):
    monkeypatch.setattr(admission, "MAX_SENSORS", 1)
    gateway.send(reading(0, 1), reading(1, 1), reading(0, 1, "crack"), reading(1, 1, "crack"))
    assert ("crack" in gateway.stored, gateway.raised) == (False, {"sensor-limit"})
    gateway.now += 31 * 86_400
    gateway.send(reading(2, 1, "crack"))
    assert gateway.stored == {"air": 2, "crack": 1}
