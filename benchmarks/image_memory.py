"""Peak memory of a running gateway and its training process, on Linux.

    PYTHONPATH=tests python benchmarks/image_memory.py DATA [--train full] [--images 200]

The gateway is given labelled images, trains two rounds below a real cloud, and assesses three 4K
frames meanwhile. RSS counts the libraries that the two processes share twice, and PSS once.
"""

import argparse
import tempfile
import threading
from collections import Counter
from pathlib import Path

from spanwise.datasets import load_dataset
from support.pictures import concrete, saved
from support.servers import Mosquitto
from support.stack import running_stack

UPLOAD = "/v1/structures/site-1/sensors/camera/frames"
ROUNDS = 2


def megabytes(pid):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    fields = dict(line.split()[:2] for line in lines)
    return {name: int(fields[f"{name.title()}:"]) * 1024 / 1e6 for name in ("RSS", "PSS")}


def watch(gateway_pid, peaks, done):
    while not done.wait(0.05):
        lists = Path(f"/proc/{gateway_pid}/task").glob("*/children")
        children = [pid for file in lists for pid in file.read_text().split()]
        now = Counter()
        for name, pid in zip(("gateway", "trainer"), (gateway_pid, *children), strict=False):
            for measure, value in megabytes(pid).items():
                now[name, measure] = value
                now["both", measure] += value
        peaks |= now


def exercise(stack, dataset, train, count):
    gateway = stack.client("gateway-1")
    items = [item for item in dataset.items if item.split == "train"]
    for item in items[:: max(1, len(items) // count)][:count]:
        frame = gateway.request("POST", UPLOAD, content=item.path.read_bytes())["frame"]
        label = {"task": "images", "label": item.label, "frame": frame}
        gateway.request("POST", "/v1/structures/site-1/labels", json=label)
    model = {"kind": "images", "labels": dataset.labels, "normal": dataset.normal, "train": train}
    rest = {"training": {"min_interval_s": 0}, "stop": {"rounds": ROUNDS}}
    stack.client().create_task({"name": "images", "model": model | {"tile_px": 256}} | rest)
    stack.wait(lambda: gateway.request("GET", "/v1/thresholds")["thresholds"], "a model", 900)
    for seed in range(3):
        gateway.request("POST", UPLOAD, content=saved(concrete(seed, (3840, 2160))))
    stack.wait(lambda: stack.client().task("images")["finished"], "the last round", 900)
    stack.wait(
        lambda: len(gateway.request("GET", "/v1/assessments")["assessments"]) >= 3, "assessments"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--train", default="full")
    parser.add_argument("--images", type=int, default=200)
    given, peaks, done = parser.parse_args(), Counter(), threading.Event()
    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto() as broker,
        running_stack(Path(folder), 0, 1, broker.port) as stack,
    ):
        watcher = threading.Thread(
            target=watch, args=(stack.processes["gateway-1"].pid, peaks, done)
        )
        watcher.start()
        try:
            exercise(stack, load_dataset(given.data), given.train, given.images)
        finally:
            done.set()
            watcher.join()
    for (name, measure), value in sorted(peaks.items()):
        print(f"{name}: {value:.0f} MB {measure}")
