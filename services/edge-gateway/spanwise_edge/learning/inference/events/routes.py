"""A response task's events, and what a given motion would do."""

from dataclasses import asdict, replace
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query
from pydantic import Field

from spanwise.errors import BadInput, Conflict, NotFound
from spanwise.federation import task_store
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.response import ResponseModel
from spanwise.node.web.auth import Admin, Reader
from spanwise.settings import Name, Settings, Text
from spanwise.signals.types import Record
from spanwise_edge.archive import Archive
from spanwise_edge.learning.inference.events.forecast import Forecast, learned
from spanwise_edge.learning.inference.served_models import Loaded, ServedModels
from spanwise_edge.learning.models.response.events import (
    LEARNED,
    OPEN,
    SET_ASIDE,
    put,
    stored_events,
    with_rest,
)


class WhatIf(Settings):
    structure: Name | None = None
    """The structure, which is needed where the gateway has events of several."""
    rate_hz: float = Field(gt=1e-6, le=1e7)
    unit: Text | dict[Text, Text]
    """The unit of every channel, or of each."""
    channels: dict[Text, list[float | None]] = Field(min_length=1, max_length=256)
    scale: float = Field(1.0, gt=0, le=1e6)
    waveform: bool = False
    """Whether the answer holds every predicted sample too."""

    def record(self, settings: ResponseModel) -> Record:
        """Return the motion. A lone channel is taken for a lone input, whatever its name."""
        names = tuple(self.channels)
        if len({len(values) for values in self.channels.values()}) > 1:
            raise BadInput("the channels must all have the same number of samples")
        units = dict.fromkeys(names, self.unit) if isinstance(self.unit, str) else self.unit
        for name in set(names) - units.keys():
            raise BadInput(f"channel {name!r} has no unit")
        samples = self.scale * np.array(list(self.channels.values()), float)
        alone = len(names) == len(settings.inputs) == 1 and names[0] not in [
            channel.name for channel in settings.outputs
        ]
        called = (settings.inputs[0].name,) if alone else names
        return Record(0.0, self.rate_hz, called, tuple(units[name] for name in names), samples)


class Use(Settings):
    train: bool


def router(archive: Archive, models: ServedModels) -> APIRouter:
    routes = APIRouter(prefix="/tasks/{task}", tags=["response"])

    def find(task: str) -> tuple[TaskState, ResponseModel]:
        with archive.database.read() as db:
            state = task_store.get(db, task)
        if not isinstance(state.task.model, ResponseModel):
            raise BadInput(f"{task} is a task of kind {state.task.model.kind}, not response")
        return state, state.task.model

    def model_for(state: TaskState, structure: str | None) -> tuple[Loaded, str]:
        if (loaded := models.get(state)) is None:
            raise Conflict(f"{state.name} has no model here yet: it needs an event to learn from")
        known = sorted({event.structure for event in stored_events(archive, state.name)})
        if structure is None and len(known) != 1:
            raise BadInput(
                f"give the structure; those with events are: {', '.join(known) or 'none'}"
            )
        return loaded, structure or known[0]

    @routes.get("/events")
    def events(
        task: str,
        who: Reader,
        structure: str | None = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    ) -> dict[str, Any]:
        """List the task's events, newest first."""
        found = stored_events(archive, find(task)[0].name, structure)
        return {"events": [asdict(e) for e in sorted(found, key=lambda e: -e.start)[:limit]]}

    @routes.put("/events/{number}")
    def use_event(task: str, number: int, use: Use, who: Admin) -> dict[str, Any]:
        """Train on an event, or set it aside. It gets a new number."""
        found = [
            event for event in stored_events(archive, find(task)[0].name) if event.id == number
        ]
        if not found:
            raise NotFound(f"{task} has no event {number}")
        if found[0].state == OPEN:
            raise Conflict(f"event {number} is not over yet")
        changed = replace(found[0], state=LEARNED if use.train else SET_ASIDE)
        return asdict(put(archive, task, changed))

    @routes.get("/sensors")
    def sensors(task: str, who: Reader, structure: str | None = None) -> dict[str, Any]:
        """Return the inputs, by how much each adds to the prediction."""
        state, settings = find(task)
        loaded, structure = model_for(state, structure)
        with loaded.lock:
            history = loaded.predictor.kind.history(structure)  # type: ignore[attr-defined]
        return {"structure": structure} | learned(settings, history)

    @routes.post("/what-if")
    def what_if(task: str, asked: WhatIf, who: Reader) -> dict[str, Any]:
        """Return the response that this motion would cause, and the margin that it leaves."""
        state, settings = find(task)
        loaded, structure = model_for(state, asked.structure)
        try:
            forecast = Forecast.of(loaded, structure, with_rest(asked.record(settings), settings))
        except BadInput as error:
            raise BadInput(f"cannot predict from this motion: {error}") from None
        answer = {"structure": structure} | forecast.describe()
        if asked.waveform:
            names = [channel.name for channel in settings.outputs]
            waves = dict(zip(names, forecast.response.tolist(), strict=True))
            answer["waveform"] = {"rate_hz": settings.rate_hz, "channels": waves}
        return answer

    return routes
