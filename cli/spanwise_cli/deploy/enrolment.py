"""Joining a gateway to its parent with a one-time code, and replacing a token."""

import base64
from contextlib import suppress
from pathlib import Path

from spanwise.client import Client
from spanwise.errors import BadInput, Unauthenticated
from spanwise.node.access.accounts import hash_token, new_token
from spanwise.node.web.address import Address
from spanwise.settings import FileSecret, Name, Settings, parse
from spanwise_cli.connection import OPERATOR_FILE
from spanwise_cli.deploy import deployment


class Code(Settings):
    """It carries the authority's certificate, so the first call is already verified."""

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


def join(code: Code, folder: Path, port: int, broker_port: int, plaintext: bool) -> Path:
    """Returns the new config file. If the link fails midway, running it again finishes the job."""
    deployment.prepare(folder)
    parent: deployment.Toml = {"url": code.url, "token": deployment.token_file(code.name)}
    if plaintext:
        parent["plaintext"] = True
    if code.ca:
        (folder / deployment.CA_FILE).write_text(code.ca)
        parent["ca_file"] = deployment.CA_FILE
    deployment.write_secret(folder / parent["token"]["file"], code.token)
    rotate(parse(Address, parent, "the code", folder))
    node = deployment.Node("gateway", code.name, port)
    config = deployment.config_of(folder, node)
    config |= {"parent": parent, "ingest": {"broker": {"port": broker_port}}}
    operator = {code.name: node.address(deployment.token_file(f"{code.name}-admin"))}
    deployment.write_toml(folder, {"gateway.toml": config, OPERATOR_FILE: operator})
    return folder / "gateway.toml"


def rotate(address: Address, code: Code | None = None) -> None:
    """The new token is on disk before the service hears of it, so a lost reply loses nothing."""
    if not isinstance(address.token, FileSecret):
        raise BadInput('only a token that is kept in a file can be rotated: token = { file = "…" }')
    path = address.token.path
    following = path.with_name(f"{path.name}.next")
    if not following.exists() or not following.stat().st_size:
        deployment.write_secret(following, new_token())
    token = following.read_text()
    if not _works(address, token):
        with Client.at(address, code.token if code else None) as client:
            client.request("PUT", "/v1/token", json={"token_sha256": hash_token(token)})
    following.replace(path)


def _works(address: Address, token: str) -> bool:
    with suppress(Unauthenticated), Client.at(address, token) as client:
        return bool(client.request("GET", "/v1/token"))
    return False
