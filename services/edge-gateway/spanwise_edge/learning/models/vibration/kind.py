"""A structure's state from the spectra of its vibration."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from spanwise.errors import BadInput
from spanwise.federation.tasks.vibration import VibrationModel
from spanwise.signals import spectra
from spanwise.signals.types import Measurement, Record
from spanwise.signals.units import in_si
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models.classification import Classification, labelled_cases
from spanwise_edge.learning.models.examples import Case
from spanwise_edge.learning.models.kind import Baselines, Recipe, Subject
from spanwise_edge.learning.models.network import Centring, Dense, Network, Solved
from spanwise_edge.learning.models.vibration import baseline_windows, references
from spanwise_edge.learning.models.vibration.references import ReferencedRecord, sound_channels
from spanwise_edge.learning.models.vibration.resonances import COUNT

_SHORTFALL = 0.02
"""A record may be this much shorter than a window, since labels are cut to whole samples."""

_WINDOWS_A_CASE = 8
_CASES_A_LABEL = 200
_NEARLY = 0.98
_RELATIVE_GAIN = 0.5 / COUNT**0.5
"""Brings all but the largest departures within a length of 1."""


def band_edges_hz(settings: VibrationModel) -> np.ndarray:
    """Return band edges: a line apart at low frequencies, where modes are close, then geometric."""
    lines = settings.window_s * settings.max_hz
    bands = min(settings.bands, int(lines - 0.5))
    edges = np.maximum(0.5 + np.arange(bands + 1), np.geomspace(0.5, lines, bands + 1))
    return edges / settings.window_s


def feature_count(settings: VibrationModel) -> int:
    return settings.channels * len(band_edges_hz(settings))


def window_starts(record: Record, settings: VibrationModel) -> tuple[np.ndarray, int]:
    """Return half-overlapping windows, and their length in samples."""
    total, length = record.samples.shape[1], round(settings.window_s * record.rate_hz)
    if total < (1 - _SHORTFALL) * length:
        raise BadInput(f"it lasts {record.duration_s:g} s, and a window is {settings.window_s:g} s")
    length = min(length, total)
    return np.arange(0, total - length + 1, max(1, length // 2)), length


def spectral_features(record: Record, settings: VibrationModel) -> np.ndarray:
    """Return the spectrum's shape and then its level, for each sound window and channel."""
    if record.rate_hz < 2 * settings.max_hz * (1 - _SHORTFALL):
        raise BadInput(
            f"its rate, {record.rate_hz:g} Hz, is under twice max_hz ({settings.max_hz:g})"
        )
    if settings.channels not in (1, len(record.channels)):
        raise BadInput(
            f"it has {len(record.channels)} channels; the model takes {settings.channels}"
        )
    starts, length = window_starts(record, settings)
    samples = in_si(record).samples[np.argsort(record.channels)]
    windows = np.lib.stride_tricks.sliding_window_view(samples, length, axis=1)[:, starts]
    logs = _log_bands(windows, record.rate_hz, band_edges_hz(settings)).swapaxes(0, 1)
    sound = np.isfinite(logs).all(axis=2, keepdims=True)
    if settings.channels == 1:  # a dead channel drops out of the mean
        with np.errstate(invalid="ignore"):
            logs = np.where(sound, logs, 0).sum(1, keepdims=True) / sound.sum(1, keepdims=True)
    logs = logs[np.isfinite(logs).all(axis=(1, 2))]
    if not len(logs):
        raise BadInput("every window has a gap or a dead channel")
    level = logs.mean(axis=2, keepdims=True)
    return np.concatenate([logs - level, level], axis=2).reshape(len(logs), -1).astype(np.float32)


def _log_bands(windows: np.ndarray, rate_hz: float, edges_hz: np.ndarray) -> np.ndarray:
    length = windows.shape[-1]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        power = spectra.periodogram(windows, rate_hz, np.hanning)
        # Each band is the mean of the lines whose centres it holds, or else the nearest line.
        lines = np.ceil(edges_hz * length / rate_hz - 1e-6).astype(int).clip(1, power.shape[-1] - 1)
        sums = np.add.reduceat(power, lines, axis=-1)[..., :-1]
        density = sums / np.maximum(np.diff(lines), 1)
        return np.log10(density + 1e-14 * density.max(axis=-1, keepdims=True))


class VibrationKind(Classification, settings=VibrationModel):
    def __init__(self, settings: VibrationModel) -> None:
        super().__init__(settings)
        self.settings = settings
        self.scored_by_site = self._is_relative = settings.is_relative
        self.width = COUNT if self._is_relative else feature_count(settings)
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
        if self.settings.is_solved:
            return Solved(self.width, len(self.labels), _RELATIVE_GAIN if self._is_relative else 1)
        scaler = partial(Centring, spread=self.settings.spread)
        return Dense(self.width, self.settings.hidden, len(self.labels), standardise, scaler)

    def fit_reference(self, cases: Sequence[Case], baselines: Baselines | None = None) -> set[str]:
        if not self._is_relative:
            return set()
        healthy = [case for case in cases if case.label == self.normal]
        changed = self._references.update(healthy, baselines or {})
        self.private = self._references.arrays()
        return changed

    def baselines(self, archive: Archive, task: str) -> Baselines:
        if not self._is_relative:
            return {}
        window_s, by_structure = self.settings.window_s, defaultdict(list)
        for sensor in archive.sensors():
            if sensor.kind == "vibration" and self._uses(sensor.sensor):
                by_structure[sensor.structure].append(sensor)
        read = partial(self._record, archive)
        return {
            name: self.normal_windows(archive, task, {name: starts}, window_s, read)
            for name, sensors in by_structure.items()
            for starts in [baseline_windows.starts(archive, sensors, window_s)]
        }

    def can_assess(self, structure: str) -> bool:
        return not self._is_relative or references.can_raise_alarms(self.private, structure)

    def revision(self, archive: Archive, task: str) -> int:
        labelled = super().revision(archive, task)
        return (
            hash((labelled, baseline_windows.revision(archive))) if self._is_relative else labelled
        )

    def attach_reference(self, value: Record, structure: str) -> Record | ReferencedRecord:
        return ReferencedRecord(structure, value) if self._is_relative else value

    def inputs(self, value: Record | ReferencedRecord) -> Tensor:
        if isinstance(value, ReferencedRecord):
            return self._relative(value.record, value.structure)
        if self._is_relative:
            return self._relative(value, "")
        return torch.from_numpy(spectral_features(value, self.settings))

    def export_sample(self, generator: torch.Generator, rows: int) -> tuple[Tensor, str]:
        sample = torch.randn(rows, self.width, generator=generator)
        return sample, f"float32 (windows, {self.width}): the features of Predictor.inputs"

    def probabilities(self, outputs: Tensor) -> np.ndarray:
        odds = [self.settings.normal_odds if name == self.normal else 1.0 for name in self.labels]
        return super().probabilities(outputs + torch.tensor(odds).log())

    def usable(self, value: Record | ReferencedRecord, rows: int) -> float:
        if isinstance(value, ReferencedRecord):
            return float(np.isfinite(value.record.samples).mean())
        return rows / len(window_starts(value, self.settings)[0])

    def used_channels(self, value: Record | ReferencedRecord) -> list[str]:
        """Return the channels of one window that reach its features."""
        if isinstance(value, ReferencedRecord):
            known = references.find(self.private, value.structure).channels
            return [name for name in sound_channels(value.record) if name in known]
        spans = np.ptp(value.samples, axis=1)  # NaN with a gap, which leaves no spectrum
        return [name for name, span in zip(value.channels, spans, strict=True) if 0 < span < np.inf]

    def cases(self, archive: Archive, task: str) -> list[Case]:
        read = partial(self._record, archive)
        return labelled_cases(archive, task, self._pieces, read)

    def recent(self, archive: Archive, task: str) -> list[Case]:
        read = partial(self._record, archive)
        return self.recent_windows(archive, task, self.settings.window_s, read)

    def subjects(self, archive: Archive, arrived: Sequence[Measurement]) -> Iterator[Subject]:
        """Return the latest whole window of each structure, once a window's time has passed."""
        newest: dict[str, Record] = {}
        sensors, window_s = self.settings.sensors, self.settings.window_s
        for item in arrived:
            if isinstance(block := item.value, Record) and self._uses(item.sensor):
                known = newest.get(item.structure, block)
                newest[item.structure] = max(block, known, key=lambda record: record.end)
        for structure, block in newest.items():
            if not self.can_assess(structure) or not self._is_due(structure, block.end):
                continue
            end = self._common_end(archive, structure, block)
            if not self._is_due(structure, end):
                continue
            record = self._record(archive, structure, end - window_s, end)
            if record and record.duration_s > _NEARLY * window_s and _has_whole_channel(record):
                self._assessed_to[structure] = end
                yield Subject(structure, ",".join(sensors), record.start, record, end)

    def _uses(self, sensor: str) -> bool:
        return not self.settings.sensors or sensor in self.settings.sensors

    def _is_due(self, structure: str, end: float) -> bool:
        moved_s = abs(end - self._assessed_to.get(structure, -math.inf))
        return moved_s >= _NEARLY * self.settings.window_s

    def _common_end(self, archive: Archive, structure: str, block: Record) -> float:
        """Return the time that every sensor has reached, but for those that fell silent."""
        patience_s = 2 * max(self.settings.window_s, block.duration_s)
        ends = [
            sensor.last
            for sensor in archive.sensors(structure)
            if sensor.kind == "vibration" and self._uses(sensor.sensor)
        ]
        return min([block.end, *(end for end in ends if end >= block.end - patience_s)])

    def _relative(self, record: Record, structure: str) -> Tensor:
        """Return one row of departures, from the whole record."""
        return torch.from_numpy(references.find(self.private, structure).features(record))[None]

    def _record(self, archive: Archive, structure: str, start: float, end: float) -> Record | None:
        return archive.record(structure, start, end, self.settings.sensors or None)

    def _pieces(self, start: float, end: float) -> list[tuple[float, float]]:
        """Cut a label into short recordings, spread evenly if it covers very many."""
        # Relative features need pieces that are as long as a live window, and do not overlap.
        longest_s = self.settings.window_s * (1 if self._is_relative else _WINDOWS_A_CASE)
        fitting = min((end - start) / longest_s, _CASES_A_LABEL)
        count = max(1, math.floor(fitting + 1e-6)) if self._is_relative else math.ceil(fitting)
        length_s = min(longest_s, (end - start) / count)
        return [(t, t + length_s) for t in np.linspace(start, end - length_s, count).tolist()]


def _has_whole_channel(record: Record) -> bool:
    return bool(np.isfinite(record.samples).all(axis=1).any())
