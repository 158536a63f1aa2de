import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx

from spanwise import Client
from spanwise.datasets import load_dataset
from spanwise.mqtt import Publisher
from spanwise.settings import load
from spanwise.signals import wire
from spanwise.signals.types import Measurement
from spanwise_cli.connection import connect
from spanwise_edge import Predictor
from spanwise_edge.config import GatewayConfig
from support.servers import eventually


@contextmanager
def demo(tmp_path, *options):
    command = [sys.executable, "-m", "spanwise_cli", "demo", "--json", *map(str, options)]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and so would the demo.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, env=environment, preexec_fn=heed, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def result_of(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return json.loads(line)


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has just ended
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(process)
    return found


def test_the_demo_trains_two_simulated_tasks_and_leaves_nothing_behind(tmp_path):
    with demo(tmp_path, "--rounds", 10) as process:
        result = result_of(process)
        assert process.wait() == 0
    assert [task["task"] for task in result["tasks"]] == ["spans", "lining"]
    for task in result["tasks"]:
        assert task["accuracy"] > task["local_accuracy"] + 0.1
    assert not processes_in(tmp_path)
    assert not list(tmp_path.glob("spanwise-*"))


def test_on_measured_data_the_fleet_learns_what_no_gateway_can_and_serves_it(tmp_path, data):
    with demo(tmp_path, "--data", data / "beam", "--keep") as process:
        result = result_of(process)
        assert result["accuracy"] >= 0.95
        assert result["local_accuracy"] < 0.6
        url = f"{result['cloud_url']}/v1/tasks/{result['task']}/models/{result['version']}"
        fetched = httpx.get(url, headers={"Authorization": f"Bearer {result['token']}"})
        assert fetched.headers["etag"].strip('"') == hashlib.sha256(fetched.content).hexdigest()

        dataset = load_dataset(data / "beam")
        # The first gateway holds no label of this class.
        item = next(i for i in dataset.items if (i.split, i.label) == ("test", "pos4"))
        stable = Client(result["cloud_url"], result["token"]).fetch(result["task"])
        assert Predictor(stable).predict(item.path).label == "pos4"
        gateway = connect(Path(result["dir"]), "gateway-1")
        record = replace(dataset.read(item), start=time.time())
        with Publisher(
            load(GatewayConfig, Path(result["dir"], "gateway-1.toml")).ingest.broker
        ) as mqtt:
            mqtt.publish(*wire.encode(Measurement("site-1", "accel", record)))
        assessed = eventually(lambda: gateway.request("GET", "/v1/assessments")["assessments"])
        assert (assessed[0]["label"], assessed[0]["normal"]) == ("pos4", False)

        assert len(processes_in(tmp_path)) == 12
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert not processes_in(tmp_path)


def test_no_process_outlives_a_demo_that_is_killed(tmp_path):
    with demo(tmp_path) as process:
        eventually(lambda: len(processes_in(tmp_path)) >= 8)
        process.kill()
    eventually(lambda: not processes_in(tmp_path))
