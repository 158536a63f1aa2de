"""A task's network with one site's data: what training, voting and serving all work on."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from spanwise.errors import BadInput
from spanwise.federation.layout import Tensors, digest
from spanwise.federation.sums import Sums, solve
from spanwise.federation.tasks.task import Task
from spanwise.federation.tasks.training import Training
from spanwise_edge.learning.models.classification import Classification
from spanwise_edge.learning.models.examples import Case, Examples, RowCache, Rows, SiteData
from spanwise_edge.learning.models.kind import Baselines, Kind, Recipe, Score, of_network
from spanwise_edge.learning.models.network import (
    EMBED_ROWS,
    HEAD,
    Centring,
    Network,
    embed,
    outputs_of,
)
from spanwise_edge.learning.training.held_out import Sides
from spanwise_edge.learning.training.trainer import Descent, fit

log = logging.getLogger(__name__)
_FEWEST_KEPT = 16


def is_personal(task: Task, name: str) -> bool:
    return name.startswith(HEAD) and task.personal == "head"


@dataclass(frozen=True)
class SiteModel:
    name: str
    task: Task
    kind: Kind
    network: Network
    data: SiteData

    @property
    def recipe(self) -> Recipe:
        return self.kind.recipe().under(self.task.training)

    @property
    def standardiser(self) -> Centring | None:
        found = dict(self.network.statistics.items()).get("features")
        return found if isinstance(found, Centring) else None

    @property
    def has_personal_head(self) -> bool:
        return is_personal(self.task, HEAD)

    def seed(self, round_number: int) -> int:
        return int(digest(f"{self.task.seed}/{self.name}/{round_number}".encode())[:15], 16)

    def recordings_by_class(self) -> dict[int, set[str]]:
        """Return the recordings that a classifier trains on, by the number of their class."""
        train, found = self.data.train, defaultdict(set)
        firsts = np.unique(train.cases, return_index=True)[1]
        for label, name in zip(train.targets[firsts].tolist(), self.data.recordings, strict=True):
            found[label].add(name)
        return found

    def observe_statistics(self) -> None:
        """Put this site's own statistics in the network."""
        if self.standardiser:
            self.standardiser.observe(self.network.observed(self.data.train.inputs))

    def load(self, tensors: Tensors) -> None:
        self.network.assign(of_network(tensors))

    def outputs(self, tensors: Tensors, examples: Examples) -> Tensor:
        self.load(tensors)
        return outputs_of(self.network, examples.inputs)

    def score(self, tensors: Tensors, examples: Examples | None = None) -> Score | None:
        """Score these tensors, by default on the held-out data. With no examples, return None."""
        examples = self.data.held_out if examples is None else examples
        if not len(examples):
            return None
        return self.kind.score(self.outputs(tensors, examples), examples)

    def answers(self, tensors: Tensors, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """Return the class that a classifier gives to each case, and its true class."""
        assert isinstance(self.kind, Classification)
        probabilities, truth = self.kind.by_case(self.outputs(tensors, examples), examples)
        return probabilities.argmax(axis=1), truth

    def summed_rows(self) -> Examples:
        """Return the rows that a head is solved from, as the head reads them."""
        rows = self.kind.rows_to_sum(self.data.train, self.task.privacy.by_record)
        return replace(rows, inputs=self.network.encode(rows.inputs))

    def sums(self, rows: Examples) -> Sums:
        """Return the sums of these rows, in which each case counts once."""
        weights = 1 / np.bincount(rows.cases)[rows.cases]
        classes = len(getattr(self.task.model, "labels", ()))
        return Sums.of_rows(rows.inputs.numpy(), rows.targets.numpy(), weights, classes)

    def descend(self, rounds: range) -> Tensors:
        """Train the network as it stands, for this site only, and return what it becomes."""
        if self.task.model.is_solved:
            self.load(solve(self.sums(self.summed_rows())))
            return self.network.changing()
        for number in rounds:
            seed = self.seed(number)
            fit(Descent(self.kind, self.network, self.data.train, self.recipe, seed), number)
        return self.network.changing()


class Preparer:
    """A cache that reads and embeds each case once. Sites in one process may share it."""

    def __init__(self, kind: Kind, network: Network, rows: RowCache | None = None) -> None:
        self._kind = kind
        self._network = network
        self._rows = {} if rows is None else rows

    def site_data(self, cases: Sequence[Case], training: Training, is_held: Sides) -> SiteData:
        wanted = self.affordable(cases, training)
        for key in {case.key for case in cases} - {case.key for case in wanted}:
            self._rows.pop(key, None)
        parts = self.prepare(wanted)
        train = [part for part in parts if not is_held[part[0].group]]
        structures: Counter[str] = Counter()
        for case, rows in train:
            structures[case.structure] += len(rows.inputs)
        read = sum(case.key in self._rows for case in wanted)
        return SiteData(
            self._join(train),
            self._join([part for part in parts if is_held[part[0].group]]),
            min(1.0, max(1e-3, sum(rows.usable for _, rows in parts) / max(read, 1))),
            dict(structures),
            [case.recording for case, _ in train],
        )

    def affordable(self, cases: Sequence[Case], training: Training) -> Sequence[Case]:
        """Return as many of the newest cases as the limits on number and memory allow."""
        each = max((rows.inputs.nbytes for _, rows in self.prepare(cases[-8:])), default=1)
        room = max(_FEWEST_KEPT, int(training.max_mb * 1e6) // each)
        return _newest(cases, min(training.max_examples, room))

    def prepare(self, cases: Sequence[Case]) -> list[tuple[Case, Rows]]:
        """Return the cases that have usable data, each with its embedded rows."""
        batch: dict[Hashable, Rows] = {}
        for case in cases:
            if case.key not in self._rows and (rows := self._read(case)):
                batch[case.key] = rows
                if sum(len(rows.inputs) for rows in batch.values()) >= EMBED_ROWS:
                    self._embed(batch)
        self._embed(batch)
        return [(case, rows) for case in cases if (rows := self._rows.get(case.key))]

    def keep_only(self, cases: Sequence[Case], baselines: Baselines | None = None) -> None:
        """Forget the cases that are gone, and those that were partial, so they are read again."""
        changed = self._kind.fit_reference(cases, baselines)
        keys = {case.key for case in cases if case.structure not in changed}
        self._rows = {k: v for k, v in self._rows.items() if k in keys and v and v.usable == 1}

    def _join(self, parts: list[tuple[Case, Rows]]) -> Examples:
        """The rows that are kept become views of the result, so that they are held once."""
        joined = Examples.join(parts)
        views = joined.inputs.split([len(rows.inputs) for _, rows in parts]) if parts else ()
        for (case, rows), view in zip(parts, views, strict=True):
            self._rows[case.key] = Rows(view, rows.targets, rows.usable)
        return joined

    def _read(self, case: Case) -> Rows | None:
        try:
            value = case.read()
            if value is None:
                return None
            return self._kind.rows(self._kind.attach_reference(value, case.structure), case.label)
        except BadInput as error:
            log.warning("%s is left out of training: %s", case.key, error)
            self._rows[case.key] = None
            return None

    def _embed(self, batch: dict[Hashable, Rows]) -> None:
        if batch:
            embedded = embed(self._network, torch.cat([rows.inputs for rows in batch.values()]))
            parts = embedded.split([len(rows.inputs) for rows in batch.values()])
            for (key, rows), part in zip(batch.items(), parts, strict=True):
                self._rows[key] = Rows(part, rows.targets, rows.usable)
            batch.clear()


def _newest(cases: Sequence[Case], most: int) -> Sequence[Case]:
    """A rare class keeps all of its cases, however many of a common one follow."""
    if len(cases) <= most:
        return cases
    later: dict[str | None, int] = defaultdict(int)
    ranks = []
    for case in reversed(cases):
        ranks.append(later[case.label])
        later[case.label] += 1
    chosen = np.sort(np.argsort(ranks[::-1], kind="stable")[:most])
    return [cases[index] for index in chosen]
