"""Camera frames as a kind of task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from spanwise.federation.layout import Tensors
from spanwise.federation.tasks.images import BUILT_IN, DINOV2, ImageModel
from spanwise.signals.frames import WHOLE, Box
from spanwise.signals.types import Frame, Measurement
from spanwise_edge.archive import Archive, StoredLabel, streams
from spanwise_edge.learning.models import plug_ins
from spanwise_edge.learning.models.classification import RECENT_CASES, Classification, Prediction
from spanwise_edge.learning.models.examples import Case, Examples
from spanwise_edge.learning.models.images import threshold, tiling
from spanwise_edge.learning.models.images.dinov2 import DinoV2
from spanwise_edge.learning.models.images.networks import (
    Contrast,
    Frozen,
    FullResNet,
    LaterResNet,
    MarkReader,
    SmallCnn,
    SolvedResNet,
    TunedResNet,
    mark_filters,
    scaled,
    textures,
)
from spanwise_edge.learning.models.images.resnet import load_pretrained
from spanwise_edge.learning.models.images.tiling import FrameRegion, Tiles, sample_tiles
from spanwise_edge.learning.models.kind import Recipe, Subject
from spanwise_edge.learning.models.network import Network, float32, outputs_of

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

_MOST_DINOV2_TILES = 64
"""So many take about 3 s on one core without bfloat16. A larger frame gets larger tiles."""

_RECENT_S = 7 * 86_400.0
_BRIGHTNESS = 0.2
_CONTRAST = 0.2


@dataclass(frozen=True)
class ImagePrediction(Prediction):
    tiles: list[float]
    """Each tile's probability of a defect."""


class ImageKind(Classification, settings=ImageModel):
    has_output_files = convolves_frames = True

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
        return _HEAD if settings.is_frozen else _FINE_TUNE

    def network(self, standardise: bool) -> Network:
        settings, classes = self.settings, len(self.labels)
        if settings.features == "marks":
            return MarkReader(settings)
        if settings.is_frozen:
            return Frozen(settings, standardise)
        if settings.is_plug_in:
            row = 3, settings.size_px, settings.size_px
            module = plug_ins.build(settings.network, classes, row, BUILT_IN)
            return plug_ins.OwnNetwork(module, scaled)
        if not settings.is_resnet:
            return SmallCnn(classes)
        gated = settings.network == "se-resnet18"
        if settings.first_head == "solved":
            return SolvedResNet(classes, gated, later=settings.train == "later")
        if settings.train == "later":
            return LaterResNet(classes, gated, standardise)
        return FullResNet(classes, gated, not settings.is_pretrained, standardise)

    def first_network(self, standardise: bool) -> Network:
        network = self.network(standardise)
        if isinstance(network, Frozen | MarkReader | TunedResNet) and self.settings.is_pretrained:
            if isinstance(network.backbone, DinoV2):
                network.backbone.load_pretrained(self.settings.weights)
            else:
                load_pretrained(network.backbone, self.settings.weights)
        if isinstance(network, MarkReader):
            network.marks.load_state_dict(mark_filters(self.settings.weights).state_dict())
        if isinstance(network, Frozen) and isinstance(network.contrast, Contrast):
            made_up = textures() if self.settings.is_resnet else textures(self.settings.size_px)
            with torch.no_grad(), float32():
                network.contrast.observe(network.embed(made_up))
        return network

    def tiles(self, value: Frame | FrameRegion) -> Tiles:
        view = value if isinstance(value, FrameRegion) else FrameRegion(value)
        most = _MOST_DINOV2_TILES if self.settings.network == DINOV2 else math.inf
        return tiling.cut(view, self.settings.size_px, self.settings.tile_px, most)

    def inputs(self, value: Frame | FrameRegion) -> Tensor:
        return self.tiles(value).pixels

    def export_sample(self, generator: torch.Generator, rows: int) -> tuple[Tensor, str]:
        side = self.settings.size_px
        sample = torch.randint(256, (rows, 3, side, side), generator=generator).float()
        return sample, f"float32 (tiles, 3, {side}, {side}): RGB from 0 to 255"

    def select_examples(
        self, network: Network, examples: Examples, generator: torch.Generator
    ) -> Examples:
        if self._normal is None or len(np.unique(examples.cases)) == len(examples):
            return examples
        outputs = outputs_of(network, examples.inputs)
        return examples.take(sample_tiles(outputs, examples, self._normal, generator).numpy())

    def rows_to_sum(self, examples: Examples, is_private: bool) -> Examples:
        if self._normal is None or len(np.unique(examples.cases)) == len(examples):
            return examples
        choose = tiling.marked_tiles if is_private else tiling.telling_tiles
        return examples.take(choose(examples, self._normal))

    def augment(self, embedded: Tensor, generator: torch.Generator) -> Tensor:
        if self.settings.is_pretrained and self.settings.train != "full":
            return embedded  # these are no longer pixels
        shift = self.settings.shift
        if shift is None:
            shift = 0.0 if self.settings.is_pretrained else _SHIFT
        return augmented(embedded, generator, shift)

    def pool(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the mean of the tiles' odds: those of a defect in one tile or another, against
        none.

        The worst tile alone would condemn nearly every frame that has a hundred of them.
        """
        if self._normal is None:
            return super().pool(probabilities)
        shares = probabilities.astype(float).clip(min=1e-40)
        odds = (shares / shares[:, [self._normal]]).mean(axis=0)
        return odds / odds.sum()

    def answer(self, outputs: Tensor) -> ImagePrediction:
        whole = super().answer(outputs.double())
        probabilities = outputs.double().softmax(1)
        tiles = (
            probabilities[:, self.labels.index(whole.label)]
            if self._normal is None
            else 1 - probabilities[:, self._normal]
        )
        return ImagePrediction(whole.label, whole.scores, tiles.tolist())

    def calibrate(self, outputs: Tensor, examples: Examples) -> Tensors:
        if self._normal is None or not len(examples):
            return {}
        probabilities, truth = self.by_case(outputs.double(), examples)
        scores = 1 - probabilities[:, self._normal]
        return threshold.held_out(scores[truth != self._normal], scores[truth == self._normal])

    def alarms(self, probabilities: np.ndarray, served: Tensors, recall: float) -> np.ndarray:
        """A frame can reach the threshold even though normal is its likeliest label."""
        return 1 - probabilities[:, self._normal] >= threshold.for_recall(served, recall).score

    def cases(self, archive: Archive, task: str) -> list[Case]:
        watched = streams.stored_regions(archive.database)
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

    def recent(self, archive: Archive, task: str) -> list[Case]:
        watched = streams.stored_regions(archive.database)
        faults = {case.file for case in self.cases(archive, task) if case.label != self.normal}
        found = []
        for camera in archive.sensors() if self.normal else ():
            if camera.kind == "image" and self._watches(camera.sensor):
                name, last = camera.structure, camera.last
                index = archive.frame_index(name, last - _RECENT_S, last + 1)
                own = [sha for by, sha, _ in index if by == camera.sensor and sha not in faults]
                found += [
                    Case((sha, self.normal), self.normal, name, name, read)
                    for sha in own[-RECENT_CASES:]
                    for read in [partial(_view, archive, sha, watched)]
                ]
        return found

    def subjects(self, archive: Archive, arrived: Sequence[Measurement]) -> Iterator[Subject]:
        items = [i for i in arrived if isinstance(i.value, Frame) and self._watches(i.sensor)]
        watched = streams.stored_regions(archive.database) if items else {}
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


def _view(archive: Archive, sha256: str, watched: dict[tuple[str, str], Box]) -> FrameRegion | None:
    found = archive.frame(sha256)
    return _view_of(found, watched) if found else None


def _view_of(item: Measurement, watched: dict[tuple[str, str], Box]) -> FrameRegion:
    assert isinstance(item.value, Frame)
    return FrameRegion(item.value, watched.get((item.structure, item.sensor), WHOLE))


def augmented(pixels: Tensor, generator: torch.Generator, shift: float) -> Tensor:
    """Return floats from 0 to 255: each image randomly mirrored, moved by `shift`, and relit."""
    count, side = len(pixels), pixels.shape[-1]
    mirror, down, across, brightness, contrast = 2 * torch.rand(5, count, generator=generator) - 1
    rows, columns = _shifted(down * shift, side), _shifted(across * shift, side)
    columns = torch.where(mirror[:, None] < 0, columns.flip(1), columns)
    places = (torch.arange(count)[:, None, None] * side + rows[:, :, None]) * side
    places = (places + columns[:, None, :]).flatten().to(pixels.device)
    moved = pixels.permute(0, 2, 3, 1).reshape(-1, 3).index_select(0, places)
    values = moved.view(count, 3 * side * side).float()
    gain = (1 + _CONTRAST * contrast[:, None]).to(pixels.device)
    level = (1 + _BRIGHTNESS * brightness[:, None]).to(pixels.device)
    offset = values.mean(1, keepdim=True) * (level - gain)
    values = values.mul_(gain).add_(offset).clamp_(0, 255)
    return values.view(count, side, side, 3).permute(0, 3, 1, 2)


def _shifted(share: Tensor, side: int) -> Tensor:
    """Indices reflected at the edges: a black border would look like a crack."""
    indices = torch.arange(side) + (share[:, None] * side).round().long()
    return side - 1 - (side - 1 - indices.abs()).abs()
