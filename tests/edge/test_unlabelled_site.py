"""Real services, in which one gateway labels its data and the other never does."""

import os
import time
from functools import partial
from unittest import mock

import numpy as np
import pytest

from spanwise.errors import BadInput
from spanwise.mqtt import Broker, Publisher
from spanwise.settings import overlay
from spanwise.signals import wire
from spanwise.signals.types import Measurement
from support.pictures import photo
from support.plug_ins import BEARING_TASK, DAY_S, bearing_day, install_bearing
from support.ringing import ringing
from support.servers import Mosquitto
from support.stack import running_stack

WINDOW_S = 30
NOW = time.time() // 60 * 60
EAGER = {"training": {"min_interval_s": 0, "held_out": 0.25}}
MONITORING = {"record_s": WINDOW_S, "survey_s": 240, "learn_s": 480}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder, packages = tmp_path_factory.mktemp("stack"), tmp_path_factory.mktemp("packages")
    install_bearing(packages)
    path = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
    extra = {"gateway-2": {"monitoring": MONITORING, "unusual_frames": {"enabled": True}}}
    with (
        mock.patch.dict(os.environ, PYTHONPATH=path),
        Mosquitto() as broker,
        running_stack(folder, 0, 2, broker.port, extra) as stack,
    ):
        stack.broker = Broker(port=broker.port)
        yield stack


def get(stack, route):
    return stack.client("gateway-2").request("GET", f"/v1/{route}")


def upload(stack, site, data, **params):
    route = f"/v1/structures/site-{site}/sensors/crown/frames"
    return stack.client(f"gateway-{site}").request("POST", route, content=data, params=params)[
        "frame"
    ]


def label(stack, task, name, **subject):
    body = {"task": task, "label": name} | subject
    stack.client("gateway-1").request("POST", "/v1/structures/site-1/labels", json=body)


def publish(stack, items):
    with Publisher(stack.broker) as publisher:
        for item in items:
            publisher.publish(*wire.encode(item, packed=True))


def served(stack, task):
    """Create the task, and return its status at the gateway with no labels once that serves it."""

    def status():
        found = get(stack, "status")["tasks"].get(task["name"], {})
        return found.get("serving") is not None and found

    stack.client().create_task(task)
    return stack.wait(status, f"a served model of {task['name']}", 400)


def verdict(stack, task, send):
    def said():
        return [each for each in get(stack, "assessments")["assessments"] if each["task"] == task]

    before = len(said())
    send()
    return stack.wait(lambda: said()[::-1][before:], "an assessment")[-1]["label"]


def test_a_camera_offers_unusual_frames_until_the_fleets_model_assesses_it(stack):
    for seed in range(30):
        upload(stack, 2, photo(seed))
    cracked = upload(stack, 2, photo(30, cracked=True))
    assert stack.wait(lambda: get(stack, "unusual")["frames"], "a frame")[0]["frame"] == cracked

    for seed in range(100, 128):
        frame = upload(stack, 1, photo(seed, seed % 2))
        label(stack, "cracks", ["sound", "crack"][seed % 2], frame=frame)
    model = {"kind": "images", "labels": ["sound", "crack"], "normal": "sound"}
    served(stack, {"name": "cracks", "model": model} | EAGER)
    assert verdict(stack, "cracks", lambda: upload(stack, 2, photo(31))) == "sound"
    assert verdict(stack, "cracks", lambda: upload(stack, 2, photo(32, cracked=True))) == "crack"
    [camera] = get(stack, "status")["unusual_frames"]["cameras"]
    assert camera["state"] == "assessed by a model"


def test_a_frame_from_the_far_future_is_refused(stack):
    with pytest.raises(BadInput, match="in the future"):
        upload(stack, 2, photo(50), t=NOW + 400 * DAY_S)


def test_a_baseline_is_the_reference_with_which_the_fleets_model_finds_damage(stack):
    def window(site, number, state="healthy"):
        modes_hz = np.array([3.0, 7.0, 13.0] if site == 1 else [2.2, 5.9, 10.0])
        modes_hz *= [0.9, 0.97, 0.93] if state == "damaged" else 1
        start, bend = NOW + WINDOW_S * (number - 40), 0.5 * (state == "damaged")
        record = ringing(modes_hz, [site, number], WINDOW_S, channels=3, bend=bend, start=start)
        return Measurement(f"site-{site}", "deck", record)

    for number, state in enumerate(["healthy"] * 16 + ["damaged"] * 16):
        publish(stack, [item := window(1, number, state)])
        label(stack, "damage", state, start=item.value.start, end=item.value.end)
    publish(stack, [window(2, number) for number in range(4)])
    model = {"kind": "vibration", "labels": ["healthy", "damaged"], "normal": "healthy"}
    model |= {"features": "relative", "window_s": WINDOW_S, "max_hz": 20, "train": "solve"}
    assert "baseline" in served(stack, {"name": "damage", "model": model} | EAGER)["notice"]

    publish(stack, [window(2, number) for number in range(4, 30)])
    stack.wait(lambda: not get(stack, "status")["tasks"]["damage"].get("notice"), "a reference")
    time.sleep(2)  # the served model is stored a moment after the notice
    for number, state in enumerate(["healthy"] * 2 + ["damaged"] * 5, 30):
        item = window(2, number, state)
        assert verdict(stack, "damage", lambda item=item: publish(stack, [item])) == state
    incidents = lambda: get(stack, "incidents")["incidents"]  # noqa: E731
    stack.wait(
        lambda: any(i["cause"].startswith("model:damage") for i in incidents()), "an incident"
    )


def test_the_manuals_own_network_is_trained_at_one_gateway_and_served_at_the_other(stack):
    for day, state in enumerate(["sliding", "seized"] * 16):
        start = NOW + (day - 40) * DAY_S
        publish(stack, bearing_day("site-1", start, state))
        label(stack, "bearing", state, start=start, end=start + DAY_S)
    served(
        stack, overlay(BEARING_TASK | EAGER, {"model": {"every_s": 3600}, "stop": {"rounds": 6}})
    )
    stack.wait(lambda: get(stack, "status")["tasks"]["bearing"]["serving"] == 6, "the last version")

    def of_day(start):
        listed = get(stack, "assessments")["assessments"]
        return [s["label"] for s in listed if s["task"] == "bearing" and s["t"] > start - 3600]

    for day, state in enumerate(["sliding", "seized"]):
        start = NOW + (day - 2) * DAY_S
        publish(stack, bearing_day("site-2", start, state))
        assert stack.wait(partial(of_day, start), "an assessment") == [state]
