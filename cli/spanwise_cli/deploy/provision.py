"""Writes every folder of a plan. Run again, it keeps the secrets and rewrites the rest."""

import os
from collections.abc import Iterable
from pathlib import Path

import tomli_w

from spanwise.node.access.accounts import hash_token, new_token
from spanwise.settings import overlay, parse
from spanwise_cli.connection import OPERATOR_FILE
from spanwise_cli.deploy import certificates
from spanwise_cli.deploy.certificates import Identity
from spanwise_cli.deploy.deployment import CA_FILE, LOOPBACK, Toml, write_secret
from spanwise_cli.deploy.mosquitto import BrokerAccount, access_list, password_file
from spanwise_cli.deploy.plan import (
    OPERATOR,
    SPANWISE_UID,
    DeploymentPlan,
    Mosquitto,
    PlannedNode,
    Store,
)
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_sim.config import SimulatorConfig


class Folder:
    def __init__(self, path: Path, uid: int) -> None:
        self.path = path
        self._uid = uid
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o700)
        self._hand_over(path)

    def put(self, name: str, text: str) -> Toml:
        """All or nothing, since the service may be running. Returns how a config refers to it."""
        draft = self.path / ".draft"
        write_secret(draft, text)
        self._hand_over(draft)
        draft.replace(self.path / name)
        return {"file": name}

    def put_toml(self, name: str, content: Toml) -> None:
        self.put(name, tomli_w.dumps(content))

    def secret(self, name: str) -> str:
        """Made once, and then kept."""
        if not (self.path / name).exists():
            self.put(name, f"{new_token()}\n")
        return (self.path / name).read_text().strip()

    def authority(self) -> Identity:
        """Made once, unless the user has put their own here."""
        if not (self.path / CA_FILE).exists():
            made = certificates.new_authority()
            self.put("ca.key", made.key_pem)
            self.put(CA_FILE, made.certificate_pem)
        return certificates.load_authority(self.path / CA_FILE, self.path / "ca.key")

    def trust(self, authority: Identity) -> None:
        self.put(CA_FILE, authority.certificate_pem)

    def certify(self, authority: Identity, aliases: Iterable[str | None] = ()) -> None:
        hosts = [self.path.name, *filter(None, aliases), "localhost", LOOPBACK]
        identity = certificates.issue(authority, hosts)
        self.put("tls.key", identity.key_pem)
        self.put("tls.pem", identity.certificate_pem)
        self.trust(authority)

    def _hand_over(self, path: Path) -> None:
        # Only root can give files away. Anyone else is writing them to copy elsewhere.
        if os.geteuid() == 0:
            os.chown(path, self._uid, self._uid)


CONFIG_FILE = "config.toml"
_MOUNT = "/etc/spanwise"
_DATA_DIR = "/var/lib/spanwise"


def write_folders(plan: DeploymentPlan, root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    if not (ignored := root / ".gitignore").exists():
        ignored.write_text("*\n")
    _Fleet(plan, root).write()


class _Fleet:
    def __init__(self, plan: DeploymentPlan, root: Path) -> None:
        self._plan, self._root = plan, root
        self._operator = Folder(root / OPERATOR, os.geteuid())
        self._authority = self._operator.authority()
        self._folders = {name: Folder(root / name, SPANWISE_UID) for name in plan.nodes}

    def write(self) -> None:
        plan, cloud = self._plan, self._folders["cloud"]
        configs = {name: self._node(name, node) for name, node in plan.nodes.items()}
        if plan.postgres:
            configs["cloud"]["database_url"] = cloud.put(
                "postgres.url", self._postgres(plan.postgres)
            )
        if plan.redis:
            configs["cloud"]["redis_url"] = cloud.put("redis.url", self._redis(plan.redis))
        if plan.mosquitto:
            self._mosquitto(plan.mosquitto)
        if plan.prometheus:
            prometheus = Folder(self._root / "prometheus", plan.prometheus.uid)
            prometheus.put("cloud-reader.token", cloud.secret("reader.token"))
            prometheus.trust(self._authority)
        if plan.grafana:
            Folder(self._root / "grafana", plan.grafana.uid).secret("password")
        for name, config in configs.items():
            self._folders[name].put_toml(CONFIG_FILE, _laid_over(config, plan.nodes[name].config))

    def _node(self, name: str, node: PlannedNode) -> Toml:
        folder = self._folders[name]
        children = {n: child for n, child in self._plan.nodes.items() if child.parent == name}
        relays = [child.via.host for child in children.values() if child.via]
        folder.certify(self._authority, [node.public_host, *relays])
        itself = _address(node.public_host or name, node.port, "admin.token")
        folder.put_toml(OPERATOR_FILE, {name: itself})
        accounts = [(role, role, folder.secret(f"{role}.token")) for role in ("admin", "reader")]
        accounts += [
            (n, c.role, self._folders[n].secret("parent.token")) for n, c in children.items()
        ]
        tls = {"cert_file": "tls.pem", "key_file": "tls.key"}
        config: Toml = {
            "data_dir": _DATA_DIR,
            "listen": {"host": "0.0.0.0", "port": node.port} | tls,
            "credentials": [
                {"name": account, "role": role, "token_sha256": hash_token(token)}
                for account, role, token in accounts
            ],
        }
        if node.role != "cloud":
            config["name"] = name
        if node.parent:
            direct = node.parent, self._plan.nodes[node.parent].port
            host, port = (node.via.host, node.via.port) if node.via else direct
            config["parent"] = _address(host, port, "parent.token")
        if node.role == "gateway":
            config["ingest"] = {"structures": list(node.structures)}
            if self._plan.mosquitto:
                config["ingest"]["broker"] = _login(name, self._plan.mosquitto.gateway_port)
        return config

    def _postgres(self, server: Store) -> str:
        folder = Folder(self._root / "postgres", server.uid)
        folder.certify(self._authority)
        place = f"spanwise:{folder.secret('password')}@postgres:{server.port}/spanwise"
        return f"postgresql://{place}?sslmode=verify-full&sslrootcert={_MOUNT}/{CA_FILE}"

    def _redis(self, server: Store) -> str:
        folder = Folder(self._root / "redis", server.uid)
        folder.certify(self._authority)
        password = folder.secret("password")
        folder.put("password.conf", f"requirepass {password}\n")
        return f"rediss://:{password}@redis:{server.port}?ssl_ca_certs={_MOUNT}/{CA_FILE}"

    def _mosquitto(self, server: Mosquitto) -> None:
        folder = Folder(self._root / "mosquitto", server.uid)
        folder.certify(self._authority, [server.public_host])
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
        folder.put("passwords", password_file(accounts))
        folder.put("acl", access_list(accounts) + server.acl)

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
        folder.put_toml(CONFIG_FILE, config | {"broker": _login("simulator", port)})
        topics = [f"spanwise/{structure.name}/#" for structure in structures]
        return BrokerAccount("simulator", folder.secret("broker.password"), writes=topics)


def _address(host: str, port: int, token_file: str) -> Toml:
    return {"url": f"https://{host}:{port}", "token": {"file": token_file}, "ca_file": CA_FILE}


def _login(account: str, port: int) -> Toml:
    login = {"username": account, "password": {"file": "broker.password"}}
    return {"host": "mosquitto", "port": port, "ca_file": CA_FILE} | login


def _laid_over(generated: Toml, stated: Toml) -> Toml:
    """Stated accounts join the generated ones, without which no child could call."""
    credentials = [*generated["credentials"], *stated.get("credentials", ())]
    return overlay(generated, stated) | {"credentials": credentials}
