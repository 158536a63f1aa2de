"""The cloud's config file."""

from pathlib import Path

from pydantic import Field

from spanwise.federation.secure.holder import Holders
from spanwise.federation.tasks.task import Task
from spanwise.node.config import NodeConfig
from spanwise.notifications.settings import NotificationSettings
from spanwise.owner_reports.settings import MonthlyReports
from spanwise.settings import Secret


class CloudConfig(NodeConfig):
    """The settings of a cloud."""

    database_url: Secret | None = None
    """By default, SQLite in `data_dir`."""
    redis_url: Secret | None = None
    keep_records: int = Field(1000, ge=10)
    """Of each task's newest versions. Older records are thinned to about one a day."""
    secure: Holders = Holders()
    incidents: NotificationSettings = NotificationSettings()
    reports: MonthlyReports = ()
    tasks: tuple[Task, ...] = ()
    """Created at start if they do not exist."""
    HAS_REPLICAS = True

    @property
    def database_path(self) -> Path:
        return self.data_dir / "cloud.db"

    @property
    def database_location(self) -> Path | str:
        url = self.database_url
        return url.get_secret_value() if url else self.database_path
