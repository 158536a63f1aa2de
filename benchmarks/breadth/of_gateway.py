"""A gateway that is fed through Mosquitto, and then asked about what it holds."""

import json
import time

import numpy as np
from of_learning import LINING
from stopwatch import settle, start_and_stop

from spanwise.federation.tasks.task import Task
from spanwise.mqtt import Broker, Publisher
from spanwise.settings import overlay
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement, Reading
from spanwise.signals.values import Label
from spanwise_edge import service
from spanwise_edge.config import GatewayConfig
from spanwise_edge.learning.training.first_model import first_model
from spanwise_sim.camera import Camera
from spanwise_sim.fleets.bridges import bridge
from support.served import credentials, served_cloud, serving
from support.servers import Mosquitto, eventually, free_port
from support.stack import running_stack
from support.visiting import sign_in

PAGES = (
    "/",
    "/structures/{structure}",
    "/signal/{structure}",
    "/incidents",
    "/frames",
)
GAUGES, BLOCK_S = 10, 10
MAPPING = {"preset": "thingsboard", "topic": "telemetry", "structure": "bridge", "unit": "deg"}
SETTINGS = {
    "ingest": {"mappings": [MAPPING]},
    "monitoring": {"learn_s": 7200, "limits": [{"unit": "mm", "above": 2}]},
}


def messages(span_s, end):
    """Return each job's messages, with the gateway's count that they add to."""
    rng, start = np.random.default_rng(77), end - span_s
    site, camera = bridge("girder", rng), Camera.at_random(rng)
    motion = site.vibration(rng)
    blocks = [
        site.as_record(t, motion.block(round(BLOCK_S * site.rate_hz)))
        for t in range(start, end, BLOCK_S)
    ]
    frames = [Frame(t, camera.frame(rng, "sound")) for t in range(start, end, 120)]
    minutes = range(start, end, 60)

    def sent(sensor, values, packed=False):
        return [wire.encode(Measurement("bridge", sensor, value), packed) for value in values]

    def row(t):
        values = {f"tilt-{n}": rng.normal(0, 0.01) for n in range(GAUGES)}
        return "telemetry", json.dumps({"pier": [{"ts": t * 1000, "values": values}]}).encode()

    def label(t):
        fields = {"task": "state", "label": "healthy", "from": t, "to": t + 60}
        return wire.encode_label("bridge", Label.model_validate(fields))

    air = [Reading(t, float(site.climate.temperature_c(t)), "degC") for t in minutes]
    swings = [Reading(t, 3.0, "mm") for t in minutes[::20]]
    broken = [sent(f"crack-{n}", [reading])[0] for n, reading in enumerate(swings)]
    return {
        "4 hours of readings, one a minute": ("readings", 1, sent("air", air)),
        "ThingsBoard rows of 10 gauges": ("readings", GAUGES, list(map(row, minutes))),
        "Vibration in JSON blocks of 10 s, monitored": ("blocks", 1, sent("deck", blocks)),
        "A frame each 2 minutes, assessed": ("frames", 1, sent("camera", frames, True)),
        "A label a minute": ("labels", 1, list(map(label, minutes))),
        "12 readings that each open an incident": ("readings", 1, broken),
    }, frames[-1]


def config_of(folder, port, cloud, own):
    """Return the config of a gateway below `cloud`, with the settings in `own` laid over it."""
    settings = {
        "name": "a",
        "data_dir": folder / "gateway",
        "listen": {"port": free_port()},
        "credentials": credentials(),
        "parent": {"url": cloud.url, "token": "a", "every_s": 0},
        "ingest": {"broker": {"port": port}},
    }
    return GatewayConfig.model_validate(overlay(settings, own))


def publish_model(cloud):
    """Publish a model that says `sound`, since a gateway does not assess with a first model."""
    admin, other = cloud.client(), cloud.client("b")
    admin.create_task(LINING, first_model(Task.model_validate(LINING)).to_bytes())
    first = other.model("lining", "latest")
    biases = {name: t + np.float32([5, -5]) for name, t in first.tensors.items() if t.shape == (2,)}
    other.send_update(first, first.tensors | biases, weight=10)
    eventually(lambda: admin.task("lining")["latest"])
    admin.promote("lining", "latest")


def feed(publisher, gateway, count, each, batch):
    def stored():
        return gateway.request("GET", "/v1/ingest")[count]

    expected = stored() + each * len(batch)
    for message in batch:
        publisher.publish(*message)
    settle()
    eventually(lambda: stored() == expected)


def measure(watch, folder, scale):
    jobs, frame = messages(4 * 3600 * scale, int(time.time()))
    with Mosquitto() as broker, served_cloud(folder / "cloud") as cloud:
        publish_model(cloud)
        with (
            serving(service.running, config_of(folder, broker.port, cloud, SETTINGS)) as served,
            Publisher(Broker(port=broker.port)) as publisher,
        ):
            gateway, http = served.client(), sign_in(served.http(), "admin")
            eventually(lambda: http.get("/readyz").is_success)
            eventually(lambda: http.get("/v1/tasks/lining/served").is_success, 300)
            for job, batch in jobs.items():
                watch.time("MQTT", job, lambda batch=batch: feed(publisher, gateway, *batch))
            assessed = gateway.request("GET", "/v1/assessments")["assessments"]
            assert {each["label"] for each in assessed} == {"sound"}
            incident = gateway.request("GET", "/v1/incidents")["incidents"][0]["id"]
            names = {"structure": "bridge", "sha256": frame.sha256, "incident": incident}
            watch.routes("gateway", http, PAGES, task="lining", **names)
            address = ("--url", served.url, "--token", "admin")
            watch.command("`structure show`", "structure", "show", "bridge", *address)

            def rebaseline():
                body = {"reason": "new surfacing", "from": 1e9}
                gateway.request("POST", "/v1/structures/bridge/baselines", json=body)
                settle()

            watch.time("REST, gateway", "A new baseline from all of it", rebaseline)
        stored = {"gateway-1": {"data_dir": str(folder / "gateway")}}
        with running_stack(folder / "stack", 0, 1, broker.port, stored, start=False) as stack:
            job = "`gateway`: start, load its model and stop"
            watch.time("CLI", job, lambda: start_and_stop(stack, "gateway-1"))
