"""A gateway's config file."""

from pathlib import Path

from pydantic import Field

from spanwise.analysis.settings import StructureAnalysis
from spanwise.federation.office import OfficeSettings
from spanwise.federation.orders.site import StructureSettings
from spanwise.federation.uplink.link import ParentSettings
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.config import NodeConfig
from spanwise.owner_reports.settings import MonthlyReports
from spanwise.settings import Name
from spanwise_edge.cameras.settings import CameraList, UnusualSettings
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.ingest.settings import IngestSettings


class GatewayConfig(NodeConfig):
    name: Name
    parent: ParentSettings | None = None
    """With none, the gateway monitors alone."""
    office: OfficeSettings = OfficeSettings()
    ingest: IngestSettings = IngestSettings()
    monitoring: MonitorSettings = MonitorSettings()
    incidents: IncidentSettings = IncidentSettings()
    reports: MonthlyReports = ()
    cameras: CameraList = ()
    unusual_frames: UnusualSettings = UnusualSettings()
    structures: dict[Name, StructureSettings] = {}
    analysis: dict[Name, StructureAnalysis] = {}
    max_epsilon: float | None = Field(None, gt=0)
    """The most that all tasks together may spend. With it, a task with no ε is sent nothing."""
    training_threads: int | None = Field(None, ge=1)

    @property
    def database_path(self) -> Path:
        return self.data_dir / "gateway.db"
