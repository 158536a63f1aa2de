"""What the runs of one experiment share, so that files are made, read and embedded once."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from spanwise.datasets import Dataset, load_dataset
from spanwise.errors import BadInput
from spanwise.settings import overlay, parse
from spanwise.tasks.task import Task
from spanwise_cli.experiment.plan import Plan
from spanwise_cli.experiment.suggest import as_name, task_for
from spanwise_edge.learning.examples import RowCache

_VALIDATE_EVERY = 4


class Materials:
    def __init__(self) -> None:
        self._datasets: dict[object, Dataset] = {}
        self._tasks: dict[object, dict[str, Any]] = {}
        self._folders: list[TemporaryDirectory[str]] = []
        self._rows: tuple[object, RowCache] = (None, {})

    def close(self) -> None:
        for folder in self._folders:
            folder.cleanup()

    def dataset(self, plan: Plan) -> Dataset:
        source = plan.data or plan.simulate
        if source not in self._datasets:
            self._datasets[source] = _well_named(load_dataset(plan.data or self._simulate(plan)))
        dataset = self._datasets[source]
        return for_validation(dataset) if plan.validation else dataset

    def task(self, plan: Plan, changes: Mapping[str, Any]) -> Task:
        """Suggesting a model reads files, so it is done once for each choice of model settings."""
        key = (plan.data or plan.simulate, plan.validation, repr(changes.get("model")))
        if key not in self._tasks:
            chosen = {name: changes[name] for name in ("model",) if name in changes}
            self._tasks[key] = task_for(self.dataset(plan), chosen).model_dump(exclude_unset=True)
        return parse(Task, overlay(self._tasks[key], changes), "task")

    def rows(self, key: object) -> RowCache:
        """The last run's embedded rows, if `key` shows that they would come out the same."""
        if key != self._rows[0]:
            self._rows = key, {}
        return self._rows[1]

    def _simulate(self, plan: Plan) -> Path:
        from spanwise_sim.datasets import generate

        assert plan.simulate is not None
        self._folders.append(TemporaryDirectory(prefix="spanwise-"))
        folder, wanted = Path(self._folders[-1].name), plan.simulate
        return generate(wanted.fleet, folder, wanted.sites, wanted.seed)


def for_validation(dataset: Dataset) -> Dataset:
    """The training split alone, with every fourth group of each site and class as its test."""
    train = [item for item in dataset.items if item.split == "train"]
    counts: dict[object, int] = defaultdict(int)
    aside: dict[str, bool] = {}
    for item in train:
        if item.group not in aside:
            counts[item.site, item.label] += 1
            aside[item.group] = counts[item.site, item.label] % _VALIDATE_EVERY == 2
    if not any(aside.values()):
        raise BadInput(f"{dataset.name} has too few training groups to set any aside")
    items = (replace(item, split="test") if aside[item.group] else item for item in train)
    return replace(dataset, items=tuple(items))


def _well_named(dataset: Dataset) -> Dataset:
    sites = {item.site for item in dataset.items if item.site}
    if len(set(map(as_name, sites))) < len(sites):
        raise BadInput(f"two sites of {dataset.name} differ only by / \\ + or #: rename one")
    items = (replace(item, site=item.site and as_name(item.site)) for item in dataset.items)
    return replace(dataset, name=as_name(dataset.name), items=tuple(items))
