"""All that a watch must keep across a restart, but for its baselines."""

from collections.abc import Collection

from pydantic import BaseModel, Field

from spanwise_edge.monitoring.faults import Faults
from spanwise_edge.monitoring.gauges import Gauge
from spanwise_edge.monitoring.recent import Recent
from spanwise_edge.monitoring.settings import DAY_S
from spanwise_edge.monitoring.thermometer import Thermometer
from spanwise_edge.monitoring.vibration import VibrationMemory
from spanwise_edge.monitoring.weather import Weather


class Memory(BaseModel):
    version: int = 1
    recent: dict[str, Recent] = {}
    gauges: dict[str, Gauge] = {}
    thermometers: dict[str, Thermometer] = {}
    weather: Weather = Field(default_factory=Weather)
    faults: Faults = Field(default_factory=Faults)
    vibration: VibrationMemory = Field(default_factory=VibrationMemory)
    blind: int = 0

    def reach(self, group: str, t: float) -> Recent:
        """Note that the group has data at `t`."""
        recent = self.recent.get(group)
        if recent is None:
            recent = self.recent[group] = Recent(start=t, latest=t)
        elif t > recent.latest:
            recent.covered_s += min(t - recent.latest, DAY_S)
            recent.latest = t
        return recent

    def forget(self, raised: Collection[str]) -> None:
        """Be ready to raise again every cause but those in `raised`."""
        for group, recent in self.recent.items():
            if f"change:{group}" not in raised:
                recent.raised = 0
        faults = self.faults
        faults.raised = {n: fault for n, fault in faults.raised.items() if f"sensor:{n}" in raised}
        faults.counts = {n: count for n, count in faults.counts.items() if n in faults.raised}
