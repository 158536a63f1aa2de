"""Joins a gateway to its parent with a one-time code, and replaces tokens."""

import base64
from contextlib import suppress
from pathlib import Path

from spanwise.client import Client
from spanwise.errors import BadInput, Unauthenticated
from spanwise.node.access.accounts import hash_token, new_token
from spanwise.node.web.address import Address
from spanwise.settings import FileSecret, Name, Settings, parse
from spanwise_cli.connection import OPERATOR_FILE
from spanwise_cli.deploy import provision
from spanwise_cli.deploy.plan import Node, Toml, open_to_office


class Code(Settings):
    """An invitation. It carries the authority's certificate, so the first call is verified."""

    name: Name
    url: str
    token: str
    ca: str | None = None

    def text(self) -> str:
        return base64.urlsafe_b64encode(
            self.model_dump_json(exclude_defaults=True).encode()
        ).decode()

    @classmethod
    def from_text(cls, text: str) -> "Code":
        try:
            return cls.model_validate_json(base64.urlsafe_b64decode(text))
        except ValueError:
            raise BadInput("that is not a whole code from `spanwise node invite`") from None


def join(
    code: Code, folder: Path, port: int, broker_port: int, plaintext: bool, office: bool
) -> Path:
    """Enrol a gateway, and return its config file. After a lost link, a second run finishes."""
    provision.prepare(folder)
    own = provision.SharedFolder(folder, code.name, "gateway.toml")
    parent: Toml = {"url": code.url, "token": {"file": own.locate("parent.token")}}
    if plaintext:
        parent["plaintext"] = True
    if code.ca:
        own.put(provision.CA_FILE, code.ca)
        parent["ca_file"] = provision.CA_FILE
    own.put("parent.token", code.token)
    rotate(parse(Address, parent, "the code", folder))
    config = {"parent": parent, "ingest": {"broker": {"port": broker_port}}}
    nodes, folders = [Node("gateway", code.name, port, config=config)], {code.name: own}
    if office:
        open_to_office(nodes)
    provision.write_nodes(nodes, folders)
    provision.write_toml(folder, {OPERATOR_FILE: provision.operator_file(nodes, folders)})
    return folder / "gateway.toml"


def rotate(address: Address, code: Code | None = None) -> None:
    """Replace a token. The new one is saved before it is sent, so a lost reply loses nothing."""
    if not isinstance(address.token, FileSecret):
        raise BadInput('only a token that is kept in a file can be rotated: token = { file = "…" }')
    path = address.token.path
    following = path.with_name(f"{path.name}.next")
    if not following.exists() or not following.stat().st_size:
        provision.write_secret(following, new_token())
    token = following.read_text()
    if not _works(address, token):
        with Client.at(address, code.token if code else None) as client:
            client.request("PUT", "/v1/token", json={"token_sha256": hash_token(token)})
    following.replace(path)


def _works(address: Address, token: str) -> bool:
    with suppress(Unauthenticated), Client.at(address, token) as client:
        return bool(client.request("GET", "/v1/token"))
    return False
