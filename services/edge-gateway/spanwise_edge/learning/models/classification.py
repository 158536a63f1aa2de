"""The loss, score, answer and labelled ranges of time that classifiers share."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from spanwise.errors import BadInput
from spanwise.federation.layout import Tensors
from spanwise.federation.tasks.classifier import Classifier
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models.examples import Case, Examples, Rows
from spanwise_edge.learning.models.kind import Kind, Score

RECENT_CASES = 12
"""Of each structure or camera, on which a new version is checked for false alarms."""


@dataclass(frozen=True)
class Prediction:
    label: str
    scores: dict[str, float]
    """The probability of each label."""


class Classification(Kind):
    _offsets: Tensor | None = None

    def __init__(self, settings: Classifier) -> None:
        self.labels = settings.labels
        self.normal = settings.normal

    def rows(self, value: Any, label: str | None) -> Rows:
        if label not in self.labels:
            raise BadInput(f"its label {label!r} is not one of {', '.join(self.labels)}")
        inputs = self.inputs(value)
        targets = torch.full((len(inputs),), self.labels.index(label))
        return Rows(inputs, targets, self.usable(value, len(inputs)))

    def usable(self, value: Any, rows: int) -> float:
        return 1.0

    def recent_windows(
        self,
        archive: Archive,
        task: str,
        window_s: float,
        read: Callable[[str, float, float], object],
        ends: Mapping[str, float] | None = None,
    ) -> list[Case]:
        """Return each structure's latest windows: up to its `ends`, or the end of its vibration."""
        if ends is None:
            sensors = sorted(archive.sensors(), key=lambda sensor: sensor.last)
            ends = {each.structure: each.last for each in sensors if each.kind == "vibration"}
        back_s = window_s * np.arange(RECENT_CASES, 0, -1)
        starts = {name: (end - back_s).tolist() for name, end in ends.items()}
        return self.normal_windows(archive, task, starts, window_s, read) if self.normal else []

    def normal_windows(
        self,
        archive: Archive,
        task: str,
        starts: Mapping[str, Sequence[float]],
        window_s: float,
        read: Callable[[str, float, float], object],
    ) -> list[Case]:
        """Return these windows of each structure as normal, but for those labelled as a fault."""
        faults = [
            (stored.structure, label.start, label.end)
            for stored in archive.labels(task)
            if (label := stored.label).label != self.normal
            and label.start is not None
            and label.end is not None
        ]
        return [
            Case((name, t), self.normal, name, name, partial(read, name, t, t + window_s))
            for name, own in starts.items()
            for t in own
            if not any(at == name and a < t + window_s and t < b for at, a, b in faults)
        ]

    def shifted(self, offsets: Tensor) -> Self:
        """Return a copy whose loss adds these to each row's outputs."""
        other = copy.copy(self)
        other._offsets = offsets
        return other

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self._offsets is not None:
            outputs = outputs + self._offsets.view(-1, *[1] * (outputs.ndim - 2))
        return torch.nn.functional.cross_entropy(outputs, targets, reduction="none")

    def row_weights(self, examples: Examples) -> Tensor:
        counts = torch.bincount(examples.targets).float()
        return len(examples) / (counts.count_nonzero() * counts[examples.targets])

    def probabilities(self, outputs: Tensor) -> np.ndarray:
        return outputs.softmax(1).numpy()

    def pool(self, probabilities: np.ndarray) -> np.ndarray:
        """Return one case's probabilities, from those of its rows."""
        return probabilities.mean(axis=0)

    def answer(self, outputs: Tensor) -> Prediction:
        if not outputs.isfinite().all():
            raise BadInput("the model's output is not finite, so it says nothing of this input")
        pooled = self.pool(self.probabilities(outputs))
        scores = dict(zip(self.labels, pooled.tolist(), strict=True))
        return Prediction(self.labels[int(pooled.argmax())], scores)

    def by_case(self, outputs: Tensor, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities and the true class of each recording or image."""
        firsts = np.unique(examples.cases, return_index=True)[1]
        probabilities = self.probabilities(outputs)
        if len(firsts) < len(examples):
            probabilities = np.stack([self.pool(p) for p in np.split(probabilities, firsts[1:])])
        return probabilities, examples.targets.numpy()[firsts]

    def alarms(self, probabilities: np.ndarray, served: Tensors, recall: float) -> np.ndarray:
        """Return which cases would count towards an alarm, were these tensors served."""
        return probabilities.argmax(axis=1) != self.labels.index(self.normal)

    def score(self, outputs: Tensor, examples: Examples) -> Score:
        """Score by the mean recall of the classes present, counted by case and not by row."""
        probabilities, truth = self.by_case(outputs, examples)
        confusion = np.zeros((len(self.labels),) * 2, int)
        np.add.at(confusion, (truth, probabilities.argmax(axis=1)), 1)
        totals = confusion.sum(axis=1)
        recall = {self.labels[i]: float(confusion[i, i] / totals[i]) for i in totals.nonzero()[0]}
        figures = {
            "accuracy": float(confusion.trace() / len(truth)),
            "recall": recall,
            "false_alarm_rate": 1 - recall[self.normal] if self.normal in recall else None,
            "confusion": confusion.tolist(),
        }
        loss = float((self.losses(outputs, examples.targets) * self.row_weights(examples)).mean())
        value = sum(recall.values()) / len(recall) if math.isfinite(loss) else -math.inf
        return Score(value, loss, 1 / len(self.labels), bool(totals.all()), figures)


def labelled_cases(
    archive: Archive,
    task: str,
    pieces: Callable[[float, float], list[tuple[float, float]]],
    read: Callable[[str, float, float], object],
) -> list[Case]:
    """Return a case for each of the `pieces` of each label. `read` takes structure, start, end."""
    return [
        Case(
            (stored.id, start),
            label.label,
            f"{stored.structure}/{label.group or stored.id}",
            stored.structure,
            partial(read, stored.structure, start, end),
            (stored.structure, label.start, label.end),  # the same, if it is labelled again
        )
        for stored in archive.labels(task)
        if (label := stored.label).start is not None and label.end is not None
        for start, end in pieces(label.start, label.end)
    ]
