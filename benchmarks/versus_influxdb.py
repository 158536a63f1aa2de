"""A gateway beside InfluxDB 1: 256 channels at 200 Hz, and a query of a year's trend.

python benchmarks/versus_influxdb.py [RECORD.csv] [SECONDS]

Each side checks a password, and has its data on the disk before it acknowledges. The channels
are cut from the record, or else are simulated. It needs Linux, and `influxd` (Debian's influxdb).
"""

import os
import shutil
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import numpy as np
import tomli_w
from storage import DAY_S, RNG, T0, kernel_count, load_record, read

from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.types import Measurement, Record
from spanwise_edge.archive import Archive
from spanwise_edge.archive.chunks import series_chunk
from spanwise_edge.schema import open_database

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.servers import Embedded, Server, eventually, free_port
from support.stack import running_stack

CHANNELS, RATE_HZ = 256, 200
SENSORS = (64, 4)
WARM_UP_S = 5
YEAR_S, STEPS = 365 * DAY_S, 1000
GAUGES = {"each-minute": 60, "each-10-s": 10}
LOGIN = {"username": "site", "password": "benchmark"}


class InfluxDB(Server):
    """With its defaults, but that it reports nothing and soon writes an idle cache to its files."""

    def command(self):
        config = {
            "reporting-enabled": False,  # Debian's name
            "reporting-disabled": True,
            "bind-address": f"127.0.0.1:{free_port()}",
            "meta": {"dir": "meta"},
            "data": {"dir": "data", "wal-dir": "wal", "cache-snapshot-write-cold-duration": "3s"},
            "monitor": {"store-enabled": False},
            "http": {"bind-address": f"127.0.0.1:{self.port}", "auth-enabled": True},
        }
        (self.folder / "influxdb.conf").write_text(tomli_w.dumps(config))
        return ["influxd", "-config", "influxdb.conf"]

    def start(self):
        super().start()
        url, auth = f"http://127.0.0.1:{self.port}", tuple(LOGIN.values())
        self.http = httpx.Client(base_url=url, auth=auth, params={"db": "site"}, timeout=60)
        self.query("CREATE USER {} WITH PASSWORD '{}' WITH ALL PRIVILEGES".format(*auth))
        self.query("CREATE DATABASE site")

    def query(self, text):
        answer = self.http.post("/query", params={"q": text, "epoch": "s"}).raise_for_status()
        return answer.json()["results"][0].get("series")

    def write(self, lines):
        content = "\n".join(lines)
        self.http.post("/write", params={"precision": "ms"}, content=content).raise_for_status()

    def settled_bytes(self):
        """Wait until its log is empty and it has stopped compacting, and return what it stores."""
        eventually(lambda: not self._size("*.wal"))
        wait_until_idle(self.process.pid)
        return self._size("*.tsm")

    def _size(self, pattern):
        return sum(path.stat().st_size for path in self.folder.rglob(pattern))


class GuardedBroker(Embedded):
    def command(self):
        account = {"name": "site", "password": LOGIN["password"], "reads": ["#"], "writes": ["#"]}
        config = {"listeners": [{"port": self.port}], "accounts": [account]}
        (self.folder / "broker.toml").write_text(tomli_w.dumps(config))
        return [*super().command()[:-2], "broker.toml"]


def spent(pid):
    """A process's CPU seconds, and the bytes that it has had written to the disk."""
    ticks = sum(map(int, read(Path(f"/proc/{pid}/stat"))[13:15]))
    written = kernel_count(pid, "io", "write_bytes")
    cancelled = kernel_count(pid, "io", "cancelled_write_bytes")
    return np.array([ticks / os.sysconf("SC_CLK_TCK"), written - cancelled])


def wait_until_idle(pid):
    before = -1
    while (cpu_s := spent(pid)[0]) - before > 0.2:
        before = cpu_s
        time.sleep(2)


def channels(path, seconds):
    """Samples of (channels, time). Each four channels take the record from another place."""
    length = seconds * RATE_HZ
    record = load_record(path) if path else RNG.normal(0, 2e-3, (6, 10 * length)).round(6)
    starts = np.linspace(0, record.shape[1] - length, CHANNELS // 4).astype(int).repeat(4)
    return np.array([record[n % len(record), at : at + length] for n, at in enumerate(starts)])


def names(samples):
    return tuple(f"c{n:02}" for n in range(samples.shape[1]))


def ingest_ours(stack, broker, samples):
    """In real time, in blocks of 1 s that are evenly spread, with monitoring on."""
    client, seconds = stack.client("gateway-1"), samples.shape[2] // RATE_HZ
    pids = stack.processes["gateway-1"].pid, broker.process.pid
    axes, units = names(samples), ("m/s2",) * samples.shape[1]
    with Publisher(Broker(port=broker.port, **LOGIN)) as publisher:
        began = time.time()
        for second, blocks in enumerate(np.split(samples, seconds, axis=2)):
            if second == WARM_UP_S:
                before, counts = [spent(pid) for pid in pids], client.request("GET", "/v1/ingest")
            for sensor, block in enumerate(blocks):
                time.sleep(max(0, began + second + sensor / len(blocks) - time.time()))
                record = Record(began + second - 1, RATE_HZ, axes, units, block)
                item = Measurement("site-1", f"s{sensor}", record)
                publisher.publish(*wire.encode(item, packed=True))
    gateway, relay = (spent(pid) - then for pid, then in zip(pids, before, strict=True))
    eventually(lambda: client.request("GET", "/v1/ingest")["samples"] == samples.size)
    after = client.request("GET", "/v1/ingest")
    stored = (after["used_bytes"] - counts["used_bytes"]) / (after["samples"] - counts["samples"])
    measured_s = seconds - WARM_UP_S
    print(f"Of ours, the broker took {relay[0] / measured_s:.1%} of a core, and wrote", end=" ")
    print(f"{relay[1] / measured_s / samples[..., :RATE_HZ].size:.2f} bytes a sample.")
    return *(gateway + relay) / measured_s, stored


def ingest_theirs(samples):
    """In one batch for each second, with a line for each sensor's values at one time."""
    seconds = samples.shape[2] // RATE_HZ
    line = ",".join(f"{axis}={{}}" for axis in names(samples))
    with InfluxDB() as influx:
        before = spent(influx.process.pid)
        for second, blocks in enumerate(np.split(samples, seconds, axis=2)):
            first_ms = int(T0 + second) * 1000
            influx.write(
                f"vibration,sensor=s{sensor} {line.format(*row)} {first_ms + 1000 * at // RATE_HZ}"
                for sensor, block in enumerate(blocks)
                for at, row in enumerate(block.T.tolist())
            )
        stored = influx.settled_bytes() / samples.size
        used = spent(influx.process.pid) - before
        assert sum(influx.query("SELECT count(*) FROM vibration")[0]["values"][0]) == samples.size
    return *used / seconds, stored


def trends(stack):
    """Yield each gauge, and the median seconds for its simulated year over HTTP on each side."""
    client, path = stack.client("gateway-1"), stack.folder / "data/gateway-1/gateway.db"
    start = int(T0) // (YEAR_S // STEPS) * (YEAR_S // STEPS)  # where one of InfluxDB's steps starts
    with InfluxDB() as influx, closing(open_database(path)) as database:
        for name, step_s in GAUGES.items():
            t = start + np.arange(0.0, YEAR_S + 1, step_s)
            values = (np.sin(2 * np.pi * t / DAY_S) + RNG.normal(0, 0.01, len(t))).round(3)
            pieces = [slice(at, at + 4096) for at in range(0, len(t), 4096)]  # as an import does
            with database.write() as db:
                chunks = [series_chunk("site-1", name, "mm", t[p], values[p]) for p in pieces]
                Archive(database).add_chunks(db, chunks)
            for piece in pieces:
                points = zip(t[piece].tolist(), values[piece].tolist(), strict=True)
                influx.write(f"{name} mm={value} {at * 1000:.0f}" for at, value in points)
        influx.settled_bytes()
        wait_until_idle(stack.processes["gateway-1"].pid)
        for name in GAUGES:
            asked = {"channel": name, "from": start, "to": start + YEAR_S, "most": STEPS}
            text = (
                f'SELECT min(mm), mean(mm), max(mm) FROM "{name}" WHERE time >= {start}s '
                f"AND time < {start + YEAR_S}s GROUP BY time({YEAR_S // STEPS}s)"
            )
            times = []
            for _ in range(7):
                began = time.perf_counter()
                ours = client.request("GET", "/v1/structures/site-1/series", params=asked)
                between = time.perf_counter()
                theirs = influx.query(text)[0]["values"]
                times.append((between - began, time.perf_counter() - between))
            found = np.transpose([ours[key] for key in ("min", "mean", "max")])
            np.testing.assert_allclose(found, np.array(theirs)[:, 1:], atol=1e-9)
            yield name, np.median(times, axis=0)


@contextmanager
def site():
    with GuardedBroker() as broker, tempfile.TemporaryDirectory() as folder:
        login = {"gateway-1": {"ingest": {"broker": LOGIN}}}
        with running_stack(Path(folder), 0, 1, broker.port, login) as stack:
            yield stack, broker


def show(name, ours, theirs):
    print(f"| {name} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f} |", flush=True)


def main(path="", seconds="95"):
    if not shutil.which("influxd"):
        print("InfluxDB is not installed, so it is not compared.")
        return
    every, per_s = channels(path, int(seconds)), CHANNELS * RATE_HZ
    print(f"The channels are {'cut from ' + path if path else 'simulated'}.")
    print("| | Spanwise | InfluxDB | Times better |\n|---|---|---|---|")
    for sensors in SENSORS:
        samples = every.reshape(sensors, -1, every.shape[1])
        with site() as (stack, broker):
            ours = ingest_ours(stack, broker, samples)
        # Short decimals cost InfluxDB less to parse, and float32's less to store: take its best.
        some = samples[..., : 60 * RATE_HZ]
        theirs = np.min([ingest_theirs(some), ingest_theirs(some.astype(np.float32))], axis=0)
        show(f"{sensors} sensors: CPU, % of a core", 100 * ours[0], 100 * theirs[0])
        show(f"{sensors} sensors: bytes written a sample", ours[1] / per_s, theirs[1] / per_s)
        show(f"{sensors} sensors: bytes stored a sample", ours[2], theirs[2])
    with site() as (stack, _):
        for name, medians_s in trends(stack):
            show(f"A year of {name}, ms", *1e3 * medians_s)


if __name__ == "__main__":
    main(*sys.argv[1:])
