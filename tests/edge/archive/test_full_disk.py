"""A real gateway and cloud, while another file fills the gateway's disk."""

import time
import tomllib

import httpx
import numpy as np
import pytest

from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.types import Measurement, Reading
from support.disks import fill, small_disk
from support.sensors import T0, block
from support.servers import eventually
from support.stack import running_stack
from support.visiting import sign_in
from support.watching import receiver

NAME = "gateway-1"


def active(client):
    found = client.request("GET", "/v1/incidents")["incidents"]
    return " ".join(each["summary"] for each in found if each["active"])


def test_limits_alarms_and_sign_in_go_on(mosquitto, tmp_path):
    disk = tmp_path / "data" / NAME
    with small_disk(disk, 60) as is_mounted, receiver() as hook:
        if not is_mounted:
            pytest.skip("this user may not mount a disk")
        settings = {
            "monitoring": {"limits": [{"unit": "mm", "above": 2}]},
            "incidents": {"webhooks": [hook.hook]},
        }
        with (
            running_stack(tmp_path, 0, 1, mosquitto.port, {NAME: settings}) as stack,
            Publisher(Broker(port=mosquitto.port)) as publisher,
        ):
            gateway, cloud = stack.client(NAME), stack.client()

            def crack(width_mm):
                item = Measurement("site-1", "crack", Reading(time.time(), width_mm, "mm"))
                publisher.publish(*wire.encode(item))

            crack(0.5)
            eventually(lambda: gateway.request("GET", "/v1/ingest")["readings"])
            fill(disk)
            eventually(lambda: "disk" in active(gateway))
            filler = fill(disk)  # the other program goes on, and takes whatever is left

            noise = np.random.default_rng(0).normal(size=10_000)
            for t in range(150):  # 5 MB, which is more than the database has room for
                item = block(t, noise, 10_000, structure="site-1")
                publisher.publish(*wire.encode(item, packed=True))
            crack(9)
            eventually(lambda: "disk" in active(cloud) and "9 mm" in active(cloud))
            eventually(lambda: "9 mm" in str(hook.events) and "disk is" in str(hook.events))
            address = tomllib.loads((tmp_path / "operator.toml").read_text())[NAME]
            with httpx.Client(base_url=address["url"]) as browser:
                sign_in(browser, (tmp_path / address["token"]["file"]).read_text().strip())
            history = gateway.request("GET", "/v1/structures/site-1/series?channel=crack")
            assert (history["unit"], history["max"]) == ("mm", pytest.approx([0.5, 9]))
            first = gateway.request("GET", "/v1/structures/site-1/series?channel=deck")["t"][0]
            assert first == T0

            stack.stop(NAME, kill=True)
            stack.start(NAME)
            filler.unlink()
            eventually(lambda: "disk" not in active(gateway))
            assert (disk / "gateway.db-reserve").exists()
