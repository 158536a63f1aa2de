"""Runs each task's served model on live data."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Self, cast

from fastapi import APIRouter, Query, Response

from spanwise.errors import BadInput, NotFound, SpanwiseError
from spanwise.federation import task_store
from spanwise.federation.task_store import TaskState
from spanwise.federation.tasks.fusion import FusedModel
from spanwise.monitoring.settings import Grades
from spanwise.node.loops import Loop
from spanwise.node.web.auth import Admin, Reader
from spanwise.signals.types import Measurement
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.learning import served
from spanwise_edge.learning.inference.events import routes as event_routes
from spanwise_edge.learning.inference.events.service import EventService
from spanwise_edge.learning.inference.grading import Grader
from spanwise_edge.learning.inference.served_models import Loaded, ServedModels
from spanwise_edge.learning.training.process import learned_here
from spanwise_edge.monitoring.assessment import Assessment

if TYPE_CHECKING:
    from spanwise_edge.learning.models.kind import Subject
    from spanwise_edge.learning.predictor import Predictor

Review = Callable[[Assessment, "Subject", Any, "Predictor"], Assessment | None]
"""A function that revises a frame's assessment, given the model's answer. None drops it."""

log = logging.getLogger(__name__)
_REMEMBERED = 1000
_POLL_S = 0.5


class Assessor:
    """Assesses the measurements that ingest calls it with, and tells its own listeners.

    A fused model's assessments go to the grader instead. While entered, it loads models as they
    are served, and finishes events that have gone quiet.
    """

    def __init__(
        self,
        archive: Archive,
        listeners: Sequence[Callable[[Assessment], None]],
        incidents: Incidents,
        grades: Grades | None = None,
        review: Review = lambda assessment, *_: assessment,
    ) -> None:
        self.latest: deque[Assessment] = deque(maxlen=_REMEMBERED)
        self.archive = archive
        self.models = ServedModels(archive.database)
        self.events = EventService(archive, incidents, self.models)
        self._listeners = listeners
        self._review = review
        self._grader = Grader(archive.database, incidents, grades or Grades())
        self._problems: dict[tuple[str, str], str] = {}
        self._loops = ExitStack()

    def __enter__(self) -> Self:
        self._loops.enter_context(Loop("models", self._load))
        self._loops.enter_context(Loop("events", self._finish_events))
        return self

    def __exit__(self, *_: object) -> None:
        self._loops.close()

    def __call__(self, arrived: Sequence[Measurement]) -> None:
        for state in self._tasks():
            where = state.task.structures
            if not (relevant := [item for item in arrived if not where or item.structure in where]):
                continue
            with self._isolated(state, "assess"):
                if state.task.model.captures_events:
                    self.events.arrived(state, relevant)
                elif loaded := self.models.get(state):
                    for subject in loaded.predictor.kind.subjects(self.archive, relevant):
                        self._assess(state, loaded, subject)

    def _tasks(self) -> list[TaskState]:
        with self.archive.database.read() as db:
            return learned_here(db)

    def _load(self) -> float:
        states = self._tasks()
        self.models.keep_only({state.name for state in states})
        for state in states:
            with self._isolated(state, "load its model"):
                self.models.prepare(state)
        return _POLL_S

    def _finish_events(self) -> float:
        behind = False
        for state in self._tasks():
            if state.task.model.captures_events:
                with self._isolated(state, "capture events"):
                    behind |= self.events.tick(state)
        return 0.01 if behind else _POLL_S

    @contextmanager
    def _isolated(self, state: TaskState, doing: str) -> Iterator[None]:
        """Catch a task's error and log it once, so that it stops no other task."""
        try:
            yield
        except Exception as error:
            if self._problems.get((state.name, doing)) != str(error):
                unforeseen = not isinstance(error, SpanwiseError)
                log.error("%s cannot %s: %s", state.name, doing, error, exc_info=unforeseen)
            self._problems[state.name, doing] = str(error)

    def _assess(self, state: TaskState, loaded: Loaded, subject: "Subject") -> None:
        model = state.task.model
        try:
            with loaded.lock:
                assessment = self._judge(state, loaded, subject)
        except BadInput as error:
            log.info("%s cannot assess %s: %s", state.name, subject.structure, error)
            return
        if assessment is None:
            return
        self.latest.append(assessment)
        if model.multimodal:
            self._grader.add(cast(FusedModel, model), assessment)
        else:
            for listener in self._listeners:
                listener(assessment)

    def _judge(self, state: TaskState, loaded: Loaded, subject: "Subject") -> Assessment | None:
        from spanwise_edge.learning.models.kind import Coverage  # which imports torch

        predictor, kind = loaded.predictor, loaded.predictor.kind
        value = kind.attach_reference(subject.value, subject.structure)
        missing, present = (value.missing, value.heard) if isinstance(value, Coverage) else ((), ())
        answer = kind.answer(predictor.outputs([kind.inputs(value)])[0])
        assessment = Assessment(
            subject.structure,
            subject.sensor,
            subject.t,
            state.name,
            loaded.about.version,
            answer.label,
            getattr(state.task.model, "normal", None) in (None, answer.label),
            answer.scores,
            subject.frame,
            subject.end,
            missing,
            present,
        )
        return self._review(assessment, subject, answer, predictor) if subject.frame else assessment


def router(assessor: Assessor) -> APIRouter:
    routes = APIRouter(prefix="/v1")

    @routes.get("/assessments", tags=["models"])
    def assessments(
        who: Reader, limit: Annotated[int, Query(ge=1, le=_REMEMBERED)] = 100
    ) -> dict[str, Any]:
        """List the latest assessments, newest first. Only alarms outlast a restart."""
        return {"assessments": [asdict(item) for item in list(assessor.latest)[::-1][:limit]]}

    @routes.get("/tasks/{task}/served", tags=["models"], response_class=Response)
    def served_model(who: Admin, task: str) -> Response:
        """Return the model that this gateway assesses with, and all it has learned of its site."""
        with assessor.archive.database.read() as db:
            state = task_store.get(db, task)
            if served.about(db, task) is None:
                raise NotFound(f"this gateway serves no model of {task} yet")
            model = served.model_file(db, state)
        return Response(model.to_bytes(), media_type="application/octet-stream")

    routes.include_router(event_routes.router(assessor.archive, assessor.models))
    return routes
