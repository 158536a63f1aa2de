"""Windows of vibration or of gauges' readings, on one even grid, for a user's own network."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from spanwise.errors import BadInput
from spanwise.federation.tasks.windows import WindowModel
from spanwise.signals.resample import fill_short_gaps, resample
from spanwise.signals.spectra import bridged
from spanwise.signals.types import Frame, Measurement, Record
from spanwise_edge.archive import Archive, Sensor
from spanwise_edge.learning.models import channels, plug_ins
from spanwise_edge.learning.models.classification import Classification, labelled_cases
from spanwise_edge.learning.models.examples import Case
from spanwise_edge.learning.models.kind import Recipe, Subject
from spanwise_edge.learning.models.network import Network

_MOST_MISSING = 0.1
"""The share of a channel's window that may be interpolated."""
_GAUGE_GAP = 2
"""So many empty steps between two readings are jitter, or a slower gauge, and not missing."""
_WINDOWS_A_LABEL = 200
_NEARLY = 0.98


class WindowKind(Classification, settings=WindowModel):
    def __init__(self, settings: WindowModel) -> None:
        super().__init__(settings)
        self.settings = settings
        self._assessed_to: dict[str, float] = {}

    def recipe(self) -> Recipe:
        return Recipe(epochs=5, batch_size=16, lr=3e-3, optimiser="adamw", decay_rounds=10)

    def network(self, standardise: bool) -> Network:
        row = len(self.settings.channels), self.settings.samples
        return plug_ins.OwnNetwork(plug_ins.build(self.settings.network, len(self.labels), row))

    def inputs(self, value: Record) -> Tensor:
        """Return the sound windows, shaped (windows, channels, samples), in the task's units."""
        settings, length = self.settings, self.settings.samples
        for channel in settings.channels:
            if channels.find(channel.name, value.channels) is None:
                had = ", ".join(value.channels[:8])
                raise BadInput(f"it has no channel named {channel.name}, only {had}")
        values = channels.select(resample(value, settings.rate_hz), settings.channels)
        count = math.floor(values.shape[1] / length + _MOST_MISSING)
        if not count:
            raise BadInput(f"it lasts {value.duration_s:g} s, under {settings.window_s:g} s")
        windows = _of_length(values, count * length).reshape(-1, count, length).swapaxes(0, 1)
        is_short = np.isnan(windows).mean(axis=2) > _MOST_MISSING
        if is_short.any(axis=1).all():
            name = settings.channels[is_short.sum(axis=0).argmax()].name
            raise BadInput(f"over {_MOST_MISSING:.0%} of {name} is missing")
        sound = windows[~is_short.any(axis=1)]
        return torch.from_numpy(np.apply_along_axis(bridged, 2, sound)).float()

    def cases(self, archive: Archive, task: str) -> list[Case]:
        return labelled_cases(archive, task, self._pieces, partial(self._record, archive))

    def recent(self, archive: Archive, task: str) -> list[Case]:
        structures = {sensor.structure for sensor in archive.sensors()}
        ends = {name: end for name in structures if (end := self._end(archive, name))}
        read = partial(self._record, archive)
        return self.recent_windows(archive, task, self.settings.window_s, read, ends)

    def revision(self, archive: Archive, task: str) -> int:
        """Return a number that also changes when the readings pass the end of a label."""
        labels = archive.labels(task)
        ends = {name: self._end(archive, name) or 0 for name in {each.structure for each in labels}}
        passed = sum((each.label.end or 0) <= ends[each.structure] for each in labels)
        return hash((super().revision(archive, task), passed))

    def subjects(self, archive: Archive, arrived: Sequence[Measurement]) -> Iterator[Subject]:
        """Return the latest window that all channels have reached, once every `every_s`."""
        window_s = self.settings.window_s
        due_s = _NEARLY * (self.settings.every_s or window_s)
        for name in {item.structure for item in arrived if not isinstance(item.value, Frame)}:
            end = self._end(archive, name)
            if end is None or abs(end - self._assessed_to.get(name, -math.inf)) < due_s:
                continue
            sensors = self._sensors(archive, name)
            has_begun = max(each.first for each in sensors) <= end - (1 - _MOST_MISSING) * window_s
            if has_begun and (record := self._record(archive, name, end - window_s, end)):
                self._assessed_to[name] = end
                names = ",".join(sorted({each.sensor for each in sensors}))
                yield Subject(name, names, record.start, record, end)

    def _sensors(self, archive: Archive, structure: str) -> list[Sensor]:
        """Return the sensor of each channel, or none if the structure lacks one."""
        wanted = self.settings.sensors
        by_name: dict[str, Sensor] = {}
        for each in sorted(archive.sensors(structure), key=lambda each: each.recency):
            if each.kind != "image" and (not wanted or each.sensor in wanted):
                own = [f"{each.sensor}/{channel}" for channel in each.channels]
                by_name |= dict.fromkeys([each.sensor] if each.kind == "reading" else own, each)
        names = list(by_name)
        found = [channels.find(channel.name, names) for channel in self.settings.channels]
        sensors = [by_name[names[index]] for index in found if index is not None]
        return sensors if len(sensors) == len(found) else []

    def _end(self, archive: Archive, structure: str) -> float | None:
        """Return the time that every channel has reached. A reading lies amid its step."""
        half_step_s = 0.5 / self.settings.rate_hz
        sensors = self._sensors(archive, structure)
        return min((s.last + half_step_s * (s.kind == "reading") for s in sensors), default=None)

    def _record(self, archive: Archive, structure: str, start: float, end: float) -> Record | None:
        wanted, rate_hz = self.settings.channels, self.settings.rate_hz
        if not (sensors := self._sensors(archive, structure)):
            return None
        samples = np.full((len(wanted), round((end - start) * rate_hz)), np.nan)
        fast = [each.sensor for each in sensors if each.kind == "vibration"]
        if fast and (record := archive.record(structure, start, end, fast, rate_hz)):
            samples = _of_length(channels.select(record, wanted), samples.shape[1])
        for row, channel, sensor in zip(samples, wanted, sensors, strict=True):
            if sensor.kind == "reading":
                t, values = archive.readings(structure, sensor.sensor, start, end)
                values = channels.converted(values, sensor.unit or "", channel)
                row[:] = _step_means((t - start) * rate_hz, values, len(row))
        names, units = zip(*((channel.name, channel.unit) for channel in wanted), strict=True)
        return Record(start, rate_hz, names, units, samples)

    def _pieces(self, start: float, end: float) -> list[tuple[float, float]]:
        """Cut a label into windows that do not overlap, spread evenly if it covers very many."""
        length_s = min(self.settings.window_s, end - start)
        count = min(math.floor((end - start) / length_s + 1e-6), _WINDOWS_A_LABEL)
        return [(t, t + length_s) for t in np.linspace(start, end - length_s, count).tolist()]


def _step_means(steps: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Return the mean of the readings in each of `count` steps, and NaN in long gaps."""
    places = (steps + 1e-6).astype(int)
    sums, counts = (np.bincount(places, each, count)[:count] for each in (values, None))
    with np.errstate(invalid="ignore"):
        means = (sums / counts)[None]
    fill_short_gaps(means, _GAUGE_GAP)
    return means[0]


def _of_length(values: np.ndarray, length: int) -> np.ndarray:
    lacking = max(0, length - values.shape[1])
    return np.pad(values[:, :length], [(0, 0), (0, lacking)], constant_values=np.nan)
