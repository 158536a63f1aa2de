"""The config files of the label holder, and of each other owner."""

from pathlib import Path

from pydantic import Field

from spanwise.node.config import NodeConfig
from spanwise.node.web.address import Address
from spanwise.settings import LocalPath, Name, Settings


class PartyConfig(NodeConfig):
    name: Name
    table: LocalPath
    width: int = Field(4, ge=1, le=64)
    """How many numbers leave for each row."""
    embedding_noise: float = Field(0.0, ge=0)
    """The spread of the noise on each of them. They lie between -1 and 1."""

    @property
    def database_path(self) -> Path:
        return self.data_dir / "party.db"


class HolderConfig(Settings):
    table: LocalPath
    labels: LocalPath
    parties: dict[Name, Address]
    data_dir: LocalPath = Field(Path("data"), validate_default=True)
    step_s: int = Field(3600, ge=1, le=31 * 86_400)
    """The length of the periods over which every owner's rows are averaged and matched."""
    steps: int = Field(600, ge=1)
    batch_size: int = Field(256, ge=1, le=10_000)
    lr: float = Field(0.01, gt=0, le=1)
    gradient_noise: float = Field(0.0, ge=0)
    """The spread of the noise on each gradient, as a multiple of the batch's longest."""
    seed: int = Field(0, ge=0, lt=2**32)

    @property
    def database_path(self) -> Path:
        return self.data_dir / "holder.db"
