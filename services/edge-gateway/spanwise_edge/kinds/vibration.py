"""A structure's state from the spectra of its vibration."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from spanwise.signals.types import Measurement, Record
from spanwise.tasks.vibration import VibrationModel
from spanwise_edge.archive import Archive
from spanwise_edge.kinds import spectrum
from spanwise_edge.kinds.classification import Classification
from spanwise_edge.kinds.kind import Recipe, Subject
from spanwise_edge.kinds.ranges import labelled_cases
from spanwise_edge.kinds.relative import references
from spanwise_edge.kinds.relative.departures import COUNT
from spanwise_edge.kinds.relative.reference import sound_channels
from spanwise_edge.kinds.relative.references import Situated
from spanwise_edge.learning.dense import Dense
from spanwise_edge.learning.examples import Case
from spanwise_edge.learning.network import Network

_WINDOWS_A_CASE = 8
_CASES_A_LABEL = 200
_NEARLY = 0.98


class Vibration(Classification):
    def __init__(self, settings: VibrationModel) -> None:
        super().__init__(settings)
        self.settings = settings
        self.scored_by_site = self._is_relative = settings.features == "relative"
        self.width = COUNT if self._is_relative else spectrum.feature_count(settings)
        self._references = references.References(settings.max_hz)
        self._assessed_to: dict[str, float] = {}

    def recipe(self) -> Recipe:
        return Recipe(
            epochs=2,
            batch_size=16,
            lr=0.4 if self.settings.hidden else 2.0,
            weight_decay=1e-4,
            decay_rounds=5 if self._is_relative else 10,
        )

    def network(self, standardise: bool) -> Network:
        return Dense(self.width, self.settings.hidden, len(self.labels), standardise)

    def refer(self, cases: Sequence[Case]) -> set[str]:
        if not self._is_relative:
            return set()
        changed = self._references.update([case for case in cases if case.label == self.normal])
        self.private = self._references.arrays()
        return changed

    def situate(self, value: Record, structure: str) -> Record | Situated:
        return Situated(structure, value) if self._is_relative else value

    def inputs(self, value: Record | Situated) -> Tensor:
        if isinstance(value, Situated):
            return self._relative(value.record, value.structure)
        if self._is_relative:
            return self._relative(value, "")
        return torch.from_numpy(spectrum.features(value, self.settings))

    def probabilities(self, outputs: Tensor) -> np.ndarray:
        odds = [self.settings.normal_odds if name == self.normal else 1.0 for name in self.labels]
        return super().probabilities(outputs + torch.tensor(odds).log())

    def usable(self, value: Record | Situated, rows: int) -> float:
        if isinstance(value, Situated):
            return float(np.isfinite(value.record.samples).mean())
        return rows / len(spectrum.window_starts(value, self.settings)[0])

    def heard(self, value: Record | Situated) -> list[str]:
        """The channels of one window that reach its features."""
        if isinstance(value, Situated):
            known = references.find(self.private, value.structure).channels
            return [name for name in sound_channels(value.record) if name in known]
        spans = np.ptp(value.samples, axis=1)  # NaN with a gap, which leaves no spectrum
        return [name for name, span in zip(value.channels, spans, strict=True) if 0 < span < np.inf]

    def cases(self, archive: Archive, task: str) -> list[Case]:
        read = partial(self._record, archive)
        return labelled_cases(archive, task, self._pieces, read)

    def subjects(self, archive: Archive, arrived: Sequence[Measurement]) -> Iterator[Subject]:
        """The latest whole window of each structure, once a window's time has passed."""
        newest: dict[str, Record] = {}
        sensors, window_s = self.settings.sensors, self.settings.window_s
        for item in arrived:
            if isinstance(block := item.value, Record) and self._hears(item.sensor):
                known = newest.get(item.structure, block)
                newest[item.structure] = max(block, known, key=lambda record: record.end)
        for structure, block in newest.items():
            is_young = references.is_too_young(self.private, structure)
            if is_young or not self._is_due(structure, block.end):
                continue
            end = self._common_end(archive, structure, block)
            if not self._is_due(structure, end):
                continue
            record = self._record(archive, structure, end - window_s, end)
            if record and record.duration_s > _NEARLY * window_s and _has_whole_channel(record):
                self._assessed_to[structure] = end
                yield Subject(structure, ",".join(sensors), record.start, record, end)

    def _hears(self, sensor: str) -> bool:
        return not self.settings.sensors or sensor in self.settings.sensors

    def _is_due(self, structure: str, end: float) -> bool:
        moved_s = abs(end - self._assessed_to.get(structure, -math.inf))
        return moved_s >= _NEARLY * self.settings.window_s

    def _common_end(self, archive: Archive, structure: str, block: Record) -> float:
        """Sensors send in turn, so a window waits for them all, except those that fell silent."""
        patience_s = 2 * max(self.settings.window_s, block.duration_s)
        ends = [
            sensor.last
            for sensor in archive.sensors(structure)
            if sensor.kind == "vibration" and self._hears(sensor.sensor)
        ]
        return min([block.end, *(end for end in ends if end >= block.end - patience_s)])

    def _relative(self, record: Record, structure: str) -> Tensor:
        """One row, from the whole record."""
        return torch.from_numpy(references.find(self.private, structure).features(record))[None]

    def _record(self, archive: Archive, structure: str, start: float, end: float) -> Record | None:
        return archive.record(structure, start, end, self.settings.sensors or None)

    def _pieces(self, start: float, end: float) -> list[tuple[float, float]]:
        """A long label is read as short recordings, spread evenly if it covers very many."""
        # Relative features need pieces that are as long as a live window, and do not overlap.
        longest_s = self.settings.window_s * (1 if self._is_relative else _WINDOWS_A_CASE)
        fitting = min((end - start) / longest_s, _CASES_A_LABEL)
        count = max(1, math.floor(fitting + 1e-6)) if self._is_relative else math.ceil(fitting)
        length_s = min(longest_s, (end - start) / count)
        return [(t, t + length_s) for t in np.linspace(start, end - length_s, count).tolist()]


def _has_whole_channel(record: Record) -> bool:
    return bool(np.isfinite(record.samples).all(axis=1).any())
