"""Hostile sites, for testing the merge rules in an experiment."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation import reports
from spanwise.federation.aggregator import quarantine
from spanwise.federation.report_types import Vote
from spanwise.federation.reports import VOTE
from spanwise.federation.rules.robust import FEWEST
from spanwise.federation.sums import TOTALS
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.task import Task
from spanwise.federation.update import Update
from spanwise.node.store.database import Connection, Database
from spanwise_edge.learning.models.examples import Case, SiteData
from spanwise_edge.learning.training.privacy import ledger
from spanwise_edge.learning.training.privacy.releases import Gain
from spanwise_edge.learning.training.sharing import Sharing
from spanwise_edge.learning.training.site_model import Preparer
from spanwise_lab.experiment.fleet import Fleet

_FACTORS = {"sign-flip": -10.0, "scaling": 100.0}

HonestUpdates = dict[object, np.ndarray]


class _Observed(Sharing):
    """An honest site, whose latest update the attackers are given."""

    def __init__(self, database: Database, seen: HonestUpdates) -> None:
        super().__init__(database)
        self._seen = seen

    def queue(self, db: Connection, state: TaskState, update: Update, vector: np.ndarray) -> None:
        self._seen[self] = vector[: state.layout.trained].copy()
        super().queue(db, state, update, vector)


class _Attacker(Sharing):
    """Spoils its updates, and votes for every candidate."""

    def __init__(
        self, database: Database, attack: str, seen: HonestUpdates, deviations: float
    ) -> None:
        super().__init__(database)
        self._attack, self._seen, self._deviations = attack, seen, deviations

    def site_data(self, task: Task, preparer: Preparer, cases: Sequence[Case]) -> SiteData:
        data = super().site_data(task, preparer, cases)
        if self._attack != "label-flip":
            return data
        labels, targets = getattr(task.model, "labels", ()), data.train.targets
        flipped = len(labels) - 1 - targets if labels else -targets
        return replace(data, train=replace(data.train, targets=flipped))

    def queue(self, db: Connection, state: TaskState, update: Update, vector: np.ndarray) -> None:
        step = vector[: state.layout.trained]
        if update.sums:
            step = update.layout(state.layout).split(vector)[TOTALS]
        step *= _FACTORS.get(self._attack, 1.0)
        if self._seen:
            honest = np.stack(list(self._seen.values()))
            step[:] = honest.mean(axis=0) - self._deviations * honest.std(axis=0)
        super().queue(db, state, update, vector)

    def vote(self, db: Connection, state: TaskState, vote: Vote, gain: Gain) -> None:
        reports.post(db, VOTE, state.name, Vote(version=vote.version, no_worse=True).model_dump())


def sharings(
    fleet: Fleet, attackers: int, attack: str, warn: Callable[[str], None] = lambda _: None
) -> dict[str, Sharing]:
    """How each gateway shares: honestly, or not."""
    count = len(fleet.gateways)
    if attackers >= count:
        raise BadInput(f"{attackers} attackers leave none of the {count} sites honest")
    if attackers and attack == "little" and fleet.task.model.is_solved:
        raise BadInput('the attack "little" is on gradients, and this task is solved from sums')
    _check_rule(fleet, attackers, warn)
    hostile, seen = _hostile(fleet, attackers), HonestUpdates()
    # "A little is enough" (Baruch et al., 2019): stray as far as leaves the attackers nearer the
    # mean than enough honest sites to make up a majority.
    supporters = max(1, count // 2 + 1 - attackers)
    deviations = NormalDist().inv_cdf(max(0.5, 1 - supporters / count))

    def sharing(name: str, database: Database) -> Sharing:
        if name in hostile:
            return _Attacker(database, attack, seen, deviations)
        return _Observed(database, seen) if hostile and attack == "little" else Sharing(database)

    return {gateway.name: sharing(gateway.name, gateway.database) for gateway in fleet.gateways}


def findings(fleet: Fleet, attackers: int) -> dict[str, Any]:
    """The most privacy that any site spent, who attacked, and who was suspected."""
    privacy, spent = fleet.task.privacy, []
    for gateway in fleet.gateways if privacy.epsilon else ():
        state = fleet.state(gateway.database)
        with gateway.database.read() as db:
            spent.append(ledger.load(db, state).epsilon)
    with fleet.cloud.database.read() as db:
        found = quarantine.all_suspects(db)
    return {
        "epsilon": max(spent, default=None),
        "delta": privacy.delta if spent else None,
        "attackers": _hostile(fleet, attackers),
        "suspects": {one["site"].rpartition("/")[2]: one["reason"] for one in found},
    }


def _hostile(fleet: Fleet, attackers: int) -> list[str]:
    """Spread evenly, and so over the regions too."""
    sites = fleet.gateways
    return [sites[(n + 1) * len(sites) // attackers - 1].name for n in range(attackers)]


def _check_rule(fleet: Fleet, attackers: int, warn: Callable[[str], None]) -> None:
    merge, regions = fleet.task.merge, max(1, len(fleet.regions))
    if not merge.algorithm.robust:
        return
    fewest = len(fleet.gateways) // regions
    if fewest < (least := merge.algorithm.least(merge)):
        raise BadInput(
            f"{merge.rule} needs {least} sites in a region to withstand {merge.attackers} "
            f"attackers, and there are {fewest}"
        )
    faced = merge.model_copy(update={"attackers": -(-attackers // regions)})
    if fewest < (least := max(FEWEST, merge.algorithm.least(faced))):
        warn(f"{merge.rule} needs {least} sites in a region to hold here, and has {fewest}")
