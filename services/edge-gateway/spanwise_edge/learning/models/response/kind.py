"""Response prediction as a kind of task."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spanwise.errors import BadInput
from spanwise.federation.layout import Tensors
from spanwise.federation.tasks.response import ResponseModel
from spanwise.signals.types import Measurement, Record
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models.examples import Case, Examples, Rows
from spanwise_edge.learning.models.kind import Baselines, Kind, Recipe, Score, Subject
from spanwise_edge.learning.models.network import Network
from spanwise_edge.learning.models.response import events, network
from spanwise_edge.learning.models.response.events import from_rest, peaks
from spanwise_edge.learning.models.response.linear import Event, History
from spanwise_edge.learning.models.response.network import ResponseNetwork

_GOOD_ENOUGH = 0.05
"""A share of unexplained energy below which the loss flattens: what is left is mostly noise."""


@dataclass(frozen=True)
class StructureMotion:
    structure: str
    record: Record


@dataclass(frozen=True)
class ResponsePrediction:
    response: Record
    """The predicted response, which may run a few samples past its input."""


class ResponseKind(Kind, settings=ResponseModel):
    scored_by_site = has_output_files = True

    def __init__(self, settings: ResponseModel) -> None:
        self.settings = settings
        self.input_scales = np.array([[channel.scale] for channel in settings.inputs])
        self.output_scales = np.array([[channel.scale] for channel in settings.outputs])
        # Two samples spare, since a range of time may hold one more than its length suggests.
        self._room = network.STEP * math.ceil(
            (settings.longest_s * settings.rate_hz + 2) / network.STEP
        )
        self._seen: dict[str, list[int]] = {}

    def recipe(self) -> Recipe:
        return Recipe(epochs=1, batch_size=4, lr=0.04, optimiser="adamw", decay_rounds=10)

    def network(self, standardise: bool) -> Network:
        return ResponseNetwork(self.settings)

    def fit_reference(self, cases: Sequence[Case], baselines: Baselines | None = None) -> set[str]:
        events: dict[str, list[Event]] = defaultdict(list)
        for case in cases:
            with suppress(BadInput):  # it is logged when its rows are read
                if record := case.read():
                    x, y = self._event(record)
                    events[case.structure].append((x, np.nan_to_num(y)))
        seen = {
            name: [hash((x.tobytes(), y.tobytes())) for x, y in own] for name, own in events.items()
        }
        changed = {name for name in {*seen, *self._seen} if seen.get(name) != self._seen.get(name)}
        private: Tensors = {}
        for name, own in events.items():
            kept = None if name in changed else History.within(self.private, name)
            history = kept or History.of(own, self.settings.taps, self.settings.lead)
            private |= history.tensors(name)
        self.private, self._seen = private, seen
        return changed

    def attach_reference(self, value: Record, structure: str) -> StructureMotion:
        return StructureMotion(structure, value)

    def history(self, structure: str) -> History:
        if found := History.within(self.private, structure):
            return found
        raise BadInput(f"the model has not yet learned from a whole event of {structure!r}")

    def drive(self, record: Record) -> np.ndarray:
        """Return the inputs, scaled, with zeros in their gaps."""
        x = from_rest(record, self.settings.inputs, self.settings.rate_hz)
        return np.nan_to_num(x) / self.input_scales

    def inputs(self, value: StructureMotion) -> Tensor:
        if not value.structure:
            raise BadInput(
                "a response model needs its structure's own filters, which stay at the gateway: "
                "use `spanwise response what-if`, or the served model and the structure's name"
            )
        x = self.drive(value.record)
        return network.pack(x, self.history(value.structure), self.settings, x.shape[1])

    def rows(self, value: StructureMotion, label: str | None) -> Rows:
        x, y = self._event(value.record)
        padded = np.pad(y, [(0, 0), (0, self._room - y.shape[1])], constant_values=np.nan)
        row = network.pack(x, self.history(value.structure), self.settings, self._room)
        return Rows(row, torch.from_numpy(padded).float()[None], float(np.isfinite(y).mean()))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's relative RMS error: small events count, and no bad record rules."""
        measured = targets.nan_to_num()
        error = ((outputs - measured) * targets.isfinite()).square().sum(2)
        return (error / measured.square().sum(2) + _GOOD_ENOUGH).sqrt().mean(1)

    def score(self, outputs: Tensor, examples: Examples) -> Score:
        """Score by the mean R², where a record counts as no worse than −1."""
        loss = float(self.losses(outputs, examples.targets).mean())
        measured = examples.targets.numpy() * self.output_scales
        predicted = np.where(np.isnan(measured), np.nan, outputs.numpy() * self.output_scales)
        if not math.isfinite(loss):
            return Score(-math.inf, loss, 0.0, figures={"r2": None, "rmse": None})
        squares = np.square(measured - predicted)
        r2 = (1 - np.nanmean(squares, axis=2) / np.nanvar(measured, axis=2)).mean(axis=1)
        unit = self.settings.outputs[0].unit
        alike = [channel.unit == unit for channel in self.settings.outputs]
        figures: dict[str, Any] = {
            "r2": float(np.median(r2)),
            "rmse": float(np.sqrt(np.nanmean(squares[:, alike]))),
            "unit": unit,
            "records": len(r2),
        }
        limits = np.array([channel.limit or np.inf for channel in self.settings.outputs])
        if np.isfinite(limits).any():
            passed, warned = ((peaks(y) > limits).any(axis=1) for y in (measured, predicted))
            figures["warnings_right"] = float((passed == warned).mean())
            figures["over_limit"] = int(passed.sum())
            figures["missed"] = int((passed & ~warned).sum())
        return Score(float(r2.clip(min=-1).mean()), loss, -1.0, figures=figures)

    def answer(self, outputs: Tensor) -> ResponsePrediction:
        if not outputs.isfinite().all():
            raise BadInput("the model's output is not finite, so it says nothing of this input")
        names, units = zip(*((c.name, c.unit) for c in self.settings.outputs), strict=True)
        samples = outputs[0].numpy() * self.output_scales
        return ResponsePrediction(Record(0.0, self.settings.rate_hz, names, units, samples))

    def cases(self, archive: Archive, task: str) -> list[Case]:
        own: dict[str, list[Case]] = defaultdict(list)
        for event in events.stored_events(archive, task):
            if event.state == events.LEARNED:
                read = partial(events.record, archive, self.settings, event)
                case = Case(
                    event.id, None, f"{event.structure}/{event.start}", event.structure, read
                )
                own[event.structure].append(case)
        return [case for cases in own.values() for case in cases[-events.MOST_EVENTS :]]

    def subjects(self, archive: Archive, arrived: Sequence[Measurement]) -> Iterator[Subject]:
        """Yield nothing: `inference.events` finds events, even before there is a model."""
        return iter(())

    def _event(self, record: Record) -> Event:
        settings = self.settings
        if record.duration_s * settings.rate_hz > self._room:
            raise BadInput(f"it lasts {record.duration_s:g} s, which is over longest_s")
        x, y = self.drive(record), from_rest(record, settings.outputs, settings.rate_hz)
        if not x.any():
            raise BadInput("its inputs never move")
        for channel, peak in zip(settings.outputs, peaks(y), strict=True):
            if peak < 1e-9 * channel.scale:
                raise BadInput(f"{channel.name} never moves")
        return x, y / self.output_scales
