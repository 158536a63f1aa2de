"""How many labels a new site needs, alone and when it starts from the fleet's model."""

from dataclasses import replace
from typing import Any

import numpy as np

from spanwise.datasets import Item
from spanwise.errors import BadInput
from spanwise.federation.layout import Tensors
from spanwise.federation.model_file import ModelFile
from spanwise_cli.experiment.dealing import Hands
from spanwise_cli.experiment.study import Study
from spanwise_cli.report.result import headline
from spanwise_edge.learning import choice
from spanwise_edge.learning.examples import RowCache

_BUDGETS = (3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)


def join(
    fleet: Study, hands: Hands, first: ModelFile, latest: ModelFile, rounds: int
) -> list[dict[str, Any]]:
    """For each budget: `labels` is the mean that a newcomer had, since some have no more."""
    random = np.random.default_rng(fleet.task.seed)
    orders = {site: _in_order(items, fleet.dataset.normal, random) for site, items in hands.items()}
    longest = max(map(len, orders.values()))
    version = {name: latest.tensors[name] for name in fleet.workshop.start}
    # With so few labels, a site trains on them all.
    training = fleet.task.training.model_copy(update={"held_out": 0.0})
    task = fleet.task.model_copy(update={"training": training})
    tested = [item for item in fleet.dataset.items if item.site in hands or item.site is None]
    dataset = replace(fleet.dataset, items=tuple(tested)) if fleet.has_own_parts else fleet.dataset
    # Where rows depend on a site's other records, they change with the budget.
    rows: RowCache | None = None if fleet.kind.scored_by_site else {}
    curve = []
    for budget in [*(size for size in _BUDGETS if size < longest), longest]:
        few = {
            site: [item for lot in lots[:budget] for item in lot] for site, lots in orders.items()
        }
        study = Study(dataset, task, few, first, rows)
        if all(len(site.data.train) for site in study.sites.values()):
            labels = float(np.mean([min(budget, len(lots)) for lots in orders.values()]))
            curve.append({"labels": labels} | _arms(study, version, rounds))
    if not curve:
        raise BadInput("a newcomer has no usable training file")
    return curve


def _arms(study: Study, version: Tensors, rounds: int) -> dict[str, float | None]:
    sites = study.sites
    fleet = study.score_all(lambda name: choice.from_fleet(sites[name], version, rounds).tensors)
    tuned = study.score_all(lambda name: choice.fine_tuned(sites[name], version, rounds))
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
        (0 if label == normal and place < _BUDGETS[0] else (place + 0.5) / len(lots), lot)
        for label, lots in classes.items()
        for place, lot in zip(random.permutation(len(lots)), lots.values(), strict=True)
    ]
    return [lot for _, lot in sorted(placed, key=lambda pair: pair[0])]
