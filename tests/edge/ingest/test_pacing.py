import time

import numpy as np

from spanwise.monitoring.settings import MonitorSettings
from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement
from spanwise_edge.archive import Archive
from spanwise_edge.ingest import ingest, subscriber
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.pacing import Pacing
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_edge.schema import open_database
from support.sensors import T0, block, reading
from support.servers import eventually

SETTINGS = MonitorSettings(limits=[{"unit": "g", "above": 0.5}])


def calm(t, peak_g=0.0):
    return block(t, np.full(100, peak_g), unit="g")


def test_only_a_steady_stream_within_its_limits_may_wait():
    pacing = Pacing(lambda: SETTINGS)
    arrivals = [(calm(0), 0), (calm(1), 1), (calm(2), 2), (calm(3), 2.01), (calm(4, 0.6), 3)]
    assert [pacing.may_wait([item], now) for item, now in arrivals] == [
        *(False, True, True),
        False,  # a backlog
        False,  # a breach
    ]
    assert not any(pacing.may_wait([reading(60 * n, 20)], 60 * n) for n in range(3))
    assert not pacing.may_wait([Measurement("bridge", "camera", Frame(T0, b"x"))], 5)


class Scripted:
    """Lets the blocks of zeros wait, and counts what it has seen."""

    seen = 0

    def may_wait(self, items, now):
        self.seen += len(items)
        return not any(item.value.samples.any() for item in items)


def test_what_waits_is_stored_with_a_breach_or_at_a_stop(mosquitto, monkeypatch):
    monkeypatch.setattr(ingest, "HOLD_S", 3600)
    archive, pacing, broker = Archive(open_database(None)), Scripted(), Broker(port=mosquitto.port)
    service = Ingest("north", IngestSettings(broker=broker), archive, pacing=pacing)
    with service, Publisher(broker) as publisher:
        eventually(lambda: service.ready)
        publisher.publish(*wire.encode(calm(0)))
        eventually(lambda: pacing.seen == 1)
        time.sleep(0.3)
        assert archive.counts()["blocks"] == 0
        publisher.publish(*wire.encode(calm(1, 0.6)))
        eventually(lambda: archive.counts()["blocks"] == 2)
        publisher.publish(*wire.encode(calm(2)))
        eventually(lambda: pacing.seen == 3)
    assert archive.counts()["blocks"] == 3


def test_a_steady_stream_does_not_delay_what_is_timed_on_arrival(mosquitto, monkeypatch):
    monkeypatch.setattr(ingest, "HOLD_S", 3600)
    monkeypatch.setattr(subscriber, "_READ_EVERY_S", 3600)
    archive, pacing, broker = Archive(open_database(None)), Scripted(), Broker(port=mosquitto.port)
    rig = {"topic": "rig", "structure": "bridge", "sensor": "rig", "clock": "arrival"}
    settings = IngestSettings(broker=broker, mappings=[rig | {"unit": "g", "rate_hz": 100}])
    with Ingest("north", settings, archive, pacing=pacing) as service, Publisher(broker) as sensor:
        eventually(lambda: service.ready)
        for count in (1, 2):
            sensor.publish("rig", b'{"z": [0, 0, 0]}')
            eventually(lambda count=count: pacing.seen == count)


def test_a_breach_gets_past_what_fills_the_brokers_window(mosquitto, monkeypatch):
    monkeypatch.setattr(ingest, "HOLD_S", 3600)
    archive, pacing, broker = Archive(open_database(None)), Scripted(), Broker(port=mosquitto.port)
    service = Ingest("north", IngestSettings(broker=broker), archive, pacing=pacing)
    with service, Publisher(broker) as publisher:
        eventually(lambda: service.ready)
        for second in range(51):
            publisher.publish(*wire.encode(calm(second, 0.6 * (second == 50))))
        eventually(lambda: archive.counts()["blocks"] == 51)
