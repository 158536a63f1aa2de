"""Several modalities as one kind of task."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from spanwise.errors import BadInput
from spanwise.federation.tasks.fusion import FusedModel
from spanwise.federation.tasks.images import ImageModel
from spanwise.signals import frames
from spanwise.signals.frames import WHOLE
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models.classification import Classification, Prediction, labelled_cases
from spanwise_edge.learning.models.examples import Case, Examples
from spanwise_edge.learning.models.fusion.alignment import Window, from_archive, from_files
from spanwise_edge.learning.models.fusion.network import FusedNetwork, subsets
from spanwise_edge.learning.models.images.kind import ImageKind
from spanwise_edge.learning.models.images.resnet import WIDTHS, load_pretrained
from spanwise_edge.learning.models.kind import Baselines, Coverage, Recipe, Score, Subject
from spanwise_edge.learning.models.network import Network
from spanwise_edge.learning.models.vibration.kind import VibrationKind

Raw = Window | Record | Frame | Sequence[Record | Frame]

_WINDOWS_A_LABEL = 8
_DEAD_GAUGES = 0.1
_VIBRATION_LAG_S = 60.0
"""Blocks arrive after the time that they cover. Later than this, the model goes on without."""


@dataclass(frozen=True)
class Features(Coverage):
    """A tensor (rows, features) for each modality present. Images have a row for each camera."""

    parts: dict[str, Tensor]


class FusedKind(Classification, settings=FusedModel):
    def __init__(self, settings: FusedModel) -> None:
        super().__init__(settings)
        self.settings = settings
        self._widths: dict[str, int] = {}
        self._vibration = self._images = None
        if model := settings.vibration_model():
            self._vibration = VibrationKind(model)
            self.scored_by_site = self._vibration.scored_by_site
            self._widths["vibration"] = self._vibration.width
        if settings.environment:
            self._widths["environment"] = len(settings.environment)
        if settings.images:
            side = settings.images.size_px
            self._images = ImageKind(ImageModel(labels=settings.labels, size_px=side, tile_px=0))
            self._widths["images"] = 3 * side * side
        self.convolves_frames = bool(settings.images)
        self._subsets = subsets(len(self._widths))
        self._assessed_to: dict[str, float] = {}

    def recipe(self) -> Recipe:
        return Recipe(
            epochs=1, batch_size=16, lr=1.0, weight_decay=1e-4, decay_rounds=20, rounds=60
        )

    def network(self, standardise: bool) -> FusedNetwork:
        embedded = self._widths | ({"images": 2 * sum(WIDTHS)} if self._images else {})
        return FusedNetwork(self.settings, embedded, standardise)

    def first_network(self, standardise: bool) -> Network:
        network = self.network(standardise)
        if self.settings.images:
            load_pretrained(network.backbone, self.settings.images.weights)
        return network

    def fit_reference(self, cases: Sequence[Case], baselines: Baselines | None = None) -> set[str]:
        if self._vibration is None:
            return set()
        changed = self._vibration.fit_reference(
            [replace(c, read=partial(self._record, c)) for c in cases]
        )
        self.private = self._vibration.private
        return changed

    def attach_reference(self, value: Raw | Features, structure: str) -> Features:
        if isinstance(value, Features):
            return value
        window, parts = self._window(value), {}
        present: list[str] = []
        if self._vibration and window.vibration:
            self._vibration.private = self.private
            with suppress(BadInput):  # a dead or broken record is a missing modality
                record = self._vibration.attach_reference(window.vibration, structure)
                parts["vibration"] = self._vibration.inputs(record).mean(0, keepdim=True)
                present += [f"vibration:{name}" for name in self._vibration.used_channels(record)]
        gauges = dict(zip(self.settings.environment, np.isfinite(window.environment), strict=True))
        present += [f"environment:{gauge.name}" for gauge, works in gauges.items() if works]
        if any(gauges.values()):
            parts["environment"] = torch.from_numpy(window.environment).float()[None]
        pixels = []
        if self._images:
            for camera, frame in window.frames.items():
                with suppress(BadInput):
                    if frames.measure_quality(frame.data, WHOLE).is_blank:
                        continue
                    pixels.append(self._images.inputs(frame).flatten(1).float())
                    present.append(f"images:{camera}")
        if pixels:
            parts["images"] = torch.cat(pixels)
        missing = [name for name in self._widths if name not in parts]
        if "environment" in parts:
            missing += [gauge.name for gauge, works in gauges.items() if not works]
        return Features(tuple(missing), tuple(present), parts)

    def inputs(self, value: Features) -> Tensor:
        if not value.parts:
            raise BadInput(f"it has nothing usable of {' or '.join(self._widths)}")
        rows = max(map(len, value.parts.values()))
        absent = torch.tensor([[torch.nan]])
        parts = [value.parts.get(name, absent).expand(rows, n) for name, n in self._widths.items()]
        return torch.cat(parts, dim=1)

    def usable(self, value: Features, rows: int) -> float:
        return len(value.parts) / len(self._widths)

    def augment(self, embedded: Tensor, generator: torch.Generator) -> Tensor:
        """Hide single readings at random, so that the model learns to do without a dead gauge."""
        count, first = len(self.settings.environment), self._widths.get("vibration", 0)
        if count < 2:
            return embedded
        hidden = torch.rand(len(embedded), count, generator=generator) < _DEAD_GAUGES
        varied = embedded.clone()
        varied[:, first : first + count].masked_fill_(hidden.to(embedded.device), torch.nan)
        return varied

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss to expect if each modality drops out by chance."""
        if outputs.ndim == 2:
            return super().losses(outputs, targets)
        odds = self.settings.dropout / (1 - self.settings.dropout)
        chances = odds ** (1 - self._subsets.to(outputs)).sum(1)
        each = super().losses(outputs.transpose(1, 2), targets[:, None].expand(-1, len(chances)))
        return each @ chances / chances.sum()

    def pool(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probabilities of the row, and so the camera, with the worst answer."""
        if self.normal is None:
            return super().pool(probabilities)
        normal, said = self.labels.index(self.normal), probabilities.argmax(axis=1)
        badness = said if self.settings.ordered else said != normal
        return probabilities[np.lexsort((-probabilities[:, normal], badness))[-1]]

    def answer(self, outputs: Tensor) -> Prediction:
        return super().answer(outputs[:, 0])

    def by_case(self, outputs: Tensor, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        return super().by_case(outputs if outputs.ndim == 2 else outputs[:, 0], examples)

    def score(self, outputs: Tensor, examples: Examples) -> Score:
        score, without = super().score(outputs[:, 0], examples), {}
        for index in (self._subsets.sum(1) == len(self._widths) - 1).nonzero()[:, 0]:
            probabilities, truth = self.by_case(outputs[:, index], examples)
            hidden = list(self._widths)[self._subsets[index].argmin()]
            without[hidden] = float((probabilities.argmax(axis=1) == truth).mean())
        return replace(score, figures=score.figures | {"without": without})

    def cases(self, archive: Archive, task: str) -> list[Case]:
        read = partial(from_archive, archive, self.settings)
        return labelled_cases(archive, task, self._pieces, read)

    def recent(self, archive: Archive, task: str) -> list[Case]:
        read = partial(from_archive, archive, self.settings)
        return self.recent_windows(archive, task, self.settings.window_s, read)

    def subjects(self, archive: Archive, arrived: Sequence[Measurement]) -> Iterator[Subject]:
        """Yield a window whenever vibration fills one or, without it, the other sensors do."""
        window_s = self.settings.window_s
        whole = self._vibration.subjects(archive, arrived) if self._vibration else ()
        ends = {subject.structure: subject.end or subject.t for subject in whole}
        wait_s = window_s + (max(window_s, _VIBRATION_LAG_S) if self._vibration else 0)
        latest = {
            item.structure: item.value.t + 1e-3
            for item in arrived
            if isinstance(item.value, Frame | Reading)
        }
        for structure, t in latest.items():
            if abs(t - self._assessed_to.setdefault(structure, t)) >= wait_s:
                ends.setdefault(structure, t)
        for structure, end in ends.items():
            self._assessed_to[structure] = end
            if window := from_archive(archive, self.settings, structure, end - window_s, end):
                yield Subject(
                    structure, ",".join(self.settings.sensors), end - window_s, window, end
                )

    def _window(self, value: Raw) -> Window:
        if isinstance(value, Window):
            return value
        return from_files([value] if isinstance(value, Record | Frame) else value, self.settings)

    def _record(self, case: Case) -> Record | None:
        value = case.read()
        return self._window(value).vibration if value else None

    def _pieces(self, start: float, end: float) -> list[tuple[float, float]]:
        """Return windows spread evenly over a label."""
        window_s = self.settings.window_s
        count = max(1, math.floor(min((end - start) / window_s, _WINDOWS_A_LABEL)))
        return [(t - window_s, t) for t in np.linspace(end, start + window_s, count).tolist()[::-1]]
