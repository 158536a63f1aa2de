"""Response and fused tasks in the real services, from MQTT to a federated model to an incident."""

import itertools

import numpy as np
import pytest

from spanwise.errors import BadInput, Conflict, NotFound, Unavailable
from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.files import read_record, write_csv
from spanwise.signals.types import Measurement, Reading, Record
from spanwise.signals.values import Label
from support import grades, shaking
from support.command import spanwise, spanwise_json
from support.sensors import T0
from support.servers import Mosquitto
from support.stack import running_stack

SWAY = {"name": "sway", "model": shaking.MODEL, "stop": {"rounds": 2}}
SAFETY = {"name": "safety", "model": grades.MODEL | {"sensors": ["ring"]}, "stop": {"rounds": 3}}
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with Mosquitto() as broker, running_stack(folder, 0, 1, broker.port) as stack:
        stack.broker, stack.gateway = Broker(port=broker.port), stack.client("gateway-1")
        stack.options = "--dir", folder, "--node", "gateway-1"
        pairs = [(0, 0), (0, 0), *itertools.product(range(3), repeat=2)] * 5
        publish(stack, *(shake(n) for n in range(5)))
        publish(stack, *(m for n, pair in enumerate(pairs) for m in graded(n, *pair, label=True)))
        stack.wait(lambda: get(stack, "status")["counts"]["labels"] == len(pairs), "the labels")
        stack.client().create_task(SWAY | {"training": {"min_interval_s": 0}})
        stack.client().create_task(SAFETY | {"training": {"min_interval_s": 0, "epochs": 10}})
        yield stack


def publish(stack, *messages):
    with Publisher(stack.broker) as publisher:
        for message in messages:
            is_label = isinstance(message, Label)
            encoded = wire.encode_label("site-1", message) if is_label else wire.encode(message)
            publisher.publish(*encoded)


def shake(number, **changes):
    record = shaking.quake(number, start=T0 - 10_000 + 16 * number, **changes)
    return Measurement("site-1", "seismic", record)


def graded(number, stiffness, water, label=False):
    start = T0 - 5000 + 2 * number
    vibration, slow = grades.signs(stiffness, water, RNG, start)
    yield Measurement("site-1", "seepage", Reading(start + 1, slow.samples[0, 0], "L/min"))
    yield Measurement("site-1", "ring", vibration)
    if label:
        grade = grades.MODEL["labels"][max(stiffness, water)]
        yield Label(task="safety", label=grade, start=start, end=start + 2)


def get(stack, route):
    return stack.gateway.request("GET", f"/v1/{route}")


def incident(stack, cause):
    """As the cloud has it."""
    listed = stack.client().request("GET", "/v1/incidents")["incidents"]
    return next((found for found in listed if found["cause"] == cause), None)


def learned_events(stack):
    try:
        return get(stack, "tasks/sway/sensors")["events"]
    except (NotFound, Conflict, BadInput):
        return 0


def test_an_engineer_asks_what_a_motion_would_do(stack, tmp_path):
    stack.wait(lambda: learned_events(stack) >= 5, "a model of five events")
    ground, file, out = shaking.burst(9, 0.3), tmp_path / "motion.csv", tmp_path / "roof.csv"
    write_csv(file, Record(0, shaking.RATE_HZ, ("east",), ("gal",), 100 * ground[None]))
    peak = np.abs(shaking.oscillator(ground)).max()
    answer = spanwise_json("response", "what-if", "sway", file, "--out", out, *stack.options)
    assert answer["outputs"]["roof"]["margin"] == pytest.approx(5 - peak, abs=0.05 * peak)
    assert (answer["beyond_training"], answer["sensors"][0]["name"]) == (False, "ground")
    assert np.abs(read_record(out).samples).max() == pytest.approx(peak, rel=0.05)
    text = spanwise("response", "what-if", "sway", file, "--scale", 20, *stack.options)
    assert "OVER THE LIMIT" in text
    assert "BEYOND TRAINING: ground reaches 6 m/s2" in text
    write_csv(file, Record(0, shaking.RATE_HZ, ("east",), ("mm",), ground[None]))
    with pytest.raises(BadInput, match="ground is in mm"):
        spanwise("response", "what-if", "sway", file, *stack.options)


def test_asking_the_cloud_says_to_name_a_gateway(stack):
    with pytest.raises(Unavailable, match="name it with --node"):
        spanwise("response", "events", "sway", *stack.options[:2])


def test_a_weakened_structure_in_a_strong_earthquake_reaches_the_cloud(stack):
    stack.wait(lambda: learned_events(stack) >= 5, "a model of five events")
    publish(stack, shake(5, peak=4, hz=2.3))
    stack.wait(lambda: incident(stack, "response:sway:limit"), "the limit's incident")
    stack.wait(lambda: incident(stack, "response:sway:departure"), "the departure's incident")
    newest = spanwise_json("response", "events", "sway", *stack.options)["events"][0]
    assert newest["state"] == "departed"
    spanwise("response", "use", "sway", newest["id"], *stack.options)
    stack.wait(lambda: learned_events(stack) == 6, "a model of six events")


def test_seepage_alone_lowers_the_safety_grade(stack):
    numbers = itertools.count(100)

    def alarmed():
        publish(stack, *graded(next(numbers), 0, 2))
        found = incident(stack, "grade:safety")
        return found and found["level"] == "alarm"

    stack.wait(alarmed, "the grade's incident")
    assert get(stack, "structures/site-1")["grade"] == "alarm"
