"""The deployment writer, which turns a list of nodes into configs, tokens and certificates.

`write_nodes` decides what each node gets, and a `Folder` decides where that is kept. The nodes of
`spanwise init` share one folder (`write_folder`); `containers.py` gives each service its own.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import tomli_w

from spanwise.errors import BadInput
from spanwise.node.access.accounts import hash_token, new_token
from spanwise.settings import overlay
from spanwise_cli.connection import OPERATOR_FILE
from spanwise_cli.deploy import certificates
from spanwise_cli.deploy.certificates import Identity
from spanwise_cli.deploy.plan import LOOPBACK, Node, Toml

CA_FILE = "ca.pem"
CONFIG_FILE = "config.toml"


class Folder:
    """The files of one service, in a folder that only the user `uid` can read."""

    data_dir = "/var/lib/spanwise"

    def __init__(self, path: Path, uid: int) -> None:
        self.path, self._uid = path, uid
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o700)
        self._hand_over(path)

    def locate(self, name: str) -> str:
        """Return the path by which the service's config refers to one of its files."""
        return name

    def put(self, name: str, text: str) -> None:
        """Write a file atomically, since the service may be running."""
        draft = self.path / ".draft"
        write_secret(draft, text)
        self._hand_over(draft)
        for parent in reversed(Path(name).parents[:-1]):
            (self.path / parent).mkdir(mode=0o700, exist_ok=True)
            self._hand_over(self.path / parent)
        draft.replace(self.path / name)

    def secret(self, name: str) -> str:
        """Return the random secret in a file, which is made once and then kept."""
        if not (self.path / name).exists():
            self.put(name, f"{new_token()}\n")
        return (self.path / name).read_text().strip()

    def trust(self, authority: Identity) -> None:
        self.put(CA_FILE, authority.certificate_pem)

    def certify(self, authority: Identity, *hosts: str | None) -> None:
        """Write a key, and a certificate for `hosts` and for loopback."""
        identity = certificates.issue(authority, [*filter(None, hosts), "localhost", LOOPBACK])
        self.put("tls.key", identity.key_pem)
        self.put("tls.pem", identity.certificate_pem)
        self.trust(authority)

    def address(self, node: Node, token: str) -> Toml:
        """Return the config table with which to call `node`, using this folder's file `token`."""
        trusted = {"ca_file": CA_FILE} if node.uses_tls else {}
        return {"url": node.url, "token": {"file": self.locate(token)}} | trusted

    def _hand_over(self, path: Path) -> None:
        # Only root can give files away. Anyone else is writing them to copy elsewhere.
        if os.geteuid() == 0:
            os.chown(path, self._uid, self._uid)


class SharedFolder(Folder):
    """The files of one node in a folder that nodes share, where each file carries its name."""

    def __init__(self, path: Path, node: str, config_file: str | None = None) -> None:
        self.path, self.data_dir, self._node = path, f"data/{node}", node
        self._paths = {
            CONFIG_FILE: config_file or f"{node}.toml",
            CA_FILE: CA_FILE,
            "parent.token": f"secrets/{node}.token",
            "tls.key": f"secrets/{node}.key",
            "tls.pem": f"secrets/{node}.pem",
        }

    def locate(self, name: str) -> str:
        return self._paths.get(name, f"secrets/{self._node}-{name}")

    def put(self, name: str, text: str) -> None:
        if name in (CONFIG_FILE, CA_FILE):
            (self.path / self.locate(name)).write_text(text, encoding="utf-8")
        else:
            write_secret(self.path / self.locate(name), text)

    def secret(self, name: str) -> str:
        """Return a new secret, replacing any that an earlier deployment left in the file."""
        token = new_token()
        self.put(name, f"{token}\n")
        return token


def write_nodes(
    nodes: Sequence[Node], folders: Mapping[str, Folder], authority: Identity | None = None
) -> None:
    """Write each node's config, tokens and, if it uses TLS, a certificate from `authority`.

    Each node has its own admin and reader, so a token that one node sees opens no other.
    """
    configs = {node.name: _own_config(node, folders[node.name]) for node in nodes}
    relays = defaultdict(list)
    for node in nodes:
        folder, config = folders[node.name], configs[node.name]
        if parent := node.parent:
            credential = new_credential(folder, "parent.token", node.name, node.role)
            configs[parent.name]["credentials"].append(credential)
            if node.via:
                relays[parent.name].append(node.via.host)
                parent = replace(parent, host=node.via.host, port=node.via.port)
            config["parent"] = folder.address(parent, "parent.token")
        for holder in node.holders:
            token = f"at-{holder.name}.token"
            credential = new_credential(folder, token, f"{node.name}-at-{holder.name}", "peer")
            configs[holder.name]["credentials"].append(credential)
            secure = config.setdefault("secure", {})
            if holder.role == "key-holder":
                secure["key_holder"] = folder.address(holder, token)
            else:
                secure.setdefault("peers", []).append(folder.address(holder, token))
    for node in nodes:
        folder, config = folders[node.name], configs[node.name]
        if authority and node.uses_tls:
            folder.certify(authority, node.host, node.public_host, *relays[node.name])
        # Stated accounts join the generated ones, without which no child could call.
        accounts = {"credentials": [*config["credentials"], *node.config.get("credentials", ())]}
        folder.put(CONFIG_FILE, tomli_w.dumps(overlay(config, node.config) | accounts))


def _own_config(node: Node, folder: Folder) -> Toml:
    users = [new_credential(folder, f"{role}.token", role, role) for role in ("admin", "reader")]
    listen: Toml = {"host": node.host, "port": node.port}
    if node.uses_tls:
        listen["host"] = "::" if ":" in node.host else "0.0.0.0"
        listen |= {"cert_file": folder.locate("tls.pem"), "key_file": folder.locate("tls.key")}
    named = {} if node.role == "cloud" else {"name": node.name}
    return named | {"data_dir": folder.data_dir, "listen": listen, "credentials": users}


def new_credential(folder: Folder, token: str, name: str, role: str) -> Toml:
    """Return the entry of `credentials` that admits whoever holds `folder`'s file `token`."""
    return {"name": name, "role": role, "token_sha256": hash_token(folder.secret(token))}


def operator_file(nodes: Iterable[Node], folders: Mapping[str, Folder]) -> Toml:
    """Return the content of operator.toml, with which commands call these nodes as admin."""
    return {node.name: folders[node.name].address(node, "admin.token") for node in nodes}


def write_folder(
    path: Path,
    nodes: Sequence[Node],
    others: Mapping[str, Toml] = {},
    authority: Identity | None = None,
) -> None:
    """Write a whole deployment into one new folder. `others` are further TOML files, by name."""
    prepare(path)
    if authority is None and any(node.uses_tls for node in nodes):
        authority = certificates.new_authority()
        write_secret(path / "secrets/ca.key", authority.key_pem)
    folders = {node.name: SharedFolder(path, node.name) for node in nodes}
    write_nodes(nodes, folders, authority)
    write_toml(path, {OPERATOR_FILE: operator_file(nodes, folders), **others})


def prepare(folder: Path) -> None:
    """Make a folder for nodes to share, and refuse one that already holds configs."""
    if any(folder.glob("*.toml")):
        raise BadInput(f"{folder} already holds config files: choose a new folder")
    (folder / "secrets").mkdir(parents=True, exist_ok=True)
    (folder / "secrets").chmod(0o700)
    with (folder / ".gitignore").open("a") as ignored:
        ignored.write("\nsecrets/\ndata/\n")


def write_toml(folder: Path, files: Mapping[str, Toml]) -> None:
    for name, content in files.items():
        (folder / name).write_text(tomli_w.dumps(content), encoding="utf-8")


def write_secret(path: Path, text: str) -> None:
    """Write a file that only its owner can read, and flush it to disk before it is relied on."""
    path.touch(mode=0o600)
    with path.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
