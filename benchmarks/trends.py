"""Measures the bytes that trends cost, and the time to serve a year of them from Postgres.

Run it as `PYTHONPATH=tests python benchmarks/trends.py bytes FILE...`, or with `query`.
"""

import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import sqlalchemy as sa

from spanwise.federation import reports
from spanwise.monitoring.channels import ChannelStatus
from spanwise.node.store.database import Database
from spanwise.signals.files import Options
from spanwise.structure_pages.channel_chart import Band
from spanwise_cloud import service
from spanwise_cloud.config import CloudConfig
from spanwise_cloud.trends import store
from spanwise_edge.archive import Archive
from spanwise_edge.archive.chunks import series_chunk
from spanwise_edge.archive.importing import Placement, import_file
from spanwise_edge.monitoring.bands import BandSpan
from spanwise_edge.office.trends import TrendSender
from spanwise_edge.schema import open_database
from support import reporting
from support.served import credentials, serving
from support.servers import Postgres, free_port
from support.visiting import DESKTOP, chromium, visit

FIRST_DAY = 20_000
STRUCTURES, CHANNELS, ASKED = 1000, 20, 20
LIVE_DAYS = 3


def carry(sender, archive, cloud):
    """Take one step, pass its batch to the cloud, and return the bytes of the report."""
    sender.step()
    with archive.database.write() as db:
        batches, _ = reports.unsent_trends(db, 1, 1)
        reports.mark_sent(db, batches)
    with cloud.write() as db:
        reports.receive(db, "gateway", batches, 0)
    store.store_waiting(cloud)
    return sum(len(batch.model_dump_json(exclude_defaults=True)) for batch in batches)


def imported(path):
    archive, cloud = Archive(open_database(None)), Database(None)
    import_file(archive, path, Placement("site"), Options(), 1 << 40, lambda _: None)
    sender, started = TrendSender(archive, list, bool), time.process_time()
    size = sum(iter(lambda: carry(sender, archive, cloud), 0))
    with cloud.read() as db:
        days = db.scalar(sa.select(sa.func.count()).select_from(store.days))
    cpu_s = time.process_time() - started
    print(f"{path.name}: {days} channel-days, {size / days:.0f} bytes each, {cpu_s:.1f} s of CPU")


def live(channels):
    """Noise compresses worst, so readings and bands are noise. The first day is not counted."""
    archive, cloud, rng = Archive(open_database(None)), Database(None), np.random.default_rng(0)
    latest, sizes, now = [], [], 0.0

    def spans(structure):
        return {each.name: BandSpan(86_400 * FIRST_DAY, each.t, 1) for _, each in latest}

    def band(structure, channel, t, unit):
        expected = rng.normal(size=len(t))
        return Band(t, expected - 3, expected + 3), []

    bands = SimpleNamespace(spans=spans, at=band)
    sender = TrendSender(archive, lambda: latest, bool, lambda: now, bands)
    for step in range(72 * (1 + LIVE_DAYS)):
        now = 86_400 * FIRST_DAY + 1200.0 * step
        t, values = now - np.array([600, 300]), rng.normal(size=(channels, 2))
        named = {f"gauge-{number}": own for number, own in enumerate(values)}
        with archive.database.write() as db:
            archive.add_chunks(db, [series_chunk("site", k, "mm", t, v) for k, v in named.items()])
        latest[:] = [
            ("site", ChannelStatus(name, "gauge", "mm", round(own[1], 9), t[1], None, None))
            for name, own in named.items()
        ]
        sizes.append(carry(sender, archive, cloud))
    each, batches = sum(sizes[72:]) / LIVE_DAYS / channels, np.count_nonzero(sizes[72:])
    print(
        f"{channels} live: {each:.0f} bytes a channel-day, {batches / LIVE_DAYS:.0f} batches a day"
    )


def fill(database):
    """Give a few channels every day of a year, and all others one in twelve, in order of time."""
    day = np.ones(24, store.HOUR)
    for name in ("min", "mean", "max"):
        day[name] = np.random.default_rng(0).normal(size=24)
    rows = sa.text(
        "INSERT INTO trend_days SELECT id, :day, 'm', :data FROM trend_channels "
        "WHERE (id + :day) % 12 = 0 OR id % :apart = 0"
    )
    with database.write() as db:
        for number in range(STRUCTURES):
            gateway, structure = f"north/gateway-{number}", f"site-{number}"
            reporting.structure(db, gateway, structure, time.time())
            own = {"gateway": gateway, "structure": structure, "unit": "mm"}
            db.execute(store.channels.insert(), [own | {"name": f"g{n}"} for n in range(CHANNELS)])
        for number in range(FIRST_DAY, FIRST_DAY + 365):
            apart = STRUCTURES * CHANNELS // ASKED
            db.execute(rows, {"day": number, "data": day.tobytes(), "apart": apart})
        db.execute(sa.text("ANALYZE"))
        sizes = "SELECT count(*), pg_total_relation_size('trend_days') FROM trend_days"
        count, size = db.execute(sa.text(sizes)).one()
    print(f"{count} channel-days, {size / count:.0f} bytes each")


def server_cpu_s(postgres):
    """Return the CPU time that the server's processes have used. It needs Linux."""
    pid = postgres.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return (
        sum(int(Path(f"/proc/{each}/schedstat").read_text().split()[0]) for each in children) / 1e9
    )


def query():
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        url = postgres.new_database()
        with closing(Database(url)) as database:
            fill(database)
        settings = {"data_dir": folder, "database_url": url, "listen": {"port": free_port()}}
        config = CloudConfig.model_validate(settings | {"credentials": credentials()})
        with serving(service.running, config) as cloud, cloud.client() as client:
            for most in (1000, 10_000):
                times, cpu, before = [], [], server_cpu_s(postgres)
                for number in range(STRUCTURES - 1, 0, -STRUCTURES // ASKED):
                    route = (
                        f"/v1/structures/site-{number}/series?channel=g{CHANNELS - 1}&most={most}"
                    )
                    started, used = time.perf_counter(), time.process_time()
                    assert len(client.request("GET", route)["t"]) == min(most, 8760)
                    times.append(1e3 * (time.perf_counter() - started))
                    cpu.append(1e3 * (time.process_time() - used))
                print(
                    f"most={most}: median {statistics.median(times):.0f} ms, "
                    f"slowest {max(times):.0f} ms, median CPU {statistics.median(cpu):.0f} ms, "
                    f"and at Postgres {1e3 * (server_cpu_s(postgres) - before) / ASKED:.0f} ms"
                )
            draw(cloud.url)


def draw(url):
    """Time a year's page in Chromium, from the request until a picture of it has been taken."""
    with chromium() as browser, visit(browser, url, "reader", DESKTOP) as page:
        times = []
        for number in range(STRUCTURES - 1, 0, -STRUCTURES // ASKED):
            started = time.perf_counter()
            page.goto(f"/structures/site-{number}?channel=g{CHANNELS - 1}&last=all")
            page.screenshot()
            times.append(1e3 * (time.perf_counter() - started))
            assert page.locator("[data-zoom] path").count()
        print(f"drawn: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


if __name__ == "__main__":
    if sys.argv[1] == "query":
        query()
    else:
        for file in sys.argv[2:]:
            imported(Path(file))
        for count in (1, 5, 20):
            live(count)
