"""The real cloud, regions, cohorts and uplinks in one process, with links that can be cut."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from spanwise.errors import BadInput, Unavailable
from spanwise.federation import task_store, versions
from spanwise.federation.aggregator.aggregator import Aggregator
from spanwise.federation.aggregator.cohorts.coordinator import Coordinator
from spanwise.federation.model_file import ModelFile
from spanwise.federation.secure.holder import LocalHolder
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.task import Task
from spanwise.federation.uplink import member
from spanwise.federation.uplink.direct import DirectParent
from spanwise.federation.uplink.uplink import Uplink
from spanwise.node.store.database import Database
from spanwise_cloud import registry
from spanwise_cloud.cloud import Cloud
from spanwise_edge.schema import open_database
from spanwise_edge.uplink import gateway_uplink
from spanwise_region.region import Region

DEADLINE_S = 10.0
"""The merge deadline in virtual seconds: short, so that no connected site looks absent."""


def regions_for(task: Task, sites: int, regions: int, chosen: bool) -> int:
    """Return how many regions can fill a cohort. Under Shamir, the rest only hold shares."""
    secure = task.secure
    most = sites // secure.least
    if not secure.scheme or (regions <= most and most):
        return regions
    if not most:
        raise BadInput(f"secure aggregation needs {secure.least} sites or more, and has {sites}")
    if chosen and secure.scheme != "shamir":
        raise BadInput(
            f"secure aggregation needs {secure.least} sites in each region: "
            f"{sites} sites fill {most}, not {regions}"
        )
    return most


class Cohorts:
    def __init__(
        self, task: Task, parents: Sequence[Aggregator], uplinks: Sequence[Uplink]
    ) -> None:
        self._task = task
        self._uplinks = uplinks
        self._moved = False
        self.holders = _holders(task, parents)
        self._coordinators = [
            Coordinator(parent.database, parent.clock, {task.secure.scheme: holders}, self._note)
            for parent, holders in zip(parents, self.holders, strict=True)
            if task.secure.scheme
        ]

    def settle(self) -> float:
        """Take every step that needs no waiting. Returns when the next deadline falls."""
        while True:
            self._moved = False
            due = min((coordinator.tick() for coordinator in self._coordinators), default=math.inf)
            if not self._moved:
                return due
            for uplink in self._uplinks:
                with uplink.database.read() as db:
                    state = task_store.get(db, self._task.name)
                with suppress(Unavailable):
                    member.take_part(uplink.database, uplink.parent, uplink.pace, state)

    def _note(self) -> None:
        self._moved = True


def _holders(task: Task, parents: Sequence[Aggregator]) -> list[list[LocalHolder]]:
    """For each parent. Shamir's are itself and the next ones, with spare servers if need be."""
    if task.secure.scheme == "ckks":
        key_holder = LocalHolder(Database(None), "ckks")
        key_holder.public_key()
        return [[key_holder] for _ in parents]
    if task.secure.scheme != "shamir":
        return [[] for _ in parents]
    spares = [Database(None) for _ in range(task.secure.servers - len(parents))]
    servers = [LocalHolder(db, "shamir") for db in [*(p.database for p in parents), *spares]]
    return [servers[place:] + servers[:place] for place in range(len(parents))]


@dataclass
class Gateway:
    name: str
    database: Database
    uplink: Uplink
    work: Callable[[TaskState], object] = lambda state: None
    """What it does between exchanges, such as `Learner.step`."""


class Fleet:
    """A whole federation. Sites join `region-1`, `region-2`, … in runs, or else the cloud."""

    def __init__(self, task: Task, first: ModelFile, sites: Sequence[str], regions: int) -> None:
        self.now, self._began = 0.0, -math.inf
        self.task = task
        self.cloud = Cloud(Database(None), self.clock)
        self.links: dict[str, DirectParent] = {}
        self.regions = [self._region(f"region-{n + 1}") for n in range(min(regions, len(sites)))]
        parents: Sequence[Aggregator] = self.regions or [self.cloud]
        self.gateways = [
            self._gateway(name, parents[index * len(parents) // len(sites)])
            for index, name in enumerate(sites)
        ]
        self.cohorts = Cohorts(task, parents, [gateway.uplink for gateway in self.gateways])
        with self.cloud.database.write() as db:
            registry.create(db, task, "experiment")
        self.cloud.seed(task.name, first.to_bytes(), "experiment")
        for uplink in [r.uplink for r in self.regions] + [g.uplink for g in self.gateways]:
            uplink.exchange()
            uplink.traffic.down = 0

    def clock(self) -> float:
        return self.now

    def state(self, database: Database | None = None) -> TaskState:
        with (database or self.cloud.database).read() as db:
            return task_store.get(db, self.task.name)

    def latest(self) -> ModelFile:
        state = self.state()
        with self.cloud.database.read() as db:
            return versions.model_file(db, state, state.head)

    def round(self, cut: Collection[str] = (), brief: Collection[str] = ()) -> None:
        """Let every gateway work once. Nodes in `cut` have no link. Gateways in `brief` connect
        only before they work, so what they deliver was trained on what they fetched last time."""
        for name in {*cut, *brief} - self.links.keys():
            raise BadInput(
                f"there is no site or region {name!r}: choose from {', '.join(self.links)}"
            )
        if cut:  # a round takes time even when nobody is waited for
            self.now = max(self.now, self._began + DEADLINE_S)
        self._began = self.now
        for name, link in self.links.items():
            link.up = name not in cut
        for region in self.regions:
            if region.name in cut or region.uplink.failure:
                _exchange(region.uplink)
        for gateway in self.gateways:
            _exchange(gateway.uplink)
            gateway.work(self.state(gateway.database))
            if gateway.name not in brief and gateway.uplink.has_news():
                _exchange(gateway.uplink)
            if self.task.merge.quorum != "all":
                self._settle()
        horizon = self.now + 3 * DEADLINE_S
        while (due := self._settle()) <= horizon:
            self.now = max(due, self.now + 1e-3)

    def _settle(self) -> float:
        """Pass on all that can be merged now. Returns when the next deadline falls."""
        while True:
            dues = [self.cohorts.settle()]
            for region in self.regions:
                region.tick()
                if region.uplink.has_news():
                    _exchange(region.uplink)
            dues.append(self.cloud.tick())
            with self.cloud.database.read() as db:
                news = task_store.current_revision(db)
            for region in self.regions:
                if region.uplink.revision != news:
                    _exchange(region.uplink)
                dues.append(region.tick())
            if not any(r.uplink.has_news() and not r.uplink.failure for r in self.regions):
                return min(dues)

    def _region(self, name: str) -> Region:
        self.links[name] = DirectParent(self.cloud, name, "region")
        return Region(name, Database(None), self.clock, self.links[name])

    def _gateway(self, name: str, parent: Aggregator) -> Gateway:
        database = open_database(None)
        self.links[name] = DirectParent(parent, name, "gateway")
        return Gateway(name, database, gateway_uplink(database, self.links[name]))


def _exchange(uplink: Uplink) -> None:
    with suppress(Unavailable):
        uplink.exchange()
