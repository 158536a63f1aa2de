"""The folders of a plan file: one for each container, servers such as Postgres included."""

import base64
import hashlib
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from spanwise.settings import overlay, parse
from spanwise_cli.connection import OPERATOR_FILE
from spanwise_cli.deploy import certificates
from spanwise_cli.deploy.plan import OPERATOR, DeploymentPlan, Mosquitto, PlannedNode, Store, Toml
from spanwise_cli.deploy.provision import CA_FILE, CONFIG_FILE, Folder, operator_file, write_nodes
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_sim.config import SimulatorConfig

SPANWISE_UID = 10001
"""This user runs every image that the Dockerfile builds."""
_MOUNT = "/etc/spanwise"
_PBKDF2_ROUNDS = 101
"""This is Mosquitto's default. The passwords are 256 random bits, so they need no stretching."""


@dataclass(frozen=True)
class BrokerAccount:
    """A Mosquitto account, and the topics that it may read and write."""

    name: str
    password: str
    reads: Iterable[str] = ()
    writes: Iterable[str] = ()


def write_folders(plan: DeploymentPlan, root: Path) -> None:
    """Write every folder of a plan. A second run keeps the secrets and rewrites the rest."""
    root.mkdir(parents=True, exist_ok=True)
    if not (ignored := root / ".gitignore").exists():
        ignored.write_text("*\n")
    _Containers(plan, root).write()


class _Containers:
    def __init__(self, plan: DeploymentPlan, root: Path) -> None:
        self._plan, self._root = plan, root
        self._operator = operator = Folder(root / OPERATOR, os.geteuid())
        if not (operator.path / CA_FILE).exists():  # the user may have put their own here
            made = certificates.new_authority()
            operator.put("ca.key", made.key_pem)
            operator.trust(made)
        self._authority = certificates.load_authority(
            operator.path / CA_FILE, operator.path / "ca.key"
        )
        self._folders = {name: Folder(root / name, SPANWISE_UID) for name in plan.nodes}

    def write(self) -> None:
        plan, nodes = self._plan, self._plan.to_nodes()
        if plan.mosquitto:
            self._mosquitto(plan.mosquitto)
        if plan.prometheus:
            prometheus = Folder(self._root / "prometheus", plan.prometheus.uid)
            prometheus.put("cloud-reader.token", self._folders["cloud"].secret("reader.token"))
            prometheus.trust(self._authority)
        if plan.grafana:
            Folder(self._root / "grafana", plan.grafana.uid).secret("password")
        for node in nodes:
            node.config = overlay(self._server_settings(node.name), node.config)
            itself = operator_file([node], self._folders)
            self._folders[node.name].put(OPERATOR_FILE, tomli_w.dumps(itself))
        write_nodes(nodes, self._folders, self._authority)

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
            if plan.mosquitto:
                config["ingest"]["broker"] = _login(name, plan.mosquitto.gateway_port)
        return config

    def _postgres(self, server: Store) -> str:
        folder = Folder(self._root / "postgres", server.uid)
        folder.certify(self._authority, "postgres")
        place = f"spanwise:{folder.secret('password')}@postgres:{server.port}/spanwise"
        return f"postgresql://{place}?sslmode=verify-full&sslrootcert={_MOUNT}/{CA_FILE}"

    def _redis(self, server: Store) -> str:
        folder = Folder(self._root / "redis", server.uid)
        folder.certify(self._authority, "redis")
        password = folder.secret("password")
        folder.put("password.conf", f"requirepass {password}\n")
        return f"rediss://:{password}@redis:{server.port}?ssl_ca_certs={_MOUNT}/{CA_FILE}"

    def _mosquitto(self, server: Mosquitto) -> None:
        folder = Folder(self._root / "mosquitto", server.uid)
        folder.certify(self._authority, "mosquitto", server.public_host)
        accounts = [BrokerAccount("health", folder.secret("health.password"), writes=["health"])]
        accounts += [self._gateway(n, g) for n, g in self._plan.nodes.items() if g.structures]
        for each in server.sensors:
            # A name holds no +, so two sensors never share a file.
            password = self._operator.secret(f"{each.structure}+{each.sensor}.password")
            accounts.append(
                BrokerAccount(each.account, password, writes=[f"spanwise/{each.account}/+"])
            )
        if self._plan.simulator is not None:
            accounts.append(self._simulator(self._plan.simulator, server.sensor_port))
        folder.put("passwords", _password_file(accounts))
        folder.put("acl", _access_list(accounts) + server.acl)

    def _gateway(self, name: str, node: PlannedNode) -> BrokerAccount:
        topic = node.config.get("incidents", {}).get("topic", IncidentSettings().topic)
        return BrokerAccount(
            name,
            self._folders[name].secret("broker.password"),
            reads=[f"spanwise/{structure}/#" for structure in node.structures],
            writes=[f"{topic}/{structure}" for structure in node.structures],
        )

    def _simulator(self, config: Toml, port: int) -> BrokerAccount:
        structures = parse(SimulatorConfig, config, "[simulator]").structures
        folder = Folder(self._root / "simulator", SPANWISE_UID)
        folder.trust(self._authority)
        folder.put(CONFIG_FILE, tomli_w.dumps(config | {"broker": _login("simulator", port)}))
        topics = [f"spanwise/{structure.name}/#" for structure in structures]
        return BrokerAccount("simulator", folder.secret("broker.password"), writes=topics)


def _login(account: str, port: int) -> Toml:
    login = {"username": account, "password": {"file": "broker.password"}}
    return {"host": "mosquitto", "port": port, "ca_file": CA_FILE} | login


def _password_file(accounts: Iterable[BrokerAccount]) -> str:
    return "".join(f"{account.name}:{_hashed(account.password)}\n" for account in accounts)


def _access_list(accounts: Iterable[BrokerAccount]) -> str:
    lines = []
    for account in accounts:
        lines.append(f"user {account.name}")
        lines += [f"topic read {topic}" for topic in account.reads]
        lines += [f"topic write {topic}" for topic in account.writes]
    return "".join(f"{line}\n" for line in lines)


def _hashed(password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _PBKDF2_ROUNDS)
    encoded = "$".join(base64.b64encode(part).decode() for part in (salt, digest))
    return f"$7${_PBKDF2_ROUNDS}${encoded}"
