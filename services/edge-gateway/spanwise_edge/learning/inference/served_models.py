"""Each task's served model, kept loaded so that data never waits for torch or for a file."""

import importlib
import io
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from PIL import Image

from spanwise.federation.task_store import TaskState
from spanwise.node.store.database import Database
from spanwise.signals.types import Frame
from spanwise_edge.learning import served

if TYPE_CHECKING:
    from spanwise_edge.learning.predictor import Predictor


@dataclass(frozen=True)
class Loaded:
    """A served model, ready to run."""

    about: served.Served
    predictor: "Predictor"
    lock: threading.Lock
    """The lock that is held while the predictor is used or changed."""


class ServedModels:
    """Loads each task's served model, and again whenever training replaces it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._loaded: dict[str, Loaded] = {}
        self._locks: dict[str, threading.Lock] = {}

    def prepare(self, state: TaskState) -> None:
        """Import torch, which takes seconds, and load the task's model if it has one yet."""
        importlib.import_module("spanwise_edge.learning.predictor")
        self.get(state)

    def keep_only(self, tasks: set[str]) -> None:
        for name in set(self._loaded) - tasks:
            del self._loaded[name]

    def get(self, state: TaskState) -> Loaded | None:
        """Return the task's served model, or None until it has one."""
        lock = self._locks.setdefault(state.name, threading.Lock())
        with lock, self._database.read() as db:
            about, before = served.about(db, state.name), self._loaded.get(state.name)
            if before and before.predictor.description.model != state.task.model:
                before = None  # the task has gained a class
            if about is None or (before and before.about == about):
                return before
            from spanwise_edge.learning.models import kinds
            from spanwise_edge.learning.predictor import Predictor

            if before:
                predictor = before.predictor
                kinds.assign(predictor.kind, predictor.network, served.tensors(db, state.name))
            else:
                predictor = Predictor(served.model_file(db, state), exact=False)
                _warm_up(predictor)
            loaded = self._loaded[state.name] = Loaded(about, predictor, lock)
            return loaded


def _warm_up(predictor: "Predictor") -> None:
    """Run a blank frame, since a convolution's first call takes longer than many frames."""
    if predictor.kind.convolves_frames:
        blank = io.BytesIO()
        Image.linear_gradient("L").save(blank, "JPEG")
        predictor.predict(Frame(0.0, blank.getvalue()))
