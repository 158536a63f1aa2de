"""A gateway's analyses, which a test steps by hand."""

from spanwise.analysis.settings import StructureAnalysis
from spanwise.monitoring.settings import MonitorSettings
from spanwise_edge.analysis.service import Analyses, with_source_roles
from spanwise_edge.archive import series
from support.watching import Rig


class AnalysisRig(Rig):
    """`analysis` is the settings of the structure `bridge`."""

    def __init__(self, analysis=None, **settings):
        self._analysis = {"bridge": StructureAnalysis.model_validate(analysis or {})}
        settings["roles"] = with_source_roles(MonitorSettings(**settings), self._analysis).roles
        super().__init__(**settings)

    def restart(self):
        super().restart()
        self.analyses = Analyses(self._analysis, self.monitor, shared=True)

    def configure(self, analysis):
        self._analysis = {"bridge": StructureAnalysis.model_validate(analysis)}
        self.analyses.configure(self._analysis)
        self.wait(0)

    def send(self, *items):
        self.now = max(self.now, *(getattr(i.value, "end", None) or i.value.t for i in items))
        new = self.archive.add(items)
        self.monitor.listen(new)
        self.analyses.listen(new)
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        self.analyses.events.step()
        while self.analyses.step() == 0:
            pass
        super().wait(0)
        while self.analyses.step_modes() == 0:
            pass

    def events(self):
        return self.analyses.events.listed("bridge", None, 100)[::-1]

    def series(self, channel):
        return series.read(self.archive, "bridge", channel, most=series.MOST)

    def causes(self):
        return [incident.cause for incident in self.incidents.listed()]
