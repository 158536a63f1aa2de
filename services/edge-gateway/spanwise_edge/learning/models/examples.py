"""Labelled data, from where it is stored to the tensors that a network trains on."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from spanwise.federation.layout import digest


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

    @property
    def recording(self) -> str:
        """A short and lasting name for the recording or image that it comes from."""
        return digest(repr(self.key if self.file is None else self.file).encode())[:12]


class CaseSource(Protocol):
    """A site's labelled data: its archive, or its part of a data set."""

    def revision(self) -> int:
        """Return a number that changes when the cases or their data do."""

    def cases(self) -> Sequence[Case]:
        """Return the cases, oldest first."""


@dataclass(frozen=True)
class Rows:
    """The rows of one case, one for each window or tile. `usable` is the share that was sound."""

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

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.inputs[rows], self.targets[rows], self.cases[rows], self.groups[rows])

    def of_cases(self, chosen: np.ndarray) -> "Examples":
        """Return the rows of the cases that a mask marks, with the cases numbered afresh."""
        if chosen.all():
            return self
        kept = self.take(np.flatnonzero(chosen[self.cases]))
        return replace(kept, cases=np.unique(kept.cases, return_inverse=True)[1])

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
        """Concatenate parts that are not empty, keeping their cases and groups apart."""
        firsts = np.cumsum([0, *(part.cases[-1] + 1 for part in parts)])
        return cls(
            torch.cat([part.inputs for part in parts]),
            torch.cat([part.targets for part in parts]),
            np.concatenate([p.cases + first for p, first in zip(parts, firsts, strict=False)]),
            np.concatenate([p.groups + first for p, first in zip(parts, firsts, strict=False)]),
        )


@dataclass(frozen=True)
class SiteData:
    """A site's examples: those that it trains on, and those that it holds out."""

    train: Examples
    held_out: Examples
    quality: float = 1.0
    structures: dict[str, float] = field(default_factory=dict)
    recordings: Sequence[str] = ()
    """The recording behind each case of `train`."""
    units: tuple[Sequence[str], Sequence[str]] = (), ()
    """Under ε: the file or group behind each case of `train`, and of `held_out`."""
