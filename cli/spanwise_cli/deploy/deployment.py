"""Writes a deployment's config files and secrets into one folder."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w

from spanwise.errors import BadInput
from spanwise.federation.tasks.privacy import LEAST_SITES
from spanwise.node.access.accounts import hash_token, new_token
from spanwise.settings import is_loopback, overlay
from spanwise_cli.connection import OPERATOR_FILE

if TYPE_CHECKING:
    from spanwise_cli.deploy.certificates import Identity

LOOPBACK = "127.0.0.1"
CA_FILE = "ca.pem"

Toml = dict[str, Any]


@dataclass
class Node:
    role: str
    name: str
    port: int
    parent: "Node | None" = None
    extra: Toml = field(default_factory=dict)
    """Laid over its generated config."""
    host: str = LOOPBACK
    """Where others reach it. Anything but loopback gets a certificate, and listens everywhere."""
    holders: list["Node"] = field(default_factory=list)
    """The servers that help it to open cohorts' sums."""

    @property
    def uses_tls(self) -> bool:
        return not is_loopback(self.host)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.uses_tls else 'http'}://{host}:{self.port}"

    def address(self, token: Toml) -> Toml:
        return {"url": self.url, "token": token} | ({"ca_file": CA_FILE} if self.uses_tls else {})


def tiers(
    regions: int, structures: Sequence[Sequence[str]], ports: Iterator[int], broker_port: int
) -> list[Node]:
    """The cloud, its regions, and a gateway for each list of structures."""
    cloud = Node("cloud", "cloud", next(ports))
    middle = [Node("region", f"region-{n + 1}", next(ports), cloud) for n in range(regions)]
    parents = middle or [cloud]
    gateways = [
        Node(
            "gateway",
            f"gateway-{n + 1}",
            next(ports),
            parents[n * len(parents) // len(structures)],
            {"ingest": {"structures": list(own), "broker": {"port": broker_port}}},
        )
        for n, own in enumerate(structures)
    ]
    return [cloud, *middle, *gateways]


def add_holders(nodes: list[Node], scheme: str) -> None:
    """Gives each aggregator of gateways what a scheme of secure aggregation needs."""
    aggregators = [node for node in reversed(nodes) if node.role != "gateway"]
    sites = Counter(n.parent.name for n in nodes if n.parent and n.role == "gateway")
    if min(sites.values(), default=LEAST_SITES) < LEAST_SITES:
        raise BadInput(f"a secure sum needs {LEAST_SITES} gateways at each region: add gateways")
    if scheme == "shamir" and len(aggregators) < 2:
        raise BadInput("shamir shares updates among aggregators: add regions")
    if scheme == "ckks":
        nodes.append(Node("key-holder", "key-holder", nodes[-1].port + 1))
    for parent in (node for node in aggregators if node.name in sites):
        others = [node for node in aggregators if node is not parent][:2]
        parent.holders = {"masks": [], "shamir": others, "ckks": nodes[-1:]}[scheme]


def write(
    folder: Path,
    nodes: Sequence[Node],
    others: Mapping[str, Toml] = {},
    authority: "Identity | None" = None,
) -> None:
    """`others` are further TOML files, by name. Each service has its own admin and reader, so a
    token that one of them sees opens no other."""
    prepare(folder)
    configs = {node.name: config_of(folder, node) for node in nodes}
    for node in nodes:
        if node.parent:
            credential, token = _issue(folder, node.name, node.name, node.role)
            configs[node.parent.name]["credentials"].append(credential)
            configs[node.name]["parent"] = node.parent.address(token)
        for holder in node.holders:
            name = f"{node.name}-at-{holder.name}"
            credential, token = _issue(folder, name, name, "peer")
            configs[holder.name]["credentials"].append(credential)
            secure = configs[node.name].setdefault("secure", {})
            if holder.role == "key-holder":
                secure["key_holder"] = holder.address(token)
            else:
                secure.setdefault("peers", []).append(holder.address(token))
    _certify(folder, [node for node in nodes if node.uses_tls], authority)
    operator = {node.name: node.address(token_file(f"{node.name}-admin")) for node in nodes}
    files = {f"{node.name}.toml": overlay(configs[node.name], node.extra) for node in nodes}
    write_toml(folder, {**files, OPERATOR_FILE: operator, **others})


def prepare(folder: Path) -> None:
    if any(folder.glob("*.toml")):
        raise BadInput(f"{folder} already holds config files: choose a new folder")
    (folder / "secrets").mkdir(parents=True, exist_ok=True)
    (folder / "secrets").chmod(0o700)
    with (folder / ".gitignore").open("a") as ignored:
        ignored.write("\nsecrets/\ndata/\n")


def config_of(folder: Path, node: Node) -> Toml:
    """Without its parent. Writes the tokens of its admin and reader."""
    users = [_issue(folder, f"{node.name}-{role}", role, role)[0] for role in ("admin", "reader")]
    listen: Toml = {"host": node.host, "port": node.port}
    if node.uses_tls:
        listen["host"] = "::" if ":" in node.host else "0.0.0.0"
        listen |= {"cert_file": f"secrets/{node.name}.pem", "key_file": f"secrets/{node.name}.key"}
    named = {} if node.role == "cloud" else {"name": node.name}
    return named | {"data_dir": f"data/{node.name}", "listen": listen, "credentials": users}


def write_toml(folder: Path, files: Mapping[str, Toml]) -> None:
    for name, content in files.items():
        (folder / name).write_text(tomli_w.dumps(content), encoding="utf-8")


def write_secret(path: Path, text: str) -> None:
    """Readable by its owner alone, and on disk before anything relies on it."""
    path.touch(mode=0o600)
    with path.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def token_file(name: str) -> Toml:
    return {"file": f"secrets/{name}.token"}


def _issue(folder: Path, file: str, name: str, role: str) -> tuple[Toml, Toml]:
    token, reference = new_token(), token_file(file)
    write_secret(folder / reference["file"], f"{token}\n")
    return {"name": name, "role": role, "token_sha256": hash_token(token)}, reference


def _certify(folder: Path, nodes: Sequence[Node], authority: "Identity | None") -> None:
    if not nodes:
        return
    from spanwise_cli.deploy import certificates

    if authority is None:
        authority = certificates.new_authority()
        write_secret(folder / "secrets/ca.key", authority.key_pem)
    (folder / CA_FILE).write_text(authority.certificate_pem)
    for node in nodes:
        write_identity(
            folder, node.name, certificates.issue(authority, [node.host, "localhost", LOOPBACK])
        )


def write_identity(folder: Path, name: str, identity: "Identity") -> None:
    write_secret(folder / f"secrets/{name}.key", identity.key_pem)
    write_secret(folder / f"secrets/{name}.pem", identity.certificate_pem)
