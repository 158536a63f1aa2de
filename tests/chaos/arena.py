"""The services as processes, each behind a faulty proxy, with their broker and databases."""

import signal
import tempfile
import tomllib
from contextlib import ExitStack, closing
from pathlib import Path

import tomli_w

from chaos.receiver import Receiver
from spanwise.node.store.database import Database
from spanwise_cli.deploy import plan, provision
from spanwise_cli.deploy.stack import Stack, free_ports
from spanwise_edge.schema import open_database
from support.disks import small_disk
from support.proxy import Proxy
from support.servers import Embedded, Postgres, Redis, eventually, listening

REPLICA = "cloud-replica"
QUOTA_BYTES = 20_000_000


class Arena(ExitStack):
    """With `postgres`, the cloud is two replicas on one Postgres and one Redis."""

    def __init__(self, postgres, regions, gateways):
        super().__init__()
        self._shape = postgres, regions, gateways
        self.postgres = self.redis = None

    def __enter__(self):
        super().__enter__()
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._build(*self._shape)
            on_failure.pop_all()
        return self

    def _build(self, postgres, regions, gateways):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="chaos-")))
        self.broker = self.enter_context(Embedded())
        self.webhook = self.enter_context(Receiver())
        self._replica_port, *ports = free_ports(2 + regions + gateways)
        structures = [[f"site-{n + 1}"] for n in range(gateways)]
        nodes = plan.tiers(regions, structures, iter(ports), self.broker.port)
        if postgres:
            self.postgres, self.redis = self.enter_context(Postgres()), self.enter_context(Redis())
            nodes[0].config = {"database_url": self.postgres.url(), "redis_url": self.redis.url}
        plan.open_to_office(nodes)
        self.proxies = {}
        for node in nodes[1:]:
            replicas = [self._replica_port] if postgres and node.parent.role == "cloud" else []
            proxy = self.proxies[node.name] = self.enter_context(Proxy(node.parent.port, *replicas))
            eager = {"every_s": 0, "max_retry_s": 0.3, "heartbeat_s": 1}
            node.config["parent"] = {"url": proxy.url} | eager
        for node in (node for node in nodes if node.role == "gateway"):
            untimed = {"topic": "plant/{structure}/{sensor}", "unit": "deg", "clock": "arrival"}
            node.config["ingest"] |= {"quota_gb": QUOTA_BYTES / 1e9, "mappings": [untimed]}
            node.config["monitoring"] = {"limits": [{"unit": "deg", "above": 5}]}
            node.config["incidents"] = {"webhooks": [{"url": self.webhook.url, "secret": "s" * 32}]}
        provision.write_folder(self.folder, nodes)
        disk = self.folder / "data" / nodes[-1].name
        self.disk = disk if self.enter_context(small_disk(disk, 200)) else None
        """The last gateway's own small disk, if this user may mount one."""
        self.stack = self.enter_context(Stack(self.folder, nodes))
        self.stack.start()
        if postgres:
            config = tomllib.loads((self.folder / "cloud.toml").read_text())
            config["listen"]["port"] = self._replica_port
            (self.folder / f"{REPLICA}.toml").write_text(tomli_w.dumps(config))
            self.start(REPLICA)
        self.databases = {
            node.name: self.enter_context(closing(self._open(node))) for node in nodes
        }

    def named(self, role):
        return [name for name, node in self.stack.nodes.items() if node.role == role]

    def structure(self, gateway):
        return self.stack.nodes[gateway].config["ingest"]["structures"][0]

    def file(self, name):
        return self.folder / "data" / name / f"{self.stack.nodes[name].role}.db"

    def receipts_from(self, name):
        """Those that reached its children."""
        return [
            receipt
            for child, proxy in self.proxies.items()
            if self.stack.nodes[child].parent.name == name
            for call in proxy.calls
            for receipt in call.receipts
        ]

    def start(self, name):
        if name == REPLICA:
            self.stack.run(name, "cloud", f"{name}.toml")
            eventually(lambda: listening(self._replica_port))
        else:
            self.stack.start(name)

    def crash_postgres(self):
        """An immediate shutdown, after which it must recover from its log."""
        self.postgres.process.send_signal(signal.SIGQUIT)
        self.postgres.process.wait()
        self.postgres.start()

    def _open(self, node):
        if node.role == "gateway":
            return open_database(self.file(node.name))
        on_postgres = self.postgres and node.role == "cloud"
        return Database(self.postgres.url() if on_postgres else self.file(node.name))
