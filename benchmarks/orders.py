"""Times orders from the cloud's REST route, through a region, to a gateway, as real processes.

Heartbeats are at their default, so only the long polls carry the news. Run it as
`PYTHONPATH=tests python benchmarks/orders.py`.
"""

import random
import statistics
import tempfile
import time
from pathlib import Path

from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from support.sensors import block
from support.servers import Mosquitto, eventually
from support.stack import running_stack

ORDERS = 20
ROUTE = "/v1/structures/site-1/conditions"


def time_one(cloud, gateway, number):
    """Return the seconds until an order has taken effect, and until the cloud shows it done."""
    time.sleep(random.uniform(0, 1))
    given = time.time()
    order = cloud.request("POST", ROUTE, json={"condition_class": str(number)})
    eventually(lambda: cloud.request("GET", "/v1/orders/{}", order["id"])["status"] == "done")
    done = time.time()
    return gateway.request("GET", ROUTE)["conditions"][number]["at"] - given, done - given


def measure(folder, broker):
    quiet = {"parent": {"heartbeat_s": 180}}
    extra = {"region-1": quiet, "gateway-1": quiet | {"office": {"orders": True}}}
    with running_stack(folder, 1, 1, broker.port, extra) as stack:
        with Publisher(Broker(port=broker.port)) as publisher:
            publisher.publish(*wire.encode(block(0, [0, 1, 0], structure="site-1")))
        cloud, gateway = stack.client(), stack.client("gateway-1")
        eventually(lambda: cloud.request("GET", "/v1/structures")["structures"])
        return [time_one(cloud, gateway, number) for number in range(ORDERS)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Mosquitto() as mosquitto:
        timings = measure(Path(scratch), mosquitto)
    for name, seconds in zip(("in effect", "shown done"), zip(*timings, strict=True), strict=True):
        print(f"{name}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")
