"""What the monitor tells the cloud of each structure, and how often."""

import math
from typing import Any

from spanwise.federation import reports
from spanwise.monitoring import CLIMATE
from spanwise.store.database import Connection
from spanwise_edge.archive import Archive
from spanwise_edge.monitoring import fleet
from spanwise_edge.monitoring.baseline import MODES
from spanwise_edge.monitoring.live import history
from spanwise_edge.monitoring.live.site import Site
from spanwise_edge.monitoring.settings import DAY_S, HOUR_S

_SUMMARY_S = 600.0
_KEPT_S = 800 * DAY_S


class Reporter:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._done: dict[tuple[str, str], tuple[float, object]] = {}

    def is_due(self, structure: str, job: str, every_s: float, gist: object = None) -> bool:
        """True the first time, each `every_s`, and whenever `gist` changes."""
        now = self._archive.clock()
        then, before = self._done.get((structure, job), (-math.inf, None))
        if abs(now - then) < every_s and gist == before:
            return False
        self._done[structure, job] = now, gist
        return True

    def status(self, structure: str, body: dict[str, Any]) -> None:
        self._post(structure, "structure", body, HOUR_S, body)

    def summary(self, structure: str, body: dict[str, Any]) -> None:
        gist = list(body["modes_hz"]), body["sensors"], body["temperature_c"] is None
        self._post(structure, "summary", body, _SUMMARY_S, gist)

    def retired(self, db: Connection, structure: str) -> None:
        reports.post(db, "structure", structure, {"retired": True})
        self._done.pop((structure, "structure"), None)

    def daily(self, site: Site, use_fleet: bool) -> None:
        """Share what all healthy data since the baseline began says. Our own stays frozen."""
        if not site.watch.baselines or not self.is_due(site.structure, "daily", DAY_S):
            return
        recents = site.watch.memory.recent
        healthy = []
        if use_fleet and MODES in site.watch.baselines and not recents[MODES].raised:
            healthy = site.observations.between(MODES, recents[MODES].start, math.inf)
        behaviour = fleet.behaviour(healthy)
        newest = min(self._archive.clock(), max(recent.latest for recent in recents.values()))
        with self._archive.database.write() as db:
            if behaviour["terms"]:
                reports.post(db, CLIMATE, site.structure, behaviour)
            history.drop_observations(db, site.structure, -math.inf, newest - _KEPT_S)

    def _post(
        self, structure: str, kind: str, body: dict[str, Any], every_s: float, gist: object
    ) -> None:
        if self.is_due(structure, kind, every_s, gist):
            done = self._done.pop((structure, kind))  # not done until it is written
            with self._archive.database.write() as db:
                reports.post(db, kind, structure, body)
            self._done[structure, kind] = done
