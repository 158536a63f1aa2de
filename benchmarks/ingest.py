"""The share of a core that a gateway's ingest takes for 256 channels at 200 Hz, through Mosquitto.

python benchmarks/ingest.py [SECONDS]
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.types import Measurement, Record
from spanwise_edge.archive import Archive
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_edge.schema import open_database

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.servers import Mosquitto, eventually

CHANNELS, RATE_HZ, START = 256, 200, 1_768_464_000
CASES = [(256, 1.0), (4, 1.0), (4, 0.1), (256, 0.25), (256, 0.1)]
"""Each case is a count of sensors, and the seconds in a message."""


def signal(seconds):
    return np.random.default_rng(0).normal(size=(CHANNELS, seconds * RATE_HZ)).astype(np.float32)


def publish(port, sensors, block_s, packed, seconds, prepared):
    samples, width, length = signal(seconds), CHANNELS // sensors, round(block_s * RATE_HZ)
    names, units = tuple(f"c{i:03}" for i in range(width)), ("m/s2",) * width
    messages = []
    for first in range(0, samples.shape[1], length):
        for sensor in range(sensors):
            part = samples[sensor * width : (sensor + 1) * width, first : first + length]
            record = Record(START + first / RATE_HZ, RATE_HZ, names, units, part)
            messages.append(wire.encode(Measurement("bridge", f"s{sensor:03}", record), packed))
    with Publisher(Broker(port=port), in_flight=100) as publisher:
        prepared.set()
        began = time.monotonic()
        # Evenly spread, which gives the gateway the smallest batches and the most commits.
        for index, message in enumerate(messages):
            time.sleep(max(0, began + seconds * index / len(messages) - time.monotonic()))
            publisher.publish(*message)


def measure(sensors, block_s, packed, seconds):
    with Mosquitto() as broker, tempfile.TemporaryDirectory() as folder:
        archive = Archive(open_database(Path(folder, "gateway.db")))
        settings, heard = IngestSettings(broker=Broker(port=broker.port)), []
        with Ingest("bench", settings, archive, [lambda new: heard.append(len(new))]) as ingest:
            eventually(lambda: ingest.ready)
            spawn = multiprocessing.get_context("spawn")
            prepared = spawn.Event()
            case = (broker.port, sensors, block_s, packed, seconds, prepared)
            publisher = spawn.Process(target=publish, args=case)
            publisher.start()
            prepared.wait()
            cpu_s, began = time.process_time(), time.monotonic()
            publisher.join()
            eventually(lambda: sum(heard) == sensors * round(seconds / block_s))
            cpu_s, wall_s = time.process_time() - cpu_s, time.monotonic() - began
        stored = archive.record("bridge", START, START + seconds).samples
    lost = np.count_nonzero(stored != signal(seconds))
    print(
        f"{sensors:3} sensors, {block_s:4} s blocks, {'packed' if packed else 'JSON':6}: "
        f"{cpu_s / seconds:5.1%} of a core, {lost} samples lost, done in {wall_s:.1f} s",
        flush=True,
    )


if __name__ == "__main__":
    for sensors, block_s in CASES:
        for packed in (False, True):
            measure(sensors, block_s, packed, int(sys.argv[1]) if sys.argv[1:] else 20)
