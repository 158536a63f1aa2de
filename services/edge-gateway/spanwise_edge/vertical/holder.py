"""The label holder: trains the top of a split network on its own rows and others' embeddings."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import BaseModel

from spanwise.client import Client
from spanwise.errors import BadInput, Conflict
from spanwise.federation import noise
from spanwise.node.store import blobs, state
from spanwise.node.store.database import Database
from spanwise.settings import parse
from spanwise_edge.vertical import protocol
from spanwise_edge.vertical.config import HolderConfig
from spanwise_edge.vertical.part import Part, PartShape, PeriodRows, read_labels
from spanwise_edge.vertical.protocol import MAX_PERIODS, Embeddings, Gradients, Periods, Start

M = TypeVar("M", bound=BaseModel)
_TOP, _RUN, _UNSENT = "vertical/top", "vertical/run", "vertical/owed"


class _Run(BaseModel):
    """Fixed when training starts, so that it resumes on the same rows."""

    parties: list[str]
    labels: list[str]
    times: list[int]
    classes: list[int]


class LabelHolder:
    def __init__(
        self,
        config: HolderConfig,
        rows: PeriodRows,
        database: Database,
        parties: Mapping[str, Client],
    ) -> None:
        self._config = config
        self._rows = rows
        self._database = database
        self._parties = parties

    def align(self, times: np.ndarray) -> np.ndarray:
        """Return those of `times` that every owner has."""
        if len(times) > MAX_PERIODS:
            raise BadInput(
                f"{len(times)} periods are over the limit of {MAX_PERIODS}: raise step_s"
            )
        for name in self._parties:
            if len(times):
                ask = partial(self._ask, protocol.Reply, name, "align")
                times = protocol.shared_with(ask, times, self._config.step_s)
        return times

    def train(self, afresh: bool = False, progress: Callable[[int], None] = lambda _: None) -> None:
        """Train, resuming where it stopped, whichever owner was cut off or restarted."""
        top, run = (None if afresh else self._stored()) or self._start()
        times, classes = np.array(run.times), torch.tensor(run.classes)
        weights = 1 / torch.bincount(classes, minlength=len(run.labels)).clamp(min=1)
        self._send_gradients()
        while (step := top.shape.done) < top.shape.steps:
            random = np.random.default_rng([self._config.seed, step])
            batch = random.choice(
                len(times), min(self._config.batch_size, len(times)), replace=False
            )
            embedded = self._embeddings(times[batch])
            outputs = top(self._rows, times[batch], *embedded)
            torch.nn.functional.cross_entropy(outputs, classes[batch], weights).backward()
            top.step()
            unsent = {
                name: {"step": step, "times": times[batch].tolist(), "values": self._noised(e.grad)}
                for name, e in zip(self._parties, embedded, strict=True)
            }
            with self._database.write() as db:
                top.save(db, _TOP)
                state.put(db, _UNSENT, unsent)
            self._send_gradients()
            progress(step + 1)

    @torch.no_grad()
    def predict(self, times: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Return the labels, and their probabilities in each of these aligned periods."""
        stored = self._stored()
        if stored is None or stored[0].shape.done < stored[0].shape.steps:
            raise Conflict("the model is not trained yet: run `spanwise vertical train`")
        top, run = stored
        if not len(times):
            return run.labels, np.empty((0, len(run.labels)))
        return run.labels, top(self._rows, times, *self._embeddings(times)).softmax(1).numpy()

    def score(self) -> dict[str, Any]:
        """Return the accuracy on the ranges of time marked `test`."""
        own = self._rows.times
        times = self.align(own[read_labels(self._config.labels, own).is_test])
        truth, (names, probabilities) = read_labels(self._config.labels, times), self.predict(times)
        predicted = np.array(names)[probabilities.argmax(axis=1)]
        right = predicted == np.array(truth.names)[truth.classes]
        return {"test_periods": len(times), "accuracy": float(right.mean()) if len(times) else None}

    def _start(self) -> tuple[Part, _Run]:
        config, own = self._config, self._rows.times
        labels = read_labels(config.labels, own)
        times = self.align(own[(labels.classes >= 0) & ~labels.is_test])
        classes = labels.classes[np.searchsorted(own, times)]
        if len(set(classes)) < 2:
            raise BadInput(f"the {len(times)} periods that all owners share hold under two classes")
        with self._database.write() as db:  # the others are about to forget their parts
            blobs.delete(db, _TOP)
        schedule: dict[str, Any] = {"step_s": config.step_s, "steps": config.steps, "lr": config.lr}
        start = Start(times=times.tolist(), **schedule)
        extra = sum(self._call(name, "start", start)["width"] for name in self._parties)
        shape = PartShape(
            channels=self._rows.channels, extra=extra, outputs=len(labels.names), **schedule
        )
        top = Part(shape, config.seed)
        top.standardise_on(self._rows.at(times))
        run = _Run(
            parties=list(self._parties),
            labels=labels.names,
            times=start.times,
            classes=classes.tolist(),
        )
        with self._database.write() as db:
            top.save(db, _TOP)
            state.put(db, _RUN, run.model_dump())
            state.put(db, _UNSENT, {})
        return top, run

    def _stored(self) -> tuple[Part, _Run] | None:
        with self._database.read() as db:
            if not (top := Part.load(db, _TOP)):
                return None
            run = _Run(**state.get(db, _RUN))
        if (run.parties, top.shape.step_s) != (list(self._parties), self._config.step_s):
            raise Conflict("the parties or step_s have changed since training began: train afresh")
        return top, run

    def _embeddings(self, times: np.ndarray) -> list[torch.Tensor]:
        periods = Periods(times=times.tolist())
        answers = (self._ask(Embeddings, name, "embed", periods) for name in self._parties)
        return [torch.tensor(answer.values, requires_grad=True) for answer in answers]

    def _noised(self, gradient: torch.Tensor | None) -> list[list[float]]:
        assert gradient is not None
        values = gradient.double().numpy()
        if multiple := self._config.gradient_noise:
            spread = multiple * np.linalg.norm(values, axis=1).max()
            values += spread * noise.gaussian(values.size).reshape(values.shape)
        return values.astype(np.float32).tolist()

    def _send_gradients(self) -> None:
        """Gradients are stored before they are sent, so a retry sends the same noise."""
        with self._database.read() as db:
            unsent = state.get(db, _UNSENT, {})
        for name, gradients in unsent.items():
            self._call(name, "learn", Gradients(**gradients))

    def _ask(self, kind: type[M], party: str, route: str, message: BaseModel) -> M:
        return parse(kind, self._call(party, route, message), f"the answer of {party}")

    def _call(self, party: str, route: str, message: BaseModel) -> dict[str, Any]:
        return self._parties[party].request(
            "POST", "/v1/vertical/{}", route, json=message.model_dump()
        )
