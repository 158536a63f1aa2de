"""Labelled data, from where it is stored to the tensors that a network trains on."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from torch import Tensor

from spanwise.errors import BadInput
from spanwise.federation.tasks.training import Training

if TYPE_CHECKING:
    from spanwise_edge.learning.models.kind import Kind
    from spanwise_edge.learning.models.network import Network

log = logging.getLogger(__name__)
_EMBED_ROWS = 32
_FIRST_HELD_OUT = 2
_FEWEST_KEPT = 16


@dataclass(frozen=True)
class Case:
    """One recording or image. `read` gives None while its data is not there."""

    key: Hashable
    label: str | None
    group: str
    structure: str
    read: Callable[[], Any]
    file: Hashable | None = None
    """The recording or image that it is cut from, if that gives several cases."""


class CaseSource(Protocol):
    """A site's labelled data: its archive, or its part of a data set."""

    def revision(self) -> int:
        """Changes when the cases or their data do."""

    def cases(self) -> Sequence[Case]:
        """Oldest first."""


@dataclass(frozen=True)
class Rows:
    """What one case gives: a row for each window or tile. `usable` is the share that was sound."""

    inputs: Tensor
    targets: Tensor
    usable: float = 1.0


RowCache = dict[Hashable, Rows | None]
"""Embedded rows by the key of their case; None for a case that is unusable."""


@dataclass(frozen=True)
class Examples:
    """Embedded rows. Rows with one number in `cases` come from one recording or image."""

    inputs: Tensor
    targets: Tensor
    cases: np.ndarray
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.cases)

    @classmethod
    def join(cls, parts: Sequence[tuple[Case, Rows]]) -> "Examples":
        if not parts:
            return cls(torch.empty(0), torch.empty(0), np.empty(0, int), np.empty(0, int))
        counts = [len(rows.inputs) for _, rows in parts]
        groups = np.unique([case.group for case, _ in parts], return_inverse=True)[1]
        return cls(
            torch.cat([rows.inputs for _, rows in parts]),
            torch.cat([rows.targets for _, rows in parts]),
            np.repeat(np.arange(len(parts)), counts),
            np.repeat(groups, counts),
        )

    @classmethod
    def chain(cls, parts: Sequence["Examples"]) -> "Examples":
        """Of parts that are not empty. Their cases and groups stay apart."""
        firsts = np.cumsum([0, *(part.cases[-1] + 1 for part in parts)])
        return cls(
            torch.cat([part.inputs for part in parts]),
            torch.cat([part.targets for part in parts]),
            np.concatenate([p.cases + first for p, first in zip(parts, firsts, strict=False)]),
            np.concatenate([p.groups + first for p, first in zip(parts, firsts, strict=False)]),
        )


@dataclass(frozen=True)
class SiteData:
    train: Examples
    held_out: Examples
    quality: float = 1.0
    structures: dict[str, float] = field(default_factory=dict)


class Preparer:
    """Reads and embeds each case once. Sites in one process may share it."""

    def __init__(self, kind: "Kind", network: "Network", rows: RowCache | None = None) -> None:
        self._kind = kind
        self._network = network
        self._rows = {} if rows is None else rows

    def site_data(self, cases: Sequence[Case], training: Training) -> SiteData:
        held = held_out_groups(cases, training.held_out)
        wanted = self.affordable(cases, training)
        for key in {case.key for case in cases} - {case.key for case in wanted}:
            self._rows.pop(key, None)
        parts = self.prepare(wanted)
        train = [part for part in parts if part[0].group not in held]
        structures: Counter[str] = Counter()
        for case, rows in train:
            structures[case.structure] += len(rows.inputs)
        read = sum(case.key in self._rows for case in wanted)
        return SiteData(
            self._join(train),
            self._join([part for part in parts if part[0].group in held]),
            min(1.0, max(1e-3, sum(rows.usable for _, rows in parts) / max(read, 1))),
            dict(structures),
        )

    def affordable(self, cases: Sequence[Case], training: Training) -> Sequence[Case]:
        """As many of the newest as the limits on number and memory allow."""
        each = max((rows.inputs.nbytes for _, rows in self.prepare(cases[-8:])), default=1)
        room = max(_FEWEST_KEPT, int(training.max_mb * 1e6) // each)
        return _newest(cases, min(training.max_examples, room))

    def prepare(self, cases: Sequence[Case]) -> list[tuple[Case, Rows]]:
        """Those that have usable data."""
        batch: dict[Hashable, Rows] = {}
        for case in cases:
            if case.key not in self._rows and (rows := self._read(case)):
                batch[case.key] = rows
                if sum(len(rows.inputs) for rows in batch.values()) >= _EMBED_ROWS:
                    self._embed(batch)
        self._embed(batch)
        return [(case, rows) for case in cases if (rows := self._rows.get(case.key))]

    def keep_only(self, cases: Sequence[Case]) -> None:
        """For a site whose data changes: forget what is gone, and read again what was partial."""
        changed = self._kind.fit_reference(cases)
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


@torch.no_grad()
def embed(network: "Network", inputs: Tensor) -> Tensor:
    device = next(network.parameters()).device
    network.eval()
    return torch.cat([network.embed(part.to(device)).cpu() for part in inputs.split(_EMBED_ROWS)])


def held_out_groups(cases: Sequence[Case], share: float) -> set[str]:
    """Every so many of each class's groups, in order of arrival, starting with its third.

    A group's side never changes as more arrive, so nothing held out was ever trained on.
    """
    seen: Counter[str | None] = Counter()
    sides: dict[str, bool] = {}
    for case in cases:
        if case.group not in sides:
            place = seen[case.label] - _FIRST_HELD_OUT
            seen[case.label] += 1
            crosses = math.floor(place * share) > math.floor((place - 1) * share)
            sides[case.group] = place >= 0 and crosses
    return {group for group, held in sides.items() if held}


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
