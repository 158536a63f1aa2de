"""A fused task in the real services, whose grade only its cameras can tell."""

import itertools

import numpy as np
import pytest
import safetensors.torch
import torch

from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement, Reading
from spanwise.signals.values import Label
from spanwise_sim.camera import Camera
from support.command import spanwise
from support.grades import MODEL
from support.plain_resnet import PlainResNet
from support.sensors import T0
from support.servers import Mosquitto
from support.stack import running_stack

RNG = np.random.default_rng(0)
STARTS = itertools.count(T0 - 5000, 3)
LINING = {"good": np.array([0.6, 0.6, 0.6]), "poor": np.array([0.5, 0.3, 0.1])}


@pytest.fixture
def stack(tmp_path):
    torch.manual_seed(0)
    safetensors.torch.save_file(PlainResNet().state_dict(), tmp_path / "model.safetensors")
    model = MODEL | {"labels": list(LINING), "vibration": None, "hold_s": 4}
    model |= {"images": {"weights": str(tmp_path), "size_px": 32}}
    training = {"min_interval_s": 0, "epochs": 5, "held_out": 0.25}
    folder = tmp_path / "stack"
    with Mosquitto() as broker, running_stack(folder, 0, 1, broker.port) as stack:
        stack.gateway = stack.client("gateway-1")
        stack.options = "--dir", folder, "--node", "gateway-1"
        with Publisher(Broker(port=broker.port)) as stack.publisher:
            for grade in list(LINING) * 12:
                start = show(stack, wall=grade)
                label = Label(task="safety", label=grade, start=start, end=start + 2)
                stack.publisher.publish(*wire.encode_label("site-1", label))
            stack.wait(lambda: get(stack, "status")["counts"]["labels"] == 24, "the labels")
            task = {"name": "safety", "model": model, "training": training, "stop": {"rounds": 3}}
            stack.client().create_task(task)
            yield stack


def show(stack, **cameras):
    start = next(STARTS)
    values = {"seepage": Reading(start + 1, RNG.normal(0.5, 0.05), "L/min")}
    for name, grade in cameras.items():
        values[name] = Frame(start + 1, Camera(LINING[grade], 0.05, 0.03, 0.012).frame(RNG))
    for name, value in values.items():
        stack.publisher.publish(*wire.encode(Measurement("site-1", name, value), packed=True))
    return start


def get(stack, route):
    return stack.gateway.request("GET", f"/v1/{route}")


def raised(client):
    listed = client.request("GET", "/v1/incidents")["incidents"]
    return [found["active"] for found in listed if found["cause"] == "grade:safety"]


def test_one_camera_raises_the_grade_and_its_silence_does_not_clear_it(stack):
    def seen(**cameras):
        show(stack, **cameras)
        return raised(stack.client())

    def sound_without_the_wall():
        show(stack, crown="good")
        latest = get(stack, "assessments?limit=7")["assessments"]
        return [(a["label"], a["heard"][-1]) for a in latest] == [("good", "images:crown")] * 7

    stack.wait(lambda: seen(crown="good", wall="poor") == [True], "the incident")
    stack.wait(sound_without_the_wall, "seven normal assessments")
    assert raised(stack.gateway) == [True]
    spanwise("structure", "rebaseline", "site-1", "--reason", "camera removed", *stack.options)
    stack.wait(lambda: seen(crown="good") == [False], "the incident to clear")
