import re
import time

import numpy as np
import pytest

from spanwise.federation import reports
from spanwise.federation.orders.bodies import Verdict
from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.files import read_record, write_csv
from spanwise.signals.types import Record
from spanwise_cloud.events import coinciding
from spanwise_edge import service
from spanwise_edge.archive import quota
from spanwise_edge.config import GatewayConfig
from support.analysing import AnalysisRig
from support.command import spanwise, spanwise_json
from support.sensors import T0, block, reading
from support.served import credentials, served_cloud, serving
from support.servers import eventually, free_port
from support.watching import ambient


def shaken(seconds, *bursts, modes_hz=(3.1, 8.4), seed=0):
    """Ambient vibration in m/s² at 50 Hz, with 6 s of a sine at each (time, m/s², Hz)."""
    samples = 0.002 * ambient(np.random.default_rng(seed), modes_hz, 2, seconds)
    t = np.arange(samples.shape[1]) / 50
    for at, size, hz in bursts:
        samples += size * np.sin(2 * np.pi * hz * t) * ((t >= at) & (t < at + 6))
    return samples


def blocks(samples, at_s=0, each_s=20, **options):
    starts = range(0, samples.shape[1], 50 * each_s)
    return [block(at_s + i / 50, samples[:, i : i + 50 * each_s], 50, **options) for i in starts]


@pytest.mark.parametrize("order", [range(30), [*range(8), 14, *range(8, 14), *range(15, 30)]])
def test_blocks_that_share_a_commit_give_the_event_that_they_give_alone(order):
    seconds = blocks(shaken(30, (8, 6, 2)), 100, each_s=1)
    found = []
    for together in (1, 30):
        rig = AnalysisRig()
        rig.send(*blocks(shaken(100)))
        for at in range(0, 30, together):
            rig.analyses.listen(new := [seconds[n] for n in order[at : at + together]])
            rig.archive.add(new)
        found.append([(event.start, event.end, event.levels) for event in rig.events()])
    assert found[0] == found[1] and found[0][0][0] == T0 + 108


def test_an_earthquake_opens_an_incident_at_once_and_the_comparison_follows():
    rig = AnalysisRig()
    rig.send(*blocks(shaken(600)), *(reading(t, 1, "joint", "mm") for t in range(0, 600, 60)))
    quake = blocks(shaken(20, (0, 6, 2)), 600, each_s=1)
    rig.send(*quake[:2])
    [incident] = rig.incidents.listed(kind="structure")
    assert "(0.61 g) on deck" in incident.summary and rig.status()["grade"] == "warning"
    assert "velocity" not in incident.summary
    rig.send(*quake[2:])
    after = blocks(shaken(620, modes_hz=(2.8, 8.4), seed=1), 620)
    rig.send(*after[:8], *(reading(t, 3.5, "joint", "mm") for t in range(660, 780, 60)))
    assert rig.events()[0].frequencies and not rig.events()[0].complete
    rig.restart()
    rig.send(*after[8:])
    [event], incident = rig.events(), rig.incidents.get(incident.id)
    assert event.complete and (event.start, event.end) == (T0 + 600, T0 + 606)
    assert event.peaks["velocity_mm_s"] == pytest.approx(6000 / (4 * np.pi), rel=0.6)
    assert event.frequencies[0].change == pytest.approx(2.8 / 3.1 - 1, abs=0.01)
    assert "fell by" in incident.summary and "joint moved by 2.5 mm" in incident.summary
    assert incident.alerts == 2


def test_heavy_traffic_is_counted_from_the_first_train_and_pages_nobody():
    rig, trains = AnalysisRig(), [(at, 3, 8) for at in range(100, 1200, 150)]
    for sensor in ("deck", "pier"):
        rig.archive.add(blocks(shaken(20), sensor=sensor))
    both = (blocks(shaken(1260, *trains), 20, 60, sensor=name) for name in ("deck", "pier"))
    for pair in zip(*both, strict=True):
        rig.send(*pair)
    rig.analyses.events.save()
    assert [event.extreme for event in rig.events()] == [False] * 8
    assert rig.series("events.count").mean.tolist() == [4, 4]
    assert rig.incidents.listed(kind="structure") == []


def test_an_earthquake_just_before_a_crash_is_found_once_after_it():
    rig = AnalysisRig()
    rig.send(*blocks(shaken(100, (40, 0.1, 8))))
    rig.archive.add(blocks(shaken(60, (10, 6, 2)), 100))
    for _ in range(2):
        rig.restart()
        rig.wait(60)
        assert [event.extreme for event in rig.events()] == [False, True]
        assert len(rig.incidents.listed(kind="structure")) == 1


def test_an_ordinary_event_keeps_its_id_through_a_crash():
    rig, items = AnalysisRig(), blocks(shaken(100, (40, 0.1, 8)))
    rig.send(*items)
    crashed = AnalysisRig()
    crashed.archive.add(items)
    crashed.restart()
    crashed.wait(60)
    assert [event.id for event in crashed.events()] == [rig.events()[0].id]


def test_the_incident_names_the_gauge_that_moved_and_not_the_noise_of_others():
    rig, rng = AnalysisRig(), np.random.default_rng(0)
    rest = {"mm": 0.01, "kPa": 1, "kN": 1, "um/m": 1, "mrad": 1}

    def gauges(times, moved_mm):
        for t in times:
            for number, (unit, noise) in enumerate(rest.items()):
                yield reading(t, rng.normal(moved_mm * (unit == "mm"), noise), f"g{number}", unit)

    rig.send(*blocks(shaken(400)), *gauges(range(0, 400, 20), 0))
    rig.send(*blocks(shaken(2, (0, 6, 2)), 400, each_s=1))
    assert rig.events()[0].to_json()["velocity_mm_s"] is None
    rig.send(*blocks(shaken(80), 402), *gauges(range(420, 480, 20), 0.3))
    [incident] = rig.incidents.listed(kind="structure")
    assert re.findall(r"(\w+) moved by", incident.summary) == ["g0"]


def test_an_earthquake_in_a_backlog_that_follows_newer_data_is_found():
    rig = AnalysisRig()
    rig.send(*blocks(shaken(60), 1000))
    rig.send(*blocks(shaken(60, (10, 6, 2))))
    assert [(event.start, event.extreme) for event in rig.events()] == [(T0 + 10, True)]


def test_an_accelerometer_that_sends_volts_triggers_through_its_calibration():
    gauge = {"source": "deck", "unit": "m/s2", "gauges": [{"polynomial": [0, 10]}]}
    rig = AnalysisRig({"calibrations": {"top": gauge}})
    for item in blocks(shaken(100, (70, 6, 2))[:1] / 10, unit="V"):
        rig.send(item)
    assert "(0.61 g) on top" in rig.incidents.listed(kind="structure")[0].summary


def test_the_waveform_outlives_the_quota():
    rig = AnalysisRig()
    rig.send(*blocks(shaken(2400, (100, 6, 2))))
    with rig.archive.database.read() as db:
        used = quota.used_bytes(db)
    quota.enforce(rig.archive.database, used - 400_000, rig.now)
    assert rig.archive.record("bridge", T0 + 300, T0 + 400) is None
    assert np.isfinite(rig.archive.record("bridge", T0 + 70, T0 + 136).samples).all()


def test_after_a_false_alarm_its_like_is_ordinary():
    rig = AnalysisRig()
    rig.send(*blocks(shaken(100, (40, 6, 2))))
    [incident] = rig.incidents.listed(kind="structure")
    rig.incidents.close(incident.id, "ann", Verdict(verdict="false-alarm", seen=incident.revision))
    rig.wait(2)
    rig.restart()
    rig.send(*blocks(shaken(100, (40, 6.5, 2)), 100))
    assert [event.extreme for event in rig.events()] == [True, False]
    assert rig.incidents.listed(kind="structure", current=True) == []


def test_the_cloud_lists_what_coincides_in_the_order_to_inspect():
    rig = AnalysisRig()
    for name, size in {"near": 6, "far": 0.3, "nearest": 8}.items():
        rig.send(*blocks(shaken(200, (40, size, 2), (150, size == 0.3, 9)), structure=name))
    rig.wait(600)
    with rig.archive.database.read() as db:
        [event] = coinciding(db, lambda origin: True)
        assert len(reports.latest(db, "event")) == 4
    assert [each["structure"] for each in event["structures"]] == ["nearest", "near", "far"]


def test_monitor_lists_the_events_of_files(tmp_path):
    samples = shaken(900, (100, 0.1, 8), (700, 6, 2))
    write_csv(tmp_path / "deck.csv", Record(0, 50, ("a", "b"), ("m/s2",) * 2, samples))
    found = spanwise_json("monitor", tmp_path / "deck.csv", "--baseline", "0.5")
    assert [(e["start_s"], e["extreme"]) for e in found["events"]] == [(100, False), (700, True)]
    assert found["events"][1]["frequencies"] and found["events"][1]["channels"][0]["name"] in "ab"
    assert any(each["cause"].startswith("event:") for each in found["incidents"])


def test_over_mqtt_an_event_reaches_the_commands_and_the_cloud(tmp_path, mosquitto, monkeypatch):
    broker = Broker(port=mosquitto.port)
    with served_cloud(tmp_path / "cloud", "a") as cloud, cloud.client() as office:
        settings = {"name": "a", "data_dir": tmp_path / "a", "listen": {"port": free_port()}}
        settings |= {"parent": {"url": cloud.url, "token": "a", "every_s": 0}}
        settings |= {"credentials": credentials(), "ingest": {"broker": broker}}
        config = GatewayConfig.model_validate(settings | {"office": {"trends": True}})
        with serving(service.running, config) as gateway:
            eventually(lambda: gateway.http().get("/readyz").is_success)
            with Publisher(broker) as publisher:
                for item in blocks(shaken(100, (40, 6, 2)), time.time() // 1 - T0 - 100):
                    publisher.publish(*wire.encode(item))
            [heard] = eventually(lambda: office.request("GET", "/v1/events")["events"])
            monkeypatch.setenv("SPANWISE_TOKEN", "reader")
            key, at = heard["structures"][0]["id"], ("--url", gateway.url)
            eventually(lambda: spanwise_json("event", "show", key, *at)["channels"])
            assert "EXTREME" in spanwise("event", "list", "--url", cloud.url)
            assert "deck/x" in spanwise("event", "show", key, *at)
            spanwise("event", "waveform", key, "--out", tmp_path / "event.csv", *at)
    assert read_record(tmp_path / "event.csv").samples.max() == pytest.approx(6, rel=0.02)
