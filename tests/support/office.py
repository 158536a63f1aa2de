"""A cloud, a region and a gateway in this process, each of which can be stopped and started."""

from contextlib import ExitStack

from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise_cloud import service as cloud_service
from spanwise_cloud.config import CloudConfig
from spanwise_edge import service as gateway_service
from spanwise_edge.config import GatewayConfig
from spanwise_region import service as region_service
from spanwise_region.config import RegionConfig
from support.sensors import reading
from support.served import Served, credentials, serving
from support.servers import eventually, free_port

ALL_ON = {"orders": True, "trends": True, "records": True}
_KINDS = {
    "cloud": (cloud_service.running, CloudConfig),
    "north": (region_service.running, RegionConfig),
    "gw": (gateway_service.running, GatewayConfig),
}


class Tiers(ExitStack):
    """`cloud`, `north` and `gw`. The engineer `eve` has an account at the cloud and the gateway."""

    def __init__(self, folder, broker_port, **gateway):
        super().__init__()
        self.broker = Broker(port=broker_port)
        ports = {name: free_port() for name in _KINDS}
        self.served = {name: Served(f"http://127.0.0.1:{port}") for name, port in ports.items()}
        self.configs = {
            name: {"data_dir": folder / name, "listen": {"port": port}}
            for name, port in ports.items()
        }
        self.configs["cloud"]["credentials"] = credentials(north="region", eve="engineer")
        self.configs["north"] |= self._child("north", "cloud", gw="gateway")
        self.configs["gw"] |= self._child("gw", "north", eve="engineer") | {
            "ingest": {"broker": self.broker},
            "monitoring": {"limits": [{"unit": "mrad", "above": 2}]},
            "office": ALL_ON,
        }
        self.configs["gw"] |= gateway
        self._running = {name: self.enter_context(ExitStack()) for name in _KINDS}
        self.office = self.enter_context(self.served["cloud"].client("eve"))
        self.local = self.enter_context(self.served["gw"].client("eve"))

    def _child(self, name, parent, **accounts):
        link = {"url": self.served[parent].url, "token": name, "max_retry_s": 0.2}
        return {"name": name, "parent": link, "credentials": credentials(**accounts)}

    def start(self, *names):
        for name in names or _KINDS:
            running, kind = _KINDS[name]
            config = kind.model_validate(self.configs[name])
            self._running[name].enter_context(serving(running, config))
            if name == "gw":
                eventually(lambda: self.local.request("GET", "/v1/ingest")["ready"])

    def stop(self, *names):
        for name in names:
            self._running[name].close()

    def publish(self, *items):
        with Publisher(self.broker) as publisher:
            for item in items:
                publisher.publish(*wire.encode(item, packed=True))

    def tilt(self, at_s, mrad):
        self.publish(reading(at_s, mrad, "tilt", "mrad"))

    def incident(self):
        """Break the limit, and return the incident's id once the cloud knows its structure."""
        self.tilt(0, 3)
        route = "/v1/incidents?kind=structure"
        [found] = eventually(lambda: self.office.request("GET", route)["incidents"])
        eventually(lambda: self.office.request("GET", "/v1/structures")["structures"])
        return found["id"]

    def settled(self, order):
        def now():
            found = self.office.request("GET", "/v1/orders/{}", order["id"])
            return found["status"] != "waiting" and found

        return eventually(now)

    def order(self, method, route, body=None):
        """Give an order at the cloud, and return it once it is settled."""
        return self.settled(self.office.request(method, route, json=body))
