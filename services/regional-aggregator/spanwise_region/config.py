"""A region's config file."""

from pathlib import Path

from pydantic import field_validator

from spanwise.federation.secure.holder import Holders
from spanwise.federation.update import CLOUD
from spanwise.federation.uplink.link import ParentSettings
from spanwise.node.config import NodeConfig
from spanwise.settings import Name


class RegionConfig(NodeConfig):
    """The settings of a region."""

    name: Name
    parent: ParentSettings
    secure: Holders = Holders()

    @property
    def database_path(self) -> Path:
        return self.data_dir / "region.db"

    @field_validator("name")
    @classmethod
    def _is_not_the_cloud(cls, name: str) -> str:
        if name == CLOUD:
            raise ValueError(f"{CLOUD!r} names the cloud's versions: choose another name")
        return name
