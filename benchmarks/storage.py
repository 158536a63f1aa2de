"""What a running gateway writes to its disk, what its archive stores, and how fast it charts.

python benchmarks/storage.py wear vibration|readings [SECONDS] [RECORD.csv]
python benchmarks/storage.py latency [BREACHES]
python benchmarks/storage.py memory [MINUTES]
python benchmarks/storage.py size RECORD.csv
python benchmarks/storage.py series

`wear` reads the kernel's counts, so it needs Linux, and a temporary folder on a real disk.
"""

import queue
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from monitor_load import minute_of_motion

from spanwise.mqtt import Broker, Publisher, new_client
from spanwise.node.loops import Loop
from spanwise.signals import wire
from spanwise.signals.types import Measurement, Reading, Record
from spanwise_edge.archive import Archive, series, summaries
from spanwise_edge.archive.chunks import series_chunk
from spanwise_edge.schema import open_database

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.servers import Mosquitto
from support.stack import running_stack

RNG = np.random.default_rng(0)
DAY_S = 86_400
T0 = 1_735_689_600.0
LIMITS = [{"unit": "g", "peak": 0.5}, {"unit": "mm", "above": 2}]
WARM_UP_S = 70


@contextmanager
def gateway() -> Iterator:
    """A gateway with limits, under a cloud, with the default heartbeat."""
    parent = {"every_s": 60, "heartbeat_s": 60}
    extra = {"gateway-1": {"monitoring": {"limits": LIMITS}, "parent": parent}}
    with (
        Mosquitto() as server,
        tempfile.TemporaryDirectory() as folder,
        running_stack(Path(folder), 0, 1, server.port, extra) as stack,
        Publisher(Broker(port=server.port)) as publisher,
    ):
        yield stack, publisher, Broker(port=server.port)


def sensors(publisher, load, record=None):
    """Four sensors that take turns, so that no two messages arrive together.

    Readings start in the past and catch up. That fills SQLite's log once, as a gateway's first hour
    does, so that the measured time is like any later one.
    """
    period_s, past_s = (1, 0) if load == "vibration" else (60, 4500)
    began, turns = time.time() - past_s, count()

    def send():
        turn = next(turns)
        t = began + turn * period_s / 4
        if load == "readings":
            value = Reading(t, round(RNG.normal(1, 0.01), 3), "mm")
        else:
            at = turn * 200 % (record.shape[1] - 200) if record is not None else 0
            samples = RNG.normal(0, 1e-3, (4, 200)) if record is None else record[:4, at : at + 200]
            value = Record(t - 1, 200, tuple("wxyz"), ("g",) * 4, samples)
        item = Measurement("site-1", f"sensor-{turn % 4}", value)
        publisher.publish(*wire.encode(item, packed=True))
        return max(0.1, t + period_s / 4 - time.time())

    return Loop("sensors", send)


def kernel_count(pid, file, name):
    """One of the kernel's counts, summed over a process and its children."""
    words = read(Path(f"/proc/{pid}/{file}"))
    children = [c for t in Path(f"/proc/{pid}/task").iterdir() for c in read(t / "children")]
    own = int(words[words.index(f"{name}:") + 1])
    return own + sum(kernel_count(child, file, name) for child in children)


def written_bytes(pid):
    return kernel_count(pid, "io", "write_bytes")


def read(path):
    return path.read_text().split() if path.exists() else []


def load_record(path):
    return np.loadtxt(path, delimiter=",", skiprows=1).T


def wear(load, seconds="600", path=None):
    record = load_record(path) if path else None
    with gateway() as (stack, publisher, _), sensors(publisher, load, record):
        time.sleep(WARM_UP_S)
        pid = stack.processes["gateway-1"].pid
        before = written_bytes(pid)
        time.sleep(float(seconds))
        per_day = (written_bytes(pid) - before) * DAY_S / float(seconds)
        counts = stack.client("gateway-1").request("GET", "/v1/ingest")
    print(f"{load}: {per_day / 1e6:,.0f} MB written a day; {counts['samples']:,} samples stored")


def latency(breaches="100"):
    """From publishing a block that breaks a limit to its event, amid the vibration load."""
    events, seconds = queue.Queue(), []
    with gateway() as (_, publisher, broker):
        listener = new_client(broker)
        listener.on_message = lambda *args: events.put((time.perf_counter(), args[2].payload))
        listener.connect(broker.host, broker.port)
        listener.subscribe("spanwise-incidents/#")
        listener.loop_start()
        with sensors(publisher, "vibration"):
            time.sleep(5)
            for number in range(int(breaches)):
                name = f"shock-{number}"
                # A steady stream of its own, so that only the breach can hurry the commit.
                for peak_g in (0.0, 0.0, 1.0):
                    samples = RNG.normal(0, 1e-3, (1, 50))
                    samples[0, 25] += peak_g
                    time.sleep(0.25)
                    block = Record(time.time() - 0.25, 200, ("z",), ("g",), samples)
                    began = time.perf_counter()
                    publisher.publish(*wire.encode(Measurement("site-1", name, block)))
                while f"{name}/z".encode() not in (event := events.get(timeout=60))[1]:
                    pass
                seconds.append(event[0] - began)
        listener.loop_stop()
    median, p99 = 1e3 * np.percentile(seconds, [50, 99])
    print(f"from a breach to its event: median {median:.0f} ms, p99 {p99:.0f} ms")


def memory(minutes="50"):
    """A gateway that catches up on some minutes of 16 channels at 200 Hz, and so finds modes."""
    began, names = time.time() - 60 * int(minutes), tuple("wxyz")
    with gateway() as (stack, publisher, _):
        client, pid = stack.client("gateway-1"), stack.processes["gateway-1"].pid
        for minute in range(int(minutes)):
            for at, part in enumerate(np.split(minute_of_motion(RNG, 16) / 1e3, 12, axis=1)):
                for sensor, samples in enumerate(np.split(part, 4)):
                    block = Record(began + 60 * minute + 5 * at, 200, names, ("g",) * 4, samples)
                    item = Measurement("site-1", f"sensor-{sensor}", block)
                    publisher.publish(*wire.encode(item, packed=True))
            time.sleep(0.5)
        with sensors(publisher, "vibration"):
            time.sleep(60)
            modes = client.request("GET", "/v1/structures/site-1/modes/latest")["modes"]
            now, peak = (kernel_count(pid, "status", name) / 1e3 for name in ("VmRSS", "VmHWM"))
    print(f"resident: {1.024 * now:.0f} MB, at most {1.024 * peak:.0f} MB; {len(modes)} modes")


@contextmanager
def new_archive() -> Iterator[Archive]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_database(Path(folder, "gateway.db"))) as database,
    ):
        yield Archive(database)


def size(path):
    """Bytes a sample, with indexes and summaries, for a record of six channels at 100 Hz."""
    record = load_record(path)
    names = tuple(f"a{n}" for n in range(len(record)))
    ways = {"as imported": (10_922, 1), "live, 1 s blocks": (100, 4), "each block alone": (100, 1)}
    for unit in ("m/s2", "g"):
        for way, (length, together) in ways.items():
            with new_archive() as archive:
                before = archive.counts()["used_bytes"]
                blocks = [
                    Record(T0 + at / 100, 100, names, (unit,) * 6, record[:, at : at + length])
                    for at in range(0, record.shape[1], length)
                ]
                for at in range(0, len(blocks), together):
                    archive.add(Measurement("timber", "a", b) for b in blocks[at : at + together])
                summaries.advance(archive.database)
                used = archive.counts()["used_bytes"] - before
                print(f"{unit}, {way}: {used / record.size:.2f} bytes a sample")


def chart():
    """CPU time for a simulated year in 1,000 steps."""
    with new_archive() as archive:
        for name, step_s in (("each-minute", 60), ("each-second", 1)):
            for start in np.arange(0, 365 * DAY_S, 1024 * step_s * 512):
                t = T0 + np.arange(start, min(start + 1024 * step_s * 512, 365 * DAY_S), step_s)
                pieces = np.array_split(t, max(1, len(t) // 1024))  # as compaction leaves them
                with archive.database.write(durable=False) as db:
                    chunks = [
                        series_chunk("a", name, "mm", part, RNG.normal(1, 0.01, len(part)).round(3))
                        for part in pieces
                    ]
                    archive.add_chunks(db, chunks)
        # Summaries are the same size at any rate, so a slow stream stands in for a fast one.
        for day in range(365):
            samples = RNG.normal(0, 1e-3, (4, DAY_S // 30))
            block = Record(T0 + day * DAY_S, 1 / 30, tuple("wxyz"), ("g",) * 4, samples)
            archive.add([Measurement("a", "deck", block)])
        while summaries.advance(archive.database):
            pass
        for channel in ("each-minute", "each-second", "deck/z"):
            began = time.process_time()
            found = series.read(archive, "a", channel)
            print(f"{channel}: {1e3 * (time.process_time() - began):.0f} ms, {len(found.t)} steps")


if __name__ == "__main__":
    runs = {"wear": wear, "latency": latency, "memory": memory, "size": size, "series": chart}
    runs[sys.argv[1]](*sys.argv[2:])
