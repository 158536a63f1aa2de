"""The compose file of a plan: its services, networks and volumes.

Volumes are named `SERVICE-secrets` and `SERVICE-data`. Released stacks hold data under those names,
so they never change, and neither does the major version of Postgres.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import yaml

from spanwise.errors import BadInput
from spanwise_cli.deploy.containers import MOUNT, SERVER_MOUNT, digests
from spanwise_cli.deploy.plan import (
    ADMIN,
    LOOPBACK,
    OPERATOR,
    DeploymentPlan,
    Grafana,
    PlannedBroker,
    PlannedNode,
    Server,
    Store,
)
from spanwise_cli.deploy.provision import Folder

Service = dict[str, Any]

_HEADER = "# Written by `deploy/apply.sh` from {plan}. Edit the plan, and not this file.\n"
_TIMING = {"interval": "10s", "timeout": "10s", "retries": 6, "start_period": "2m"}
_HEALTHY = {"condition": "service_healthy"}
_AFTER_SETUP = {"setup": {"condition": "service_completed_successfully"}}
_CONFINED = {"cap_drop": ["ALL"], "security_opt": ["no-new-privileges:true"]}
_LASTING = {"restart": "unless-stopped", "logging": {"driver": "local"}} | _CONFINED
_INTERNAL_NETWORKS = ("store", "metrics")
_TARGETS = {"cloud": "cloud", "region": "region", "gateway": "edge"}
_GRAFANA_PORT = 3000


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def compose_file(plan: DeploymentPlan, checkout: str, plan_path: str) -> str:
    """Return the file's text. The two paths are as the file's own folder sees them."""
    if plan.mosquitto:
        raise BadInput("Compose runs `spanwise broker`: replace [mosquitto] by [broker]")
    services = _Services(plan, checkout).every()
    for name, digest in digests(plan).items():
        if name in services and name != ADMIN:
            # Compose replaces a container only when its definition changes.
            services[name]["labels"] = {"spanwise.config": digest}
    services = {"setup": _setup(services, checkout, plan_path)} | services
    published = Counter(p.split(":")[-1] for s in services.values() for p in s.get("ports", ()))
    if shared := [port for port, count in published.items() if count > 1]:
        raise BadInput(f"two services would publish port {shared[0]}: give each its own `port`")
    networks = {name for service in services.values() for name in service.get("networks", ())}
    sources = (mount.split(":")[0] for s in services.values() for mount in s.get("volumes", ()))
    content = {
        "services": services,
        "networks": {n: {"internal": n in _INTERNAL_NETWORKS} for n in sorted(networks)},
        "volumes": {source: {} for source in sources if "/" not in source},
    }
    text = yaml.dump(content, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=100)
    return _HEADER.format(plan=plan_path) + text


def _setup(services: dict[str, Service], checkout: str, plan_path: str) -> Service:
    """Return the one service that reads the checkout. It fills each other's volume of secrets."""
    served = [n for n, s in services.items() if f"{n}-secrets:" in "".join(s.get("volumes", ()))]
    return {
        "build": {"context": checkout, "target": "simulator"},
        "command": ["provision", "/plan.toml", "/fleet", "--compose", "/deploy"],
        "user": "0:0",
        "cap_drop": ["ALL"],
        "cap_add": ["CHOWN", "DAC_OVERRIDE", "FOWNER"],
        "network_mode": "none",
        "volumes": [
            f"{plan_path}:/plan.toml:ro",
            f"{checkout}/deploy:/deploy:ro",
            *(f"{name}-secrets:/fleet/{name}" for name in (OPERATOR, *served)),
        ],
    }


def _published(port: int, public_host: str | None) -> list[str]:
    return [f"{port}:{port}" if public_host else f"{LOOPBACK}:{port}:{port}"]


class _Services:
    def __init__(self, plan: DeploymentPlan, checkout: str) -> None:
        self._plan, self._checkout = plan, checkout

    def every(self) -> dict[str, Service]:
        plan, services = self._plan, {}
        if plan.postgres:
            services["postgres"] = _postgres(plan.postgres)
        if plan.redis:
            services["redis"] = _redis(plan.redis)
        if plan.broker:
            services["broker"] = self._broker(plan.broker)
        for name, node in plan.nodes.items():
            services[name] = self._node(name, node)
            if node.via and node.via.simulated and node.parent:
                via, times = node.via, node.via.simulated
                route = [f"0.0.0.0:{via.port}", f"{node.parent}:{plan.nodes[node.parent].port}"]
                cycle = ["--up-s", f"{times.up_s:g}", "--down-s", f"{times.down_s:g}"]
                link = {"command": ["link", *route, *cycle], "networks": ["backbone", "field"]}
                services[via.host] = self._own("simulator") | link
        if plan.simulator is not None:
            # A broker keeps messages only for those who have subscribed.
            gateways = {n: _HEALTHY for n, node in plan.nodes.items() if node.role == "gateway"}
            services["simulator"] = self._own("simulator", gateways) | {
                "tmpfs": ["/tmp"],
                "networks": ["field"],
                "volumes": [f"simulator-secrets:{MOUNT}:ro"],
            }
        if plan.prometheus:
            services["prometheus"] = _prometheus(plan.prometheus)
        if plan.grafana:
            services["grafana"] = _grafana(plan.grafana)
        return services | {ADMIN: self._admin()}

    def _own(self, target: str, needs: Mapping[str, Any] = {}) -> Service:
        return {
            "build": {"context": self._checkout, "target": target},
            **_LASTING,
            "read_only": True,
            "environment": {"OMP_NUM_THREADS": "1"},
            "depends_on": {**_AFTER_SETUP, **needs},
        }

    def _node(self, name: str, node: PlannedNode) -> Service:
        plan, networks, servers = self._plan, ["backbone"], []
        # Uploads and backups wait in /tmp, so it is on disk. Even a cloud on Postgres needs a data
        # folder, for its monthly reports.
        places = {"secrets": MOUNT, "tmp": "/tmp", "data": Folder.data_dir}
        if node.role == "cloud":
            networks += ["store", "metrics"]
            servers = [server for server in ("postgres", "redis") if getattr(plan, server)]
        if node.role == "gateway" and plan.broker:
            is_cut_off = node.via and node.via.simulated
            networks, servers = ["field"] if is_cut_off else ["backbone", "field"], ["broker"]
        return self._own(_TARGETS[node.role], dict.fromkeys(servers, _HEALTHY)) | {
            "healthcheck": {"test": ["CMD", "spanwise", "ready"]} | _TIMING,
            "networks": networks,
            "ports": _published(node.port, node.public_host),
            "volumes": [f"{name}-{volume}:{place}" for volume, place in places.items()],
        }

    def _broker(self, broker: PlannedBroker) -> Service:
        probe = f"import socket; socket.create_connection(('{LOOPBACK}', {broker.port}))"
        return self._own("simulator") | {
            "command": ["broker", "config.toml"],
            "healthcheck": {"test": ["CMD", "python3", "-c", probe]} | _TIMING,
            "networks": ["field"],
            "ports": _published(broker.port, broker.public_host),
            "volumes": [f"broker-secrets:{MOUNT}:ro", f"broker-data:{Folder.data_dir}"],
        }

    def _admin(self) -> Service:
        """Return the service in which `docker compose run` calls any node. `up` leaves it out."""
        has_field = self._plan.broker is not None
        return {
            "build": {"context": self._checkout, "target": "simulator"},
            **_CONFINED,
            "profiles": [ADMIN],
            "command": ["status"],
            "networks": ["backbone", "field"] if has_field else ["backbone"],
            "volumes": [f"{ADMIN}-secrets:{MOUNT}:ro"],
        }


def _server(name: str, image: str, user: str, check: Any, data: str | None = None) -> Service:
    volumes = [f"{name}-secrets:{SERVER_MOUNT}:ro", *([f"{name}-data:{data}"] if data else [])]
    return {
        "image": image,
        "user": user,
        **_LASTING,
        "depends_on": _AFTER_SETUP,
        "healthcheck": {"test": check} | _TIMING,
        "volumes": volumes,
    }


def _postgres(server: Store) -> Service:
    check = ["CMD", "pg_isready", "-h", LOOPBACK, "-p", str(server.port), "-U", "spanwise"]
    user, data = f"{server.uid}:{server.uid}", "/var/lib/postgresql/data"
    return _server("postgres", "postgres:17.11-bookworm", user, check, data) | {
        "command": f"postgres -h 0.0.0.0 -p {server.port} -c ssl=on "
        f"-c ssl_cert_file={SERVER_MOUNT}/tls.pem -c ssl_key_file={SERVER_MOUNT}/tls.key",
        "environment": {
            "POSTGRES_USER": "spanwise",
            "POSTGRES_DB": "spanwise",
            "POSTGRES_PASSWORD_FILE": f"{SERVER_MOUNT}/password",
        },
        "networks": ["store"],
    }


def _redis(server: Store) -> Service:
    check = (
        f"REDISCLI_AUTH=$$(cat {SERVER_MOUNT}/password) redis-cli -h {LOOPBACK} -p {server.port} "
        f"--tls --cacert {SERVER_MOUNT}/ca.pem ping | grep -q PONG"
    )
    return _server("redis", "redis:7.4.11-bookworm", f"{server.uid}:{server.uid}", check) | {
        "command": f"redis-server {SERVER_MOUNT}/password.conf --bind 0.0.0.0 --port 0 "
        f"--tls-port {server.port} --tls-cert-file {SERVER_MOUNT}/tls.pem "
        f"--tls-key-file {SERVER_MOUNT}/tls.key --tls-auth-clients no "
        '--save "" --maxmemory 512mb --maxmemory-policy allkeys-lru',
        "networks": ["store"],
    }


def _prometheus(server: Server) -> Service:
    """It has no login, so its port is not published."""
    check = ["CMD", "wget", "-q", "-O", "/dev/null", f"http://{LOOPBACK}:9090/-/ready"]
    user = f"{server.uid}:{server.uid}"
    return _server("prometheus", "prom/prometheus:v3.5.2", user, check, "/prometheus") | {
        "command": [
            f"--config.file={SERVER_MOUNT}/prometheus.yml",
            "--storage.tsdb.path=/prometheus",
            "--storage.tsdb.retention.time=1y",
            "--web.listen-address=0.0.0.0:9090",
        ],
        "networks": ["metrics"],
    }


def _grafana(server: Grafana) -> Service:
    environment = {
        "GF_PATHS_CONFIG": f"{SERVER_MOUNT}/grafana.ini",
        "GF_PATHS_PROVISIONING": f"{SERVER_MOUNT}/provisioning",
        "GF_SECURITY_ADMIN_PASSWORD__FILE": f"{SERVER_MOUNT}/password",
    }
    if server.public_host:
        environment |= {
            "GF_SERVER_PROTOCOL": "https",
            "GF_SERVER_DOMAIN": server.public_host,
            "GF_SERVER_CERT_FILE": f"{SERVER_MOUNT}/tls.pem",
            "GF_SERVER_CERT_KEY": f"{SERVER_MOUNT}/tls.key",
            "GF_SECURITY_COOKIE_SECURE": "true",
        }
    url = f"{'https' if server.public_host else 'http'}://{LOOPBACK}:{_GRAFANA_PORT}/api/health"
    check = ["CMD", "curl", "--fail", "--silent", "--insecure", url]
    image, user = "grafana/grafana:11.6.16", f"{server.uid}:0"
    return _server("grafana", image, user, check, "/var/lib/grafana") | {
        "environment": environment,
        # Only a network that is not internal can publish a port.
        "networks": ["metrics", "dashboards"],
        "ports": _published(_GRAFANA_PORT, server.public_host),
    }
