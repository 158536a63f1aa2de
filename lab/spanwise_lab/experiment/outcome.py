"""The scores of a fleet's models beside local and pooled training, at old and new sites."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from spanwise.datasets import Item
from spanwise.errors import BadInput
from spanwise.federation import versions
from spanwise.federation.aggregator import status
from spanwise.federation.layout import Tensors
from spanwise.federation.model_file import ModelFile
from spanwise.federation.update import CLOUD, Base
from spanwise_edge.learning.models.examples import RowCache
from spanwise_edge.learning.training import selection
from spanwise_edge.learning.training.learner import Learner
from spanwise_lab.experiment.fleet import Fleet
from spanwise_lab.experiment.partition import Partition
from spanwise_lab.experiment.study import Figures, Models, Study
from spanwise_lab.result import headline, mean_shares

_BUDGETS = (3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)


class Outcome:
    def __init__(self, study: Study, fleet: Fleet, learners: dict[str, Learner]) -> None:
        self._study = study
        self._fleet = fleet
        self._learners = learners
        self._is_personal = study.task.personal == "head"

    def version(self, version: Base) -> Figures:
        """Score a version as it stands, with each site's present head if heads are personal."""
        return self._study.score_all(self._models(version), shared=not self._is_personal)

    def final(self, baselines: int, progress: Callable[[str], None]) -> dict[str, Any]:
        """Score every arm. `baselines` is their rounds; 0 skips them and the choice to serve."""
        study, state = self._study, self._fleet.state()
        rounds, latest = state.progress.rounds, self._models(state.head)
        offers = {
            name: selection.from_fleet(site, latest(name), rounds)
            for name, site in study.sites.items()
        }
        arms: dict[str, Models] = {"federated": lambda site: offers[site].tensors}
        sources = {}
        if baselines:
            progress("training each site alone, and on the pooled data")
            alone, pooled = study.alone(baselines), study.together(baselines)
            chosen = {
                name: selection.best(site, offers[name], rounds, partial(alone.__getitem__, name))
                for name, site in study.sites.items()
            }
            sources = {name: one.source for name, one in chosen.items()}
            arms |= {
                "served": lambda site: chosen[site].tensors,
                "local": alone.__getitem__,
                "pooled": lambda _: pooled,
            }
        shared = {"federated": not self._is_personal, "pooled": True}
        figures = {arm: study.score_all(m, shared.get(arm, False)) for arm, m in arms.items()}
        for arm, models in arms.items():
            figures[arm]["sites"] = study.by_site(models)
        stable = state.progress.stable
        return (
            dict.fromkeys(("served", "local", "pooled"))
            | figures
            | {
                "stable": self.version(stable) if stable else None,
                "per_site": self._per_site(figures, sources),
            }
        )

    def records(self) -> list[dict[str, Any]]:
        """Return the cloud's own account of each version."""
        with self._fleet.cloud.database.read() as db:
            return status.version_history(db, self._study.task.name, CLOUD, 10**9)

    def _models(self, version: Base) -> Models:
        state = self._fleet.state()
        with self._fleet.cloud.database.read() as db:
            shared = versions.tensors(db, state, version)

        @cache
        def with_head(site: str) -> Tensors:
            gateway = next(g for g in self._fleet.gateways if g.name == site)
            return self._learners[site].head(self._fleet.state(gateway.database)) | shared

        return with_head if self._is_personal else lambda _: shared

    def _per_site(self, arms: dict[str, Figures], sources: dict[str, str]) -> dict[str, Figures]:
        shares = {name.split("/")[-1]: v for name, v in mean_shares(self.records()).items()}
        rows = {}
        for gateway in self._fleet.gateways:
            name, traffic = gateway.name, gateway.uplink.traffic
            values = {arm: headline(figures["sites"].get(name)) for arm, figures in arms.items()}
            gain = None
            if values.get("served") is not None and values.get("local") is not None:
                gain = values["served"] - values["local"]
            rows[name] = (
                dict.fromkeys(("federated", "served", "local", "pooled"))
                | values
                | {
                    "gain": gain,
                    "serves": sources.get(name),
                    "cases": len(self._study.cases[name]),
                    "share": shares.get(name, 0.0),
                    "bytes_up": traffic.up,
                    "bytes_down": traffic.down,
                }
            )
        return rows


def score_newcomers(
    fleet: Study, site_items: Partition, first: ModelFile, latest: ModelFile, rounds: int
) -> list[dict[str, Any]]:
    """Score newcomers at each budget of labels. `labels` is their mean: some have no more."""
    random = np.random.default_rng(fleet.task.seed)
    orders = {
        site: _in_order(items, fleet.dataset.normal, random) for site, items in site_items.items()
    }
    longest = max(map(len, orders.values()))
    version = {name: latest.tensors[name] for name in fleet.context.start}
    # With so few labels, a site trains on them all.
    training = fleet.task.training.model_copy(update={"held_out": 0.0})
    task = fleet.task.model_copy(update={"training": training})
    tested = [item for item in fleet.dataset.items if item.site in site_items or item.site is None]
    dataset = replace(fleet.dataset, items=tuple(tested)) if fleet.has_own_parts else fleet.dataset
    # Where rows depend on a site's other records, they change with the budget.
    rows: RowCache | None = None if fleet.kind.scored_by_site else {}
    curve = []
    for budget in [*(size for size in _BUDGETS if size < longest), longest]:
        few = {
            site: [item for unit in units[:budget] for item in unit]
            for site, units in orders.items()
        }
        study = Study(dataset, task, few, first, rows)
        if all(len(site.data.train) for site in study.sites.values()):
            labels = float(np.mean([min(budget, len(units)) for units in orders.values()]))
            curve.append({"labels": labels} | _arms(study, version, rounds))
    if not curve:
        raise BadInput("a newcomer has no usable training file")
    return curve


def _arms(study: Study, version: Tensors, rounds: int) -> dict[str, float | None]:
    sites = study.sites
    fleet = study.score_all(lambda name: selection.from_fleet(sites[name], version, rounds).tensors)
    tuned = study.score_all(lambda name: selection.fine_tuned(sites[name], version, rounds))
    return {
        "local": headline(study.local(rounds)),
        "federated": headline(fleet),
        "fine_tuned": headline(tuned),
        "federated_false_alarms": fleet.get("false_alarm_rate"),
    }


def _in_order(
    items: list[Item], normal: str | None, random: np.random.Generator
) -> list[list[Item]]:
    """Examples as a new site might get them: three healthy, then the classes in its own mix."""
    classes: dict[str | None, dict[object, list[Item]]] = {}
    for item in items:
        classes.setdefault(item.label, {}).setdefault(item.event or item.path, []).append(item)
    placed = [
        (0 if label == normal and place < _BUDGETS[0] else (place + 0.5) / len(units), unit)
        for label, units in classes.items()
        for place, unit in zip(random.permutation(len(units)), units.values(), strict=True)
    ]
    return [unit for _, unit in sorted(placed, key=lambda pair: pair[0])]
