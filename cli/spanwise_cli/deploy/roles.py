"""A node's config and database, for commands that work on any kind of node."""

from dataclasses import dataclass
from pathlib import Path

from spanwise.errors import BadInput
from spanwise.node.access.accounts import Credential
from spanwise.node.store.database import Database, sqlite_path
from spanwise.settings import load


@dataclass(frozen=True)
class NodeStore:
    """The place of a node's database, and the accounts that its config states."""

    location: Path | str
    credentials: tuple[Credential, ...] = ()
    migrations: tuple[Path, ...] = ()

    def open(self, create: bool = True) -> Database:
        path = sqlite_path(self.location)
        if path and not (create or path.exists()):
            raise BadInput(f"there is no {path}: has this node run here, with this config?")
        return Database(self.location, self.migrations)


def find(role: str, path: Path) -> NodeStore:
    if role == "cloud":
        from spanwise_cloud.config import CloudConfig

        cloud = load(CloudConfig, path)
        return NodeStore(cloud.database_location, cloud.credentials)
    if role == "region":
        from spanwise_region.config import RegionConfig

        region = load(RegionConfig, path)
        return NodeStore(region.database_path, region.credentials)
    if role == "gateway":
        from spanwise_edge.config import GatewayConfig
        from spanwise_edge.schema import MIGRATIONS

        gateway = load(GatewayConfig, path)
        return NodeStore(gateway.database_path, gateway.credentials, (MIGRATIONS,))
    if role == "key-holder":
        from spanwise.federation.secure_services import KeyHolderConfig

        keys = load(KeyHolderConfig, path)
        return NodeStore(keys.database_path, keys.credentials)
    if role == "party":
        from spanwise_edge.vertical.config import PartyConfig

        party = load(PartyConfig, path)
        return NodeStore(party.database_path, party.credentials)
    if role == "label-holder":
        from spanwise_edge.vertical.config import HolderConfig

        return NodeStore(load(HolderConfig, path).database_path)
    raise BadInput(
        f"a role is cloud, region, gateway, key-holder, party or label-holder, not {role!r}"
    )
