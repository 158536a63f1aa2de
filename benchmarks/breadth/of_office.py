"""A gateway with years of gauge readings, run from the office through its cloud."""

import json
import time
from datetime import UTC, datetime

import numpy as np
from of_analysis import GAUGES, gauge_history
from of_gateway import config_of, feed
from stopwatch import settle

from spanwise.mqtt import Broker, Publisher
from spanwise_edge import service
from support.served import served_cloud, serving
from support.servers import Mosquitto, eventually
from support.visiting import sign_in

HEADER = ",".join(["time", "air (degC)", *(f"crack-{n} (mm)" for n in range(GAUGES))]) + "\n"
LIMITS = '[[limits]]\nchannel = "crack-*"\nunit = "mm"\nabove = 3\n'
SERIES = "/v1/structures/quay/series?channel=crack-0"


def lines(t, readings):
    times = (f"{datetime.fromtimestamp(each, UTC):%FT%TZ}" for each in t)
    rows = zip(times, readings.T.round(4).tolist(), strict=True)
    return "".join(",".join([when, *map(str, row)]) + "\n" for when, row in rows)


def uplinks(count, end):
    """Return a LoRaWAN tiltmeter's messages, as ChirpStack publishes them."""
    device = {"deviceName": "pier", "devEui": "00000000000000aa"}
    for t in range(end - 60 * count, end, 60):
        when = datetime.fromtimestamp(t, UTC).isoformat()
        body = {"time": when, "deviceInfo": device, "fPort": 1, "object": {"tilt": t % 7 / 100}}
        yield "application/1/device/00000000000000aa/event/up", json.dumps(body).encode()


def settings(uploads):
    mapping = {"preset": "chirpstack", "topic": "application/+/device/+/event/up"}
    return {
        "parent": {"heartbeat_s": 2},
        "office": {"orders": True, "trends": True, "records": True},
        "ingest": {
            "folders": [{"path": uploads, "structure": "quay"}],
            "mappings": [mapping | {"structure": "pier", "units": {"tilt": "deg"}}],
        },
    }


def measure(watch, folder, scale):
    now, recent = int(time.time()), 24 * scale
    t, readings = gauge_history(np.random.default_rng(77), 8760 * scale)
    t += now - t[-1]
    history, limits = folder / "history.csv", folder / "limits.toml"
    history.write_text(HEADER + lines(t[:-recent], readings[:, :-recent]))
    limits.write_text(LIMITS)
    (folder / "uploads").mkdir()
    (folder / "gateway.toml").write_text('name = "a"\ndata_dir = "gateway"')
    job = "`import`, a year of 10 hourly gauges"
    watch.command(job, "import", folder / "gateway.toml", history, "--structure", "quay")
    with Mosquitto() as broker, served_cloud(folder / "cloud") as cloud:
        config = config_of(folder, broker.port, cloud, settings(folder / "uploads"))
        office = sign_in(cloud.http(), "admin")
        with (
            serving(service.running, config) as served,
            Publisher(Broker(port=broker.port)) as publisher,
        ):
            gateway, site = served.client(), sign_in(served.http(), "admin")

            def catch_up():
                first = f"{SERIES}&to={t[24]}"
                eventually(lambda: time.sleep(1) or office.get(first).json().get("t"), 600)
                settle()

            def upload():
                text = HEADER + lines(t[-recent:], readings[:, -recent:])
                (folder / "uploads" / "today.csv").write_text(text)
                eventually(lambda: time.sleep(0.2) or site.get(f"{SERIES}&from={now}").json()["t"])
                settle()

            watch.time("Services", "Learning that year, and sending its trends", catch_up)
            watch.time("Services", "A day of those gauges in a watched folder", upload)
            batch = list(uplinks(240 * scale, now))
            job = "ChirpStack uplinks, 4 hours"
            watch.time("MQTT", job, lambda: feed(publisher, gateway, "readings", 1, batch))
            for node, http in {"gateway": site, "cloud": office}.items():
                for job, url in {
                    "`series` of that year": SERIES,
                    "The structure's page, with all of it": f"/structures/quay?from={t[0]}",
                    "The owner's report on all of it": f"/v1/report?structure=quay&from={t[0]}",
                }.items():

                    def get(http=http, url=url):
                        http.get(url).raise_for_status()

                    watch.time(f"REST, {node}", job, get, 3)
            for job, *arguments in [
                ("`structure report`, a month", "structure", "report", "--out", folder / "r.html"),
                ("`structure condition`, as an order", "structure", "condition", "quay", "2"),
                ("`site preview` on that year", "site", "preview", limits, "--structure", "quay"),
                ("`site apply`", "site", "apply", limits, "--structure", "quay"),
                ("`order list`", "order", "list"),
                ("`event list`", "event", "list"),
            ]:
                watch.command(job, *arguments, "--url", cloud.url, "--token", "admin")
