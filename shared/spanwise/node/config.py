"""The settings that every service has."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field

from spanwise.node.access.accounts import Credential
from spanwise.node.web.address import Listen
from spanwise.settings import LocalPath, Settings


class NodeConfig(Settings):
    """The part of a config file that every service has."""

    data_dir: LocalPath = Field(Path("data"), validate_default=True)
    listen: Listen = Listen()
    credentials: tuple[Credential, ...] = ()
    keep_days: float = Field(1830, ge=1)
    """How long the audit log and the summaries of settled incidents are kept."""
    HAS_REPLICAS: ClassVar[bool] = False
    """Whether several processes may serve from one database."""

    @property
    def database_path(self) -> Path:
        raise NotImplementedError

    @property
    def database_location(self) -> Path | str:
        return self.database_path
