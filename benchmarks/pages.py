"""Elapsed time and size of the cloud's pages and metrics, for made-up fleets with five years behind
them: `python benchmarks/pages.py [STRUCTURES ...]`."""

import re
import statistics
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

from fastapi.testclient import TestClient

from spanwise.durations import DAY_S
from spanwise.federation import reports
from spanwise.federation.trends import Changes, Run
from spanwise.node.access.accounts import hash_token
from spanwise.node.pages.formatting import TONES
from spanwise.node.store.database import Connection
from spanwise.node.store.schema import reports as stored
from spanwise_cloud import service
from spanwise_cloud.config import CloudConfig
from spanwise_cloud.pages import history
from spanwise_cloud.pages.history import tones
from spanwise_cloud.trends import store

YEAR = "/structures/span-0?channel=crack&last=year"
PATHS = ("/", YEAR, "/trends?period=five-years", "/incidents", "/nodes", "/metrics")
INCIDENTS_EACH, CHANGES_EACH, SENSORS_EACH, REPEATS = 20, 60, 8, 9
GOOD, ALARM = TONES.index("good"), TONES.index("alarm")


def fill(db: Connection, structures: int, now: float) -> None:
    good = {"state": "normal", "grade": "good", "rank": 0, "levels": ["good", "alarm"]}
    good |= {"incidents": 0, "condition_class": None}
    sensors = {f"sensor-{n}": "ok" for n in range(SENSORS_EACH)}
    summary = {"modes_hz": {"mode 1": 3.1, "mode 2": 8.4}, "temperature_c": 15, "sensors": sensors}
    evidence = [{"channel": "mode 1", "expected": 3.1, "observed": 3.0, "unit": "Hz"}]
    for index in range(structures):
        name, gateway = f"span-{index}", f"gateway-{index}"
        bodies = {("structure", name): good, ("summary", name): summary, ("status", "node"): {}}
        for n in range(INCIDENTS_EACH):
            current = n == 0 and index % 10 == 0
            bodies["incident", f"{index}-{n}"] = {
                "structure": name,
                "kind": "structure",
                "summary": "mode 1 is 3 Hz, expected 3.1",
                "opened": now - 90 * n * DAY_S,
                "status": "open" if current else "closed",
                "active": current,
                "verdict": None if current else "false-alarm",
                "evidence": evidence,
            }
        batch = [reports.Posted(kind=k, key=n, revision=1, body=b) for (k, n), b in bodies.items()]
        reports.receive(db, gateway, batch, now)
        row = {"gateway": gateway, "structure": name, "day": int(now // DAY_S) - 1}
        worst = bytes([GOOD] * 29 + [ALARM]) * CHANGES_EACH
        db.execute(tones.insert(), row | {"worst": worst, "last": GOOD})
    db.execute(stored.update().values(unsent=False))  # years of incidents were long since announced


def add_a_year(db: Connection, now: float) -> None:
    """Give the first structure a year of a gauge's hourly minimum, mean and maximum."""
    hours = range(int(now // 3600) - 366 * 24, int(now // 3600), 24)
    day = [(1 + hour / 99, 1.1 + hour / 99, 1.2 + hour / 99, 60) for hour in range(24)]
    runs = [Run(channel="crack", unit="mm", hour=hour, values=day) for hour in hours]
    store.apply(db, "gateway-0", "span-0", Changes(runs=runs))


def measure(structures: int, folder: Path) -> None:
    reader = {"name": "reader", "role": "reader", "token_sha256": hash_token("reader")}
    with service.running(CloudConfig(data_dir=folder, credentials=[reader])) as app:
        with app.state.database.write() as db:
            fill(db, structures, time.time())
            add_a_year(db, time.time())
            history.note(db, time.time())
            began = time.process_time()
            history.note(db, time.time())
            print(f"{structures} structures: history {1e3 * (time.process_time() - began):.0f} ms")
        http = TestClient(app, headers={"Authorization": "Bearer reader"})
        [key] = re.findall(r'name="form_key" value="(\w+)"', http.get("/login").text)
        http.post("/login", data={"token": "reader", "form_key": key})
        for path in PATHS:
            size = len(http.get(path).raise_for_status().content)
            times_s = timeit.repeat(
                partial(http.get, path), "gc.enable()", repeat=REPEATS, number=1
            )
            print(f"  {path:44}{1e3 * statistics.median(times_s):6.0f} ms{size / 1e3:7.0f} kB")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (100, 1000)):
        with tempfile.TemporaryDirectory() as name:
            measure(count, Path(name))
