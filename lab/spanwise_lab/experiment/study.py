"""A data set made ready for one task, training with no fleet, and what runs share."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from spanwise.datasets import Dataset, Item, load_dataset
from spanwise.errors import BadInput
from spanwise.federation.layout import Tensors
from spanwise.federation.model_file import ModelFile
from spanwise.federation.sums import FEWEST_RECORDINGS
from spanwise.federation.tasks.defaults import for_new_task
from spanwise.federation.tasks.task import Task
from spanwise.settings import overlay, parse
from spanwise_edge.learning.models.examples import Case, Examples, RowCache, SiteData
from spanwise_edge.learning.training import held_out
from spanwise_edge.learning.training.admission import waiting_labels
from spanwise_edge.learning.training.learner import TrainingContext
from spanwise_edge.learning.training.selection import train_alone
from spanwise_edge.learning.training.site_model import SiteModel
from spanwise_lab.experiment.partition import Partition, cases_of, partition_test_split
from spanwise_lab.experiment.plan import Plan
from spanwise_lab.experiment.suggest import as_name, task_for

Figures = dict[str, Any]
Models = Callable[[str], Tensors]
"""The model of each site."""

_VALIDATE_EVERY = 4


@dataclass(frozen=True)
class FixedSource:
    held: Sequence[Case]

    def revision(self) -> int:
        return 0

    def cases(self) -> Sequence[Case]:
        return self.held


class Study:
    def __init__(
        self,
        dataset: Dataset,
        task: Task,
        site_items: Partition,
        first: ModelFile,
        rows: RowCache | None = None,
    ) -> None:
        self.dataset = dataset
        self.task = task
        self.site_items = site_items
        self.context = TrainingContext(first, data_changes=False, rows=rows)
        self.kind = self.context.kind
        self.cases = {site: cases_of(dataset, items, site) for site, items in site_items.items()}
        self.kind.fit_reference([case for cases in self.cases.values() for case in cases])

    @cached_property
    def sites(self) -> dict[str, SiteModel]:
        site_data, task = self.context.preparer.site_data, self.task
        return {
            name: self._site(name, site_data(cases, task.training, held_out.choose(task, cases)))
            for name, cases in self.cases.items()
        }

    @cached_property
    def test(self) -> Examples:
        test = self._examples([item for item in self.dataset.items if item.split == "test"], "test")
        if not len(test):
            raise BadInput(f"{self.dataset.name} has no usable file in its test split")
        return test

    @cached_property
    def parts(self) -> dict[str, Examples]:
        """The test examples of each site: its own files, or all of them if they name no site."""
        if not self.has_own_parts:
            return dict.fromkeys(self.site_items, self.test)
        site_items = partition_test_split(self.dataset, self.site_items)
        parts = {site: self._examples(items, site) for site, items in site_items.items()}
        if not any(map(len, parts.values())):
            raise BadInput(f"no site of {self.dataset.name} has a usable file in the test split")
        return {site: part for site, part in parts.items() if len(part)}

    @cached_property
    def has_own_parts(self) -> bool:
        named = {item.site for item in self.dataset.items if item.split == "test"}
        is_kept = all(
            item.site == site for site, items in self.site_items.items() for item in items
        )
        return self.task.model.captures_events or (is_kept and None not in named)

    def unsent_classes(self) -> list[str]:
        """Say which sites hold too few recordings of a class to share anything of it."""
        return [
            f"{name} shares nothing of {', '.join(few)}: a class needs "
            f"{FEWEST_RECORDINGS} recordings at a site"
            for name, site in self.sites.items()
            if (few := waiting_labels(site))
        ]

    def score(self, tensors: Tensors) -> Figures:
        """Score one model on the whole test split."""
        score = self._site("test", SiteData(Examples.join([]), self.test)).score(tensors)
        assert score is not None
        return score.figures

    def score_all(self, models: Models, shared: bool = False) -> Figures:
        """Score each site's model. `shared` says that they are all the same."""
        if self.kind.scored_by_site and self.has_own_parts:
            return self._on_own_parts(models)
        if shared:
            return self.score(models(next(iter(self.site_items))))
        return mean_figures([self.score(models(site)) for site in self.site_items])

    def by_site(self, models: Models) -> dict[str, Figures]:
        scores = {
            site: self.sites[site].score(models(site), part) for site, part in self.parts.items()
        }
        return {site: score.figures for site, score in scores.items() if score}

    def alone(self, rounds: int) -> dict[str, Tensors]:
        """Return what each site reaches by itself. One with no usable file stays at the start."""
        start = self.context.start
        return {
            name: train_alone(site, start, range(rounds)) if len(site.data.train) else start
            for name, site in self.sites.items()
        }

    def together(self, rounds: int) -> Tensors:
        """Return what one site reaches that holds everything that the sites train on."""
        train = Examples.chain([s.data.train for s in self.sites.values() if len(s.data.train)])
        site = self._site("pooled", SiteData(train, Examples.join([])))
        return train_alone(site, self.context.start, range(rounds))

    def local(self, rounds: int) -> Figures:
        return self.score_all(self.alone(rounds).__getitem__)

    def pooled(self, rounds: int) -> Figures:
        model = self.together(rounds)
        return self.score_all(lambda _: model, shared=True)

    def _on_own_parts(self, models: Models) -> Figures:
        outputs = [self.sites[s].outputs(models(s), part) for s, part in self.parts.items()]
        joined = Examples.chain(list(self.parts.values()))
        return self.kind.score(torch.cat(outputs), joined).figures

    def _site(self, name: str, data: SiteData) -> SiteModel:
        return SiteModel(name, self.task, self.kind, self.context.network, data)

    def _examples(self, items: Sequence[Item], site: str) -> Examples:
        return Examples.join(self.context.preparer.prepare(cases_of(self.dataset, items, site)))


def mean_figures(figures: Sequence[Any]) -> Any:
    """Return the mean of each number in a list of results, over those that have it."""
    figures = [one for one in figures if one is not None]
    if not figures or isinstance(figures[0], str | bool):
        return figures[0] if figures else None
    if isinstance(figures[0], dict):
        keys = dict.fromkeys(key for one in figures for key in one)
        return {key: mean_figures([one.get(key) for one in figures]) for key in keys}
    return np.mean(figures, axis=0).tolist()


class ExperimentCache:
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
        """Return a plan's task. Suggesting a model reads files, so each suggestion is cached."""
        key = (plan.data or plan.simulate, plan.validation, repr(changes.get("model")))
        if key not in self._tasks:
            chosen = {name: changes[name] for name in ("model",) if name in changes}
            self._tasks[key] = task_for(self.dataset(plan), chosen).model_dump(exclude_unset=True)
        return for_new_task(parse(Task, overlay(self._tasks[key], changes), "task"))

    def rows(self, key: object) -> RowCache:
        """Return the last run's embedded rows, if `key` shows that they would come out the same."""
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
    """Return the training split alone, with every fourth group of each site and class as its
    test."""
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
