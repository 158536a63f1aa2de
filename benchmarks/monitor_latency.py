"""From a message's publication to its verdict, through Mosquitto and a gateway that is training.

A limit is timed to its event on the local topic; a frame, to its showing in /v1/assessments.

python benchmarks/monitor_latency.py [MESSAGES]
"""

import queue
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from spanwise.mqtt import Broker, Publisher, new_client
from spanwise.signals import wire
from spanwise.signals.types import Frame, Measurement, Reading
from spanwise.signals.values import Label
from spanwise_sim.camera import Camera

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.servers import Mosquitto
from support.stack import running_stack

LABELS = ["sound", "crack"]
TASK = {
    "name": "lining",
    "model": {"kind": "images", "network": "small-cnn", "labels": LABELS, "normal": "sound"},
    "training": {"min_interval_s": 0, "epochs": 3},
}
RNG = np.random.default_rng(0)
CAMERA = Camera.at_random(RNG)


def frame(number, pixels=128):
    return Frame(time.time(), CAMERA.frame(RNG, LABELS[number % 2], pixels=pixels))


def send(publisher, sensor, value):
    message = wire.encode(Measurement("site-1", sensor, value))
    began = time.perf_counter()
    publisher.publish(*message)
    return began


def measure(broker, stack, count):
    events, listener, gateway = queue.Queue(), new_client(broker), stack.client("gateway-1")
    listener.on_message = lambda _client, _data, message: events.put(message.payload)
    listener.connect(broker.host, broker.port)
    listener.subscribe("spanwise-incidents/#")
    listener.loop_start()

    def assessed():
        latest = gateway.request("GET", "/v1/assessments?limit=1")["assessments"]
        return latest and latest[0]["frame"]

    with Publisher(broker) as publisher:
        for number in range(200):
            send(publisher, "camera", shown := frame(number))
            label = Label(task="lining", label=LABELS[number % 2], frame=shown.sha256)
            publisher.publish(*wire.encode_label("site-1", label))
        stack.wait(lambda: (send(publisher, "camera", frame(0)), assessed())[1], "a model")
        versions = len(stack.client().versions("lining"))
        limit_s, image_s = [], []
        for number in range(count):
            began = send(publisher, f"tilt-{number}", Reading(time.time(), 3, "mrad"))
            while f"tilt-{number} broke".encode() not in events.get(timeout=60):
                pass
            limit_s.append(time.perf_counter() - began)
            began = send(publisher, "camera", shown := frame(number))
            while assessed() != shown.sha256:
                assert time.perf_counter() < began + 60, "a frame was never assessed"
                time.sleep(0.005)
            image_s.append(time.perf_counter() - began)
            time.sleep(RNG.uniform(0, 0.2))
    listener.loop_stop()
    for name, seconds in (("limit", limit_s), ("image", image_s)):
        median, p99, most = 1e3 * np.percentile(seconds, [50, 99, 100])
        print(f"{name}: median {median:.0f} ms, p99 {p99:.0f} ms, most {most:.0f} ms")
    print(f"{len(stack.client().versions('lining')) - versions} versions were trained meanwhile")


if __name__ == "__main__":
    extra = {
        "cloud": {"tasks": [TASK]},
        "gateway-1": {"monitoring": {"limits": [{"unit": "mrad", "above": 2}]}},
    }
    with (
        Mosquitto() as server,
        tempfile.TemporaryDirectory() as folder,
        running_stack(Path(folder), 0, 1, server.port, extra) as services,
    ):
        measure(Broker(port=server.port), services, int(sys.argv[1]) if sys.argv[1:] else 300)
