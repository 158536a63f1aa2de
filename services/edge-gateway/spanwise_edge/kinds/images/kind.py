"""Camera frames as a kind of task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from spanwise.federation.layout import Tensors
from spanwise.signals.frames import WHOLE, Box
from spanwise.signals.types import Frame, Measurement
from spanwise.tasks.images import ImageModel
from spanwise_edge.archive import Archive, StoredLabel
from spanwise_edge.cameras import regions, threshold
from spanwise_edge.kinds.classification import Classification, Prediction
from spanwise_edge.kinds.images import tiling
from spanwise_edge.kinds.images.augmentation import augmented
from spanwise_edge.kinds.images.contrast import Contrast, textures
from spanwise_edge.kinds.images.networks import FrozenResNet, SmallCnn
from spanwise_edge.kinds.images.plugins import OwnNetwork
from spanwise_edge.kinds.images.practice import telling_tiles
from spanwise_edge.kinds.images.resnet import load_pretrained
from spanwise_edge.kinds.images.tiling import Tiles, View
from spanwise_edge.kinds.images.tuned import FullResNet, LaterResNet, TunedResNet
from spanwise_edge.kinds.kind import Recipe, Subject
from spanwise_edge.learning import device
from spanwise_edge.learning.examples import Case, Examples
from spanwise_edge.learning.network import Network
from spanwise_edge.learning.trainer import outputs_of

_HEAD = Recipe(epochs=1, batch_size=32, lr=2.0, weight_decay=1e-4, decay_rounds=5)
_SMALL = Recipe(epochs=1, batch_size=16, lr=0.02)
_FINE_TUNE = Recipe(
    epochs=1,
    batch_size=32,
    lr=2e-4,
    optimiser="relative-adamw",
    decay_rounds=5,
    warm_up=True,
    rounds=16,
)
_FROM_SCRATCH = Recipe(
    epochs=1, batch_size=32, lr=3e-4, optimiser="adamw", decay_rounds=10, warm_up=True
)
_SHIFT = 1 / 16
"""Teaches a new network that place does not matter. A pretrained one is spared it, since a crack
at the edge leaves the picture and keeps its label."""


@dataclass(frozen=True)
class Sighted(Prediction):
    tiles: list[float]
    """Each tile's probability of a defect."""


class Images(Classification):
    def __init__(self, settings: ImageModel) -> None:
        super().__init__(settings)
        self.settings = settings
        self._normal = None if self.normal is None else self.labels.index(self.normal)

    def recipe(self) -> Recipe:
        settings = self.settings
        if settings.network == "small-cnn":
            return _SMALL
        if not settings.is_pretrained:
            return _FROM_SCRATCH
        return _HEAD if settings.train == "head" else _FINE_TUNE

    def network(self, standardise: bool) -> Network:
        settings, classes = self.settings, len(self.labels)
        if not settings.is_resnet:
            return SmallCnn(classes) if settings.network == "small-cnn" else OwnNetwork(settings)
        if settings.train == "head":
            return FrozenResNet(classes, settings.hidden, standardise)
        gated = settings.network == "se-resnet18"
        if settings.train == "later":
            return LaterResNet(classes, gated, standardise)
        return FullResNet(classes, gated, not settings.is_pretrained, standardise)

    def first_network(self, standardise: bool) -> Network:
        network = self.network(standardise)
        if isinstance(network, FrozenResNet | TunedResNet) and self.settings.is_pretrained:
            load_pretrained(network.backbone, self.settings.weights)
        if isinstance(network, FrozenResNet) and isinstance(network.contrast, Contrast):
            with torch.no_grad(), device.float32():
                network.contrast.observe(network.embed(textures()))
        return network

    def tiles(self, value: Frame | View) -> Tiles:
        view = value if isinstance(value, View) else View(value)
        return tiling.cut(view, self.settings.size_px, self.settings.tile_px)

    def inputs(self, value: Frame | View) -> Tensor:
        return self.tiles(value).pixels

    def practice(
        self, network: Network, examples: Examples, generator: torch.Generator
    ) -> Examples:
        if self._normal is None or len(np.unique(examples.cases)) == len(examples):
            return examples
        outputs = outputs_of(network, examples.inputs)
        rows = telling_tiles(outputs, examples, self._normal, generator)
        return Examples(
            examples.inputs[rows],
            examples.targets[rows],
            examples.cases[rows.numpy()],
            examples.groups[rows.numpy()],
        )

    def augment(self, embedded: Tensor, generator: torch.Generator) -> Tensor:
        if self.settings.is_resnet and self.settings.train != "full":
            return embedded  # these are no longer pixels
        shift = self.settings.shift
        if shift is None:
            shift = 0.0 if self.settings.is_pretrained else _SHIFT
        return augmented(embedded, generator, shift)

    def pool(self, probabilities: np.ndarray) -> np.ndarray:
        """The mean of the tiles' odds: those of a defect in one tile or another, against none.

        The worst tile alone would condemn nearly every frame that has a hundred of them.
        """
        if self._normal is None:
            return super().pool(probabilities)
        shares = probabilities.astype(float).clip(min=1e-40)
        odds = (shares / shares[:, [self._normal]]).mean(axis=0)
        return odds / odds.sum()

    def answer(self, outputs: Tensor) -> Sighted:
        whole = super().answer(outputs.double())
        probabilities = outputs.double().softmax(1)
        tiles = (
            probabilities[:, self.labels.index(whole.label)]
            if self._normal is None
            else 1 - probabilities[:, self._normal]
        )
        return Sighted(whole.label, whole.scores, tiles.tolist())

    def calibrate(self, outputs: Tensor, examples: Examples) -> Tensors:
        if self._normal is None or not len(examples):
            return {}
        probabilities, truth = self.by_case(outputs.double(), examples)
        scores = 1 - probabilities[:, self._normal]
        return threshold.held_out(scores[truth != self._normal], scores[truth == self._normal])

    def cases(self, archive: Archive, task: str) -> list[Case]:
        watched = regions.stored(archive.database)
        return [
            Case(
                (sha256, stored.label.label),
                stored.label.label,
                f"{stored.structure}/{stored.label.group or stored.id}",
                stored.structure,
                partial(_view, archive, sha256, watched),
                file=sha256,
            )
            for stored in archive.labels(task)
            for sha256 in self._frames_under(archive, stored)
        ]

    def subjects(self, archive: Archive, arrived: Sequence[Measurement]) -> Iterator[Subject]:
        items = [i for i in arrived if isinstance(i.value, Frame) and self._watches(i.sensor)]
        watched = regions.stored(archive.database) if items else {}
        for item in items:
            view = _view_of(item, watched)
            yield Subject(item.structure, item.sensor, view.frame.t, view, frame=view.frame.sha256)

    def _watches(self, sensor: str) -> bool:
        return not self.settings.sensors or sensor in self.settings.sensors

    def _frames_under(self, archive: Archive, stored: StoredLabel) -> list[str]:
        label = stored.label
        if label.start is None or label.end is None:
            return [str(label.frame)]
        index = archive.frame_index(stored.structure, label.start, label.end)
        return [sha256 for sensor, sha256, _ in index if self._watches(sensor)]


def _view(archive: Archive, sha256: str, watched: dict[tuple[str, str], Box]) -> View | None:
    found = archive.frame(sha256)
    return _view_of(found, watched) if found else None


def _view_of(item: Measurement, watched: dict[tuple[str, str], Box]) -> View:
    assert isinstance(item.value, Frame)
    return View(item.value, watched.get((item.structure, item.sensor), WHOLE))
