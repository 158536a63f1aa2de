"""The real gateway with simulated sensors, in Chromium."""

import hashlib
import re
import socket
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from fastapi.testclient import TestClient

from spanwise.federation.tasks.task import Task
from spanwise.monitoring.findings import Finding
from spanwise.mqtt import Broker, Publisher
from spanwise.node.pages.templating import url
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement, Reading
from spanwise_cloud import registry
from spanwise_edge import service
from spanwise_edge.archive import Archive
from spanwise_edge.cameras.sightings import UNUSUAL, Sighting, Sightings, heat_png
from spanwise_edge.config import GatewayConfig
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.learning.training import notes
from support.pictures import photo
from support.served import credentials, serving
from support.servers import Mosquitto, eventually, free_port
from support.visiting import MARKUP, chromium, follow, sign_in, submit, visit
from support.watching import ambient, record

BRIDGE = f"大桥 {MARKUP}"
START = time.time() // 60 * 60 - 3600


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def broker():
    with Mosquitto() as server:
        yield Broker(port=server.port)


@contextmanager
def gateway(folder, broker, running=service.running, **settings):
    config = GatewayConfig(
        name=folder.name,
        data_dir=folder,
        listen={"port": free_port()},
        credentials=credentials(),
        ingest={"broker": broker},
        monitoring={"learn_s": 720, "survey_s": 480, "limits": [{"unit": "mrad", "above": 2}]},
        **settings,
    )
    with serving(running, config) as served, served.client() as client:
        eventually(lambda: client.request("GET", "/v1/ingest")["ready"])
        yield served, client


def publish(broker, minutes, tilt_mrad=1.0):
    with Publisher(broker) as publisher:
        for minute in minutes:
            t = START + 60 * minute
            block = replace(record(0, ambient(np.random.default_rng(minute))), start=t)
            values = {"气温": Reading(t, 15 + minute / 10, "degC"), "桥面": block}
            for sensor, value in (values | {"倾角": Reading(t, tilt_mrad, "mrad")}).items():
                publisher.publish(*wire.encode(Measurement(BRIDGE, sensor, value), packed=True))


@contextmanager
def unsure_of_two_frames(config):
    with service.running(config) as app:
        archive = Archive(app.state.database)
        model = {"kind": "images", "labels": ["完好", MARKUP], "normal": "完好"}
        with archive.database.write() as db:
            registry.create(db, Task(name="裂缝", model=model), "ann")
        for seed, score in [(0, 0.5), (1, 0.4)]:
            frame = Frame(START + seed, photo(seed, cracked=True))
            archive.add([Measurement(BRIDGE, "相机", frame)])
            seen = (
                "裂缝",
                BRIDGE,
                "相机",
                frame.sha256,
                frame.t,
                1,
                "完好",
                {},
                score,
                0.5,
                False,
                True,
            )
            Sightings(archive, None).add(Sighting(*seen), heat_png(np.eye(8)))
        alarm = Finding(BRIDGE, "model", "structure", START, "a defect was seen")
        book = Incidents("gateway", config.incidents, archive)
        book.raise_cause(replace(alarm, task="裂缝", frame=frame.sha256))
        yield app


def test_with_no_link_an_engineer_sees_the_signal_and_closes_an_incident(browser, broker, tmp_path):
    with socket.socket() as parent:  # bound, but it never listens
        parent.bind(("127.0.0.1", 0))
        away = {"url": f"http://127.0.0.1:{parent.getsockname()[1]}", "token": "none"}
        with (
            gateway(tmp_path, broker, parent=away) as (served, client),
            visit(browser, served.url, "admin") as page,
        ):
            assert "Monitoring carries on" in page.inner_text("main")
            publish(broker, range(16))
            eventually(lambda: grades(client) == ["good"])
            page.clock.install()
            follow(page, "Structures")
            text = follow(page, "大桥")
            assert page.inner_text("h1") == BRIDGE
            assert "Signal, m/s²" in text and "mode 2, Hz" in text and "range of the" in text
            assert peak_hz(page) in (pytest.approx(3.1, abs=0.1), pytest.approx(8.4, abs=0.1))
            with page.expect_navigation():
                page.get_by_label("Channel").first.select_option("桥面/a2")
            publish(broker, [16], tilt_mrad=3)
            eventually(lambda: grades(client) == ["alarm"])
            page.clock.run_for(10_000)
            page.locator("#status article.alarm").wait_for()  # with no reload
            assert "桥面/a2" in page.inner_text("#live h2")
            give_a_verdict(page, client)
            follow(page, "Structures")
            client.add_account("other", "admin")
            client.revoke("admin")
            page.clock.run_for(10_000)
            page.get_by_text("stopped updating").wait_for()


def grades(client):
    return [each["grade"] for each in client.request("GET", "/v1/structures")["structures"]]


def peak_hz(page):
    """Read off the drawn spectrum, whose axis ends at half the rate."""
    path = page.locator("#live figure path").last.get_attribute("d")
    xy = np.array([point.split() for point in path[1:].replace("h0", "").split("L")], float)
    return 25 * xy[xy[:, 1].argmin(), 0] / 1000


def give_a_verdict(page, client):
    follow(page, "broke its limit")
    page.get_by_label("Note").first.fill(f"已派人\n{MARKUP}")
    assert f"已派人\n{MARKUP}" in follow(page, "Acknowledge", "button").replace("\r", "")
    page.get_by_label("False alarm").check()
    assert "cause still there" in follow(page, "Close with this verdict", "button")
    [incident] = client.request("GET", "/v1/incidents")["incidents"]
    assert (incident["verdict"], incident["history"][-1]["by"]) == ("false-alarm", "admin")
    assert "withdrawn" in follow(page, "Withdraw the verdict", "button")


def test_frames_are_labelled_undone_and_dismissed(browser, broker, tmp_path):
    with (
        gateway(tmp_path, broker, unsure_of_two_frames) as (served, client),
        visit(browser, served.url, "admin") as page,
        served.http(None) as reader,
    ):
        labels = partial(client.request, "GET", "/v1/structures/{}/labels", BRIDGE)
        follow(page, "Frames to label")
        eventually(lambda: page.locator("article img").first.evaluate("i => i.naturalWidth") == 64)
        follow(page, MARKUP, "button")
        frame = hashlib.sha256(photo(0, cracked=True)).hexdigest()
        assert f"'frame': '{frame}'" in str(labels()) and page.locator("article").count() == 1
        other = sign_in(reader, "admin")
        opposite = submit(other, f"/frames/{frame}/label", task="裂缝", label="完好")
        assert opposite.status_code == 409 and "already labelled" in opposite.text
        assert "完好" not in str(labels())
        submit(other, "/logout")
        assert "admin, 20" in follow(page, "Labels given")
        page.go_back()
        follow(page, "Undo", "button")
        assert frame not in str(labels()) and page.locator("article").count() == 2
        follow(page, "Can't tell", "button")
        assert frame not in str(labels()) and page.locator("article").count() == 1
        follow(page, "Undo", "button")
        assert page.locator("article").count() == 2

        picture = f"/frames/{frame}"
        assert reader.get(picture).status_code == 303
        sign_in(reader, "reader")
        assert reader.get(picture).content != reader.get(f"{picture}?task=裂缝").content
        assert "Can't tell" not in reader.get("/frames").text
        acts = [f"/incidents/1/{act}" for act in ("acknowledge", "close", "withdraw")]
        for path in [*acts, f"{picture}/label", "/labels/1/withdraw", "/sightings/2/dismiss"]:
            assert submit(reader, path, task="裂缝", label="完好").status_code == 403


def test_a_verdict_on_a_cameras_alarm_labels_its_frame(browser, broker, tmp_path):
    with (
        gateway(tmp_path, broker, unsure_of_two_frames) as (served, client),
        visit(browser, served.url, "admin") as page,
    ):
        follow(page, "a defect was seen")
        heat_map = page.get_by_alt_text("Where the model looked")
        eventually(lambda: heat_map.evaluate("image => image.naturalWidth") == 64)
        page.get_by_label("Confirmed", exact=True).check()
        page.get_by_label("Training label").select_option(label=f"裂缝: {MARKUP}")
        follow(page, "Close with this verdict", "button")
        assert len(client.request("GET", "/v1/uncertain")["frames"]) == 1


@pytest.fixture
def with_no_broker(tmp_path):
    """An admin's client of a gateway whose broker is down, and that gateway's archive."""
    with socket.socket() as down:  # bound, but it never listens
        down.bind(("127.0.0.1", 0))
        ingest = {"broker": Broker(port=down.getsockname()[1])}
        config = GatewayConfig(
            name="gw", data_dir=tmp_path, credentials=credentials(), ingest=ingest
        )
        with unsure_of_two_frames(config) as app:
            yield sign_in(TestClient(app), "admin"), Archive(app.state.database), config


def test_a_structures_page_warns_of_a_broker_that_is_down_and_survives_retirement(with_no_broker):
    http, page = with_no_broker[0], url("/structures/{}", BRIDGE)
    assert "No sensor data can arrive" in http.get(page).text
    retire = partial(http.post, f"/v1{page}/retire", headers={"Authorization": "Bearer admin"})
    eventually(lambda: retire(json={"reason": "demolished"}).is_success)
    assert "it was retired" in (text := http.get(page).text) and "a defect was seen" in text


def test_alarm_frames_come_worst_first_and_an_unusual_one_can_be_labelled(with_no_broker):
    http, archive, config = with_no_broker
    book = Incidents("gw", config.incidents, archive)
    frames = [Frame(START + seed, photo(seed, cracked=True)) for seed in (2, 3, 4)]
    archive.add([Measurement(BRIDGE, "相机", frame) for frame in frames])
    for frame, score in zip(frames, (0.7, 0.9, 0.8), strict=True):
        alarm = Finding(BRIDGE, "other", "structure", frame.t, "cracks", severity=score)
        book.raise_cause(replace(alarm, frame=frame.sha256))
    [incident] = book.listed(cause="other")
    shown = re.findall(r"(\w+)\?side_px=480", http.get(f"/incidents/{incident.id}").text)
    assert shown == [frames[index].sha256 for index in (1, 2, 0)]

    seen = (UNUSUAL, BRIDGE, "相机", frames[0].sha256, START, 0, "", {}, 9, 3, False, True)
    Sightings(archive, None).add(Sighting(*seen), heat_png(np.eye(8)))
    text = http.get("/frames").text
    assert "unlike what this camera" in text and f"/frames/{frames[0].sha256}/label" in text


def test_the_first_page_says_why_a_task_is_not_served_or_shares_nothing(tmp_path):
    config = GatewayConfig(
        name="g",
        data_dir=tmp_path,
        credentials=credentials(),
        ingest={"broker": {"port": free_port()}},
    )
    with service.running(config) as app:
        http = sign_in(TestClient(app), "reader")
        with app.state.database.write() as db:
            registry.create(db, Task(name="t", model={"kind": "tensors"}), "ann")
        assert "<h2>Tasks" not in http.get("/").text
        with app.state.database.write() as db:
            notes.change(db, "t", false_alarms="version 1 is not served", too_few="it needs 5")
        page = http.get("/").text
    assert "version 1 is not served" in page and "shares nothing (it needs 5)" in page
