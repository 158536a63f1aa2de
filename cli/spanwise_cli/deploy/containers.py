"""The folders of a plan file: one for each container, servers such as Postgres included."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

import tomli_w

from spanwise.settings import overlay, parse
from spanwise_cli.connection import OPERATOR_FILE
from spanwise_cli.deploy import brokers, certificates
from spanwise_cli.deploy.brokers import BrokerAccount
from spanwise_cli.deploy.certificates import Identity
from spanwise_cli.deploy.plan import (
    ADMIN,
    OPERATOR,
    DeploymentPlan,
    Mosquitto,
    Node,
    PlannedBroker,
    PlannedNode,
    PlannedSensor,
    Store,
    Toml,
)
from spanwise_cli.deploy.provision import CA_FILE, CONFIG_FILE, Folder, write_nodes
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_sim.config import SimulatorConfig

SPANWISE_UID = 10001
"""This user runs every image that the Dockerfile builds."""
MOUNT = "/etc/spanwise"
SERVER_MOUNT = "/run/secrets"
"""Images that are not Spanwise's have their folder here."""


def write_folders(plan: DeploymentPlan, root: Path, compose: Path | None = None) -> None:
    """Write every folder of a plan. A second run keeps the secrets and rewrites the rest.

    For Compose, give the checkout's `deploy` folder. Commands then call nodes by service name.
    """
    digests(plan)  # to refuse a wrong plan before anything is written
    root.mkdir(parents=True, exist_ok=True)
    if not (ignored := root / ".gitignore").exists():
        ignored.write_text("*\n")
    operator = Folder(root / OPERATOR, os.geteuid())
    if not (operator.path / CA_FILE).exists():  # the user may have put their own here
        made = certificates.new_authority()
        operator.put("ca.key", made.key_pem)
        operator.trust(made)
    authority = certificates.load_authority(operator.path / CA_FILE, operator.path / "ca.key")
    _Containers(plan, authority, lambda name, uid: Folder(root / name, uid), compose).write()


def digests(plan: DeploymentPlan) -> dict[str, str]:
    """Return, for each service, a hash that changes when the plan changes what its folder holds."""
    drafts: dict[str, _Draft] = {}
    _Containers(
        plan, certificates.new_authority(), lambda name, _: drafts.setdefault(name, _Draft())
    ).write()
    return {
        name: hashlib.sha256(json.dumps(draft.files, sort_keys=True).encode()).hexdigest()[:12]
        for name, draft in drafts.items()
    }


class _Draft(Folder):
    """A folder in memory, with nothing random in it."""

    def __init__(self) -> None:
        self.files: dict[str, object] = {}

    def put(self, name: str, text: str) -> None:
        if name != OPERATOR_FILE:  # which commands read, and the service does not
            self.files[name] = text

    def secret(self, name: str) -> str:
        return name

    def trust(self, authority: Identity) -> None:
        pass

    def certify(self, authority: Identity, *hosts: str | None) -> None:
        self.files["certified"] = hosts


class _Containers:
    def __init__(
        self,
        plan: DeploymentPlan,
        authority: Identity,
        folder: Callable[[str, int], Folder],
        compose: Path | None = None,
    ) -> None:
        self._plan, self._authority, self._folder, self._compose = plan, authority, folder, compose
        self._folders = {name: folder(name, SPANWISE_UID) for name in plan.nodes}

    def write(self) -> None:
        plan, nodes = self._plan, self._plan.to_nodes()
        if plan.broker:
            self._broker(plan.broker)
        if plan.mosquitto:
            self._mosquitto(plan.mosquitto)
        if plan.prometheus:
            prometheus = self._folder("prometheus", plan.prometheus.uid)
            prometheus.put("cloud-reader.token", self._folders["cloud"].secret("reader.token"))
            prometheus.put("cloud.address", cloud := f"cloud:{plan.nodes['cloud'].port}")
            prometheus.trust(self._authority)
            self._copy("prometheus", prometheus, "cloud:8000", cloud)
        if plan.grafana:
            grafana = self._folder("grafana", plan.grafana.uid)
            grafana.secret("password")
            if plan.grafana.public_host:
                grafana.certify(self._authority, plan.grafana.public_host)
            self._copy("grafana", grafana, "/etc/grafana", SERVER_MOUNT)
        for node in nodes:
            node.config = overlay(self._server_settings(node.name), node.config)
            own = self._folders[node.name]
            own.put(OPERATOR_FILE, tomli_w.dumps({node.name: self._call(node, own, "admin.token")}))
        write_nodes(nodes, self._folders, self._authority)
        self._admin(nodes)

    def _copy(self, server: str, folder: Folder, stated: str, meant: str) -> None:
        """Give a server its files from the checkout, whose modes its user may be unable to read."""
        if self._compose:
            for path in (self._compose / server).rglob("*"):
                if path.suffix in (".yml", ".ini", ".json"):
                    name = str(path.relative_to(self._compose / server))
                    folder.put(name, path.read_text("utf-8").replace(stated, meant))

    def _admin(self, nodes: list[Node]) -> None:
        """Write the folder from which commands call every node, and the cloud by default."""
        folder, calls = self._folder(ADMIN, SPANWISE_UID), {}
        folder.trust(self._authority)
        for node in sorted(nodes, key=lambda node: node.role != "cloud"):
            token = f"{node.name}.token"
            folder.put(token, f"{self._folders[node.name].secret('admin.token')}\n")
            calls[node.name] = self._call(node, folder, token)
        folder.put(OPERATOR_FILE, tomli_w.dumps(calls))

    def _call(self, node: Node, folder: Folder, token: str) -> Toml:
        """Return a node's table of operator.toml."""
        table = folder.address(node, token)
        if node.public_host:
            table["public_url" if self._compose else "url"] = (
                f"https://{node.public_host}:{node.port}"
            )
        return table

    def _server_settings(self, name: str) -> Toml:
        """Return the settings that connect a node to its stores or its broker."""
        plan, node, folder = self._plan, self._plan.nodes[name], self._folders[name]
        config: Toml = {}
        if node.role == "cloud" and plan.postgres:
            folder.put("postgres.url", self._postgres(plan.postgres))
            config["database_url"] = {"file": "postgres.url"}
        if node.role == "cloud" and plan.redis:
            folder.put("redis.url", self._redis(plan.redis))
            config["redis_url"] = {"file": "redis.url"}
        if node.role == "gateway":
            config["ingest"] = {"structures": list(node.structures)}
            if plan.broker:
                config["ingest"]["broker"] = _login(name, "broker", plan.broker.port)
            if plan.mosquitto:
                config["ingest"]["broker"] = _login(name, "mosquitto", plan.mosquitto.gateway_port)
        return config

    def _postgres(self, server: Store) -> str:
        folder = self._folder("postgres", server.uid)
        folder.certify(self._authority, "postgres")
        place = f"spanwise:{folder.secret('password')}@postgres:{server.port}/spanwise"
        return f"postgresql://{place}?sslmode=verify-full&sslrootcert={MOUNT}/{CA_FILE}"

    def _redis(self, server: Store) -> str:
        folder = self._folder("redis", server.uid)
        folder.certify(self._authority, "redis")
        password = folder.secret("password")
        folder.put("password.conf", f"requirepass {password}\n")
        return f"rediss://:{password}@redis:{server.port}?ssl_ca_certs={MOUNT}/{CA_FILE}"

    def _broker(self, server: PlannedBroker) -> None:
        folder = self._folder("broker", SPANWISE_UID)
        folder.certify(self._authority, "broker", server.public_host)
        accounts = self._accounts(server.sensors, "broker", server.port)
        config = brokers.guarded_config(folder.data_dir, server.port, accounts)
        folder.put(CONFIG_FILE, tomli_w.dumps(config))

    def _mosquitto(self, server: Mosquitto) -> None:
        folder = self._folder("mosquitto", server.uid)
        folder.certify(self._authority, "mosquitto", server.public_host)
        accounts = [BrokerAccount("health", folder.secret("health.password"), writes=["health"])]
        accounts += self._accounts(server.sensors, "mosquitto", server.sensor_port)
        folder.put("passwords", brokers.password_file(accounts))
        folder.put("acl", brokers.access_list(accounts) + server.acl)

    def _accounts(
        self, sensors: tuple[PlannedSensor, ...], host: str, port: int
    ) -> list[BrokerAccount]:
        """Return a broker's accounts. The simulator is told to call it at `host` and `port`."""
        operator = self._folder(OPERATOR, os.geteuid())
        accounts = [self._gateway(n, g) for n, g in self._plan.nodes.items() if g.structures]
        for each in sensors:
            # A name holds no +, so two sensors never share a file.
            password = operator.secret(f"{each.structure}+{each.sensor}.password")
            topics = [f"spanwise/{each.account}/+", *each.topics]
            accounts.append(BrokerAccount(each.account, password, writes=topics))
        if self._plan.simulator is not None:
            accounts.append(self._simulator(self._plan.simulator, _login("simulator", host, port)))
        return accounts

    def _gateway(self, name: str, node: PlannedNode) -> BrokerAccount:
        topic = node.config.get("incidents", {}).get("topic", IncidentSettings().topic)
        stated = {"structures": node.structures} | node.config.get("ingest", {})
        subscribed = {key: stated[key] for key in ("structures", "mappings") if key in stated}
        ingest = parse(IngestSettings, subscribed, f"[nodes.{name}.config.ingest]")
        return BrokerAccount(
            name,
            self._folders[name].secret("broker.password"),
            reads=[*ingest.filters(), *node.topics],
            writes=[f"{topic}/{subject}" for subject in (name, *node.structures)],
        )

    def _simulator(self, config: Toml, login: Toml) -> BrokerAccount:
        structures = parse(SimulatorConfig, config, "[simulator]").structures
        folder = self._folder("simulator", SPANWISE_UID)
        folder.trust(self._authority)
        folder.put(CONFIG_FILE, tomli_w.dumps(config | {"broker": login}))
        topics = [f"spanwise/{structure.name}/#" for structure in structures]
        return BrokerAccount("simulator", folder.secret("broker.password"), writes=topics)


def _login(account: str, host: str, port: int) -> Toml:
    login = {"username": account, "password": {"file": "broker.password"}}
    return {"host": host, "port": port, "ca_file": CA_FILE} | login
