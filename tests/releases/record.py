"""Records what a release stores, so that every later release is tested against it.

Run it with the release installed: `PYTHONPATH=tests python tests/releases/record.py 0.1.0`. It
drives a cloud, a region and a gateway with made-up data, through their commands, MQTT and REST.
"""

import hashlib
import itertools
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import safetensors.numpy
import tomli_w

from spanwise import Client
from spanwise.errors import SpanwiseError
from spanwise.mqtt import Broker, Publisher
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise.signals.wire import encode
from support import grades, pictures, shaking
from support.ringing import ringing
from support.servers import Mosquitto, eventually
from support.watching import RATE_HZ, ambient

ROLES = {"cloud": "cloud", "region-1": "region", "gateway-1": "gateway"}
SPANWISE = [sys.executable, "-m", "spanwise_cli"]
START = float(int(time.time()) - 7200)
RANDOM = np.random.default_rng(0)

VIBRATION = {"kind": "vibration", "labels": ["healthy", "loose"], "normal": "healthy"}
VIBRATION |= {"window_s": 4, "max_hz": 20, "bands": 16}
IMAGES = {"kind": "images", "labels": ["sound", "crack"], "normal": "sound"}
IMAGES |= {"network": "small-cnn", "size_px": 32}
TASKS = {
    "state": {"model": VIBRATION, "structures": ["beam"]},
    "private": {"model": VIBRATION, "structures": ["beam"], "privacy": {"epsilon": 4}},
    "lining": {"model": IMAGES, "structures": ["tunnel"]},
    "sway": {"model": shaking.MODEL, "structures": ["tower"]},
    "safety": {"model": grades.MODEL | {"sensors": ["ring"]}, "structures": ["ring"]},
}


def configure(folder, broker_port):
    settings = ["--regions", "1", "--gateways", "1", "--port", "28400"]
    subprocess.run([*SPANWISE, "init", folder, *settings], check=True)
    for name in ("region-1", "gateway-1"):
        config = tomllib.loads((folder / f"{name}.toml").read_text())
        config["parent"] |= {"every_s": 0, "max_retry_s": 0.5, "heartbeat_s": 2}
        if name == "gateway-1":
            config["ingest"] = {"broker": {"port": broker_port}}
            limits = [{"channel": "crack-*", "unit": "mm", "above": 2.0}]
            config["monitoring"] = {"survey_s": 300, "learn_s": 900, "limits": limits}
            config["monitoring"] |= {"stale_s": 1e9, "clear_s": 60}
        (folder / f"{name}.toml").write_text(tomli_w.dumps(config))


def connect(folder, name):
    address = tomllib.loads((folder / "operator.toml").read_text())[name]
    return Client(address["url"], (folder / address["token"]["file"]).read_text().strip())


def wait(check):
    def attempt():
        with suppress(SpanwiseError):
            return check()

    return eventually(attempt, 600)


def label(structure, **fields):
    return f"spanwise/{structure}/label", json.dumps(fields).encode()


def monitored():
    for minute in range(24):
        t = START + 60 * minute
        samples = ambient(RANDOM, channels=2).astype(np.float32)
        values = {
            "air": Reading(t, 12 + minute / 50, "degC"),
            "crack-1": Reading(t, 2.4 if minute > 20 else 1 + RANDOM.normal(0, 0.01), "mm"),
            "crack-2": Reading(t, 2.2 if minute == 18 else 0.5 + RANDOM.normal(0, 0.01), "mm"),
            "deck": Record(t, RATE_HZ, ("a1", "a2"), ("m/s2",) * 2, samples),
        }
        for sensor, value in values.items():
            yield encode(Measurement("bridge", sensor, value), packed=True)


def beam(numbers):
    for number in numbers:
        t, (name, hz) = START + 4 * number, [("healthy", 12.0), ("loose", 8.0)][number % 2]
        yield encode(Measurement("beam", "tip", ringing(hz, number, start=t)), packed=True)
        for task in ("state", "private"):
            yield label("beam", task=task, label=name, to=t + 4, **{"from": t})


def others():
    for number in range(16):
        image = pictures.photo(number, cracked=number % 2)
        yield encode(Measurement("tunnel", "crown", Frame(START + number, image)), packed=True)
        name, frame = ["sound", "crack"][number % 2], hashlib.sha256(image).hexdigest()
        yield label("tunnel", task="lining", label=name, frame=frame)
    for number in range(4):
        quake = shaking.quake(number, start=START + 16 * number)
        yield encode(Measurement("tower", "seismic", quake), packed=True)
    for number, (stiffness, water) in enumerate([*itertools.product(range(3), repeat=2)] * 2):
        t = START + 2 * number
        vibration, slow = grades.signs(stiffness, water, RANDOM, t)
        yield encode(Measurement("ring", "seepage", Reading(t + 1, slow.samples[0, 0], "L/min")))
        yield encode(Measurement("ring", "ring", vibration), packed=True)
        name = grades.MODEL["labels"][max(stiffness, water)]
        yield label("ring", task="safety", label=name, to=t + 2, **{"from": t})


def publish(broker, messages):
    with Publisher(Broker(port=broker.port)) as publisher:
        for topic, payload in messages:
            publisher.publish(topic, payload)


def train(cloud, gateway):
    for name, settings in TASKS.items():
        quick = {"name": name, "stop": {"rounds": 3}, "training": {"min_interval_s": 0}}
        cloud.create_task(quick | settings)
    for name in TASKS:
        wait(lambda name=name: cloud.task(name)["finished"])
        cloud.promote(name, "latest")
        wait(lambda name=name: gateway.fetch_served(name))
    first = safetensors.numpy.save({"w": np.zeros(4, np.float32)})
    cloud.create_task({"name": "mine", "model": {"kind": "tensors"}, "merge": {"quorum": 1}}, first)
    site = Client(cloud.url, cloud.add_account("site-a", "gateway"))
    site.send_update(site.model("mine", "latest"), {"w": np.arange(4, dtype=np.float32)}, 10)
    wait(lambda: cloud.task("mine")["latest"] == 1)
    cloud.revoke("site-a")


def act(cloud, gateway):
    def breach(sensor):
        incidents = gateway.request("GET", "/v1/incidents?structure=bridge")["incidents"]
        return next((found["id"] for found in incidents if sensor in found["channels"]), None)

    wait(lambda: gateway.request("GET", "/v1/structures/bridge")["baseline"])
    seen, settled = wait(lambda: breach("crack-1")), wait(lambda: breach("crack-2"))
    gateway.request("POST", "/v1/incidents/{}/acknowledge", seen, json={"note": "on my way"})
    verdict = {"verdict": "sensor-fault", "note": "a loose wire"}
    gateway.request("POST", "/v1/incidents/{}/close", settled, json=verdict)
    condition = {"condition_class": "2.3", "note": "main inspection"}
    gateway.request("POST", "/v1/structures/bridge/conditions", json=condition)
    wait(lambda: cloud.request("GET", "/v1/incidents/{}", settled)["status"] == "closed")


def routes(name):
    """Return the routes whose answers a later release must still give."""
    yield from ("/v1/accounts", "/v1/audit")
    if name == "gateway-1":
        yield from ("/v1/incidents", "/v1/sensors", "/v1/status", "/v1/structures/bridge")
        yield from (f"/v1/structures/bridge/{part}" for part in ("baselines", "conditions"))
        yield "/v1/structures/bridge/tracked"
        for structure in ("bridge", "beam", "tower", "ring"):
            yield f"/v1/structures/{structure}/export"
        for structure in ("bridge", "ring"):
            yield f"/v1/structures/{structure}/export?kind=reading"
        for structure in ("beam", "tunnel", "tower", "ring"):
            yield f"/v1/structures/{structure}/labels"
        for number in range(16):
            yield f"/v1/frames/{hashlib.sha256(pictures.photo(number, number % 2)).hexdigest()}"
        yield from (f"/v1/tasks/{task}/served" for task in TASKS)
        return
    if name == "cloud":
        yield "/v1/incidents"
    for task in (*TASKS, "mine"):
        yield from (f"/v1/tasks/{task}{part}" for part in ("", "/versions", "/models/latest"))


def answers(folder, name):
    address = tomllib.loads((folder / "operator.toml").read_text())[name]
    token = (folder / address["token"]["file"]).read_text().strip()
    with httpx.Client(base_url=address["url"], auth=("", token)) as http:
        replies = {route: http.get(route).raise_for_status() for route in routes(name)}
    return {
        route: reply.json()
        if reply.headers["content-type"] == "application/json"
        else {"sha256": hashlib.sha256(reply.content).hexdigest()}
        for route, reply in replies.items()
    }


def record(folder, broker):
    configure(folder, broker.port)
    running = {
        name: subprocess.Popen([*SPANWISE, role, f"{name}.toml"], cwd=folder)
        for name, role in ROLES.items()
    }
    expected = {}

    def finish(name):
        expected[name] = answers(folder, name)
        backup = ["backup", ROLES[name], f"{name}.toml", f"{name}.backup"]
        subprocess.run([*SPANWISE, *backup], cwd=folder, check=True)
        running[name].terminate()
        running[name].wait()

    try:
        cloud, gateway = connect(folder, "cloud"), connect(folder, "gateway-1")
        wait(lambda: cloud.status() and gateway.request("GET", "/readyz"))
        publish(broker, [*monitored(), *beam(range(30)), *others()])
        wait(lambda: gateway.status()["counts"]["labels"] >= 94)
        train(cloud, gateway)
        act(cloud, gateway)
        time.sleep(20)  # for the last votes and reports
        resumed = {"stop": {}, "training": {"min_interval_s": 60}}  # it next trains offline
        cloud.update_task(cloud.task("state")["settings"] | resumed)
        time.sleep(10)
        finish("region-1")
        time.sleep(5)
        finish("cloud")
        publish(broker, beam(range(30, 36)))
        wait(lambda: gateway.status()["tasks"]["state"]["unsent"])
        time.sleep(20)  # for the served models to take in the new labels
        finish("gateway-1")
    finally:
        for process in running.values():
            process.kill()
    return expected


def main(release):
    out = Path(__file__).parent / release
    out.mkdir()
    with tempfile.TemporaryDirectory() as scratch, Mosquitto() as broker:
        folder = Path(scratch, "fleet")
        expected = record(folder, broker)
        (out / "answers.json").write_text(json.dumps(expected, indent=1, sort_keys=True) + "\n")
        for config in folder.glob("*.toml"):
            shutil.move(config, out)
        with tarfile.open(out / "stores.tar.xz", "w:xz") as archive:
            for entry in sorted(folder.glob("[!.]*")):
                archive.add(entry, entry.name)


if __name__ == "__main__":
    main(sys.argv[1])
