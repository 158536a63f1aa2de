"""Learns what each camera normally sees, and offers its unusual frames for labelling.

It needs no task and no labels. It reads frames from the archive at its own pace, so it never delays
ingest, and imports torch only once a camera has sent a frame.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from pydantic import BaseModel

from spanwise.durations import HOUR_S
from spanwise.errors import BadInput, NotFound
from spanwise.federation import payload, task_store
from spanwise.federation.tasks.images import DINOV2_WEIGHTS, ImageModel
from spanwise.node.loops import Loop
from spanwise.node.store import blobs, state
from spanwise.signals.frames import Box
from spanwise.signals.types import Frame
from spanwise_edge.archive import Archive
from spanwise_edge.archive.tables import frames, streams
from spanwise_edge.cameras.settings import CameraSettings, UnusualSettings
from spanwise_edge.cameras.sightings import UNUSUAL, Sighting, Sightings, heat_png
from spanwise_edge.learning import served

if TYPE_CHECKING:
    from spanwise_edge.learning.models.images.normality import Normality, PatchEncoder

log = logging.getLogger(__name__)

FITTED_FRAMES, FIRST_FRAMES = 20, 30
"""The first 20 are learned. The next 10 are too, and their highest score becomes the threshold."""
_MOST_FRAMES = 200
"""After its first frames, a camera learns one an hour up to this many: a week of nights too."""
_MOST_BEHIND = 1000
_SAVE_EVERY = 50
_CURSOR = "cameras/unusual/cursor"
_IDLE_S = 60.0


class Learned(BaseModel):
    """How far one camera has learned."""

    region: Box
    frames: int = 0
    threshold: float = 0.0
    last_t: float = -1.0
    """The time of the last frame that was learned."""


@dataclass(frozen=True)
class _Waiting:
    id: int
    structure: str
    sensor: str
    sha256: str


class UnusualFrames(Loop):
    """The search for unusual frames, which runs while entered. `wake` it when a frame is stored."""

    def __init__(
        self,
        settings: UnusualSettings,
        archive: Archive,
        sightings: Sightings,
        camera: Callable[[str, str], CameraSettings],
        is_usable: Callable[[CameraSettings, Frame], bool],
    ) -> None:
        super().__init__("unusual frames", self.step)
        self._settings = settings
        self._archive = archive
        self._sightings = sightings
        self._camera = camera
        self._is_usable = is_usable
        self._encoder: PatchEncoder | None = None
        self._problem: str | None = None
        self._resume_at = -math.inf
        self._changing = threading.Lock()
        with archive.database.read() as db:
            self._cursor: int = state.get(db, _CURSOR, 0)

    def step(self) -> float:
        """Look at the next frame, and return the seconds until the one after."""
        began = time.monotonic()
        if began < self._resume_at:
            return self._resume_at - began
        if not self._settings.enabled or (waiting := self._next()) is None:
            return _IDLE_S
        camera = self._camera(waiting.structure, waiting.sensor)
        if self._is_assessed(camera):
            self._pass(waiting)
            return 0.0
        if not self._load():
            return 0.0
        began, found = time.monotonic(), self._archive.frame(waiting.sha256)
        try:
            if found and isinstance(frame := found.value, Frame) and self._is_usable(camera, frame):
                with self._changing:
                    self._see(camera, frame, waiting.id)
        finally:  # one bad frame must not hold up the rest
            self._pass(waiting)
        # It rests for as long as it worked, and so takes half a core at most.
        self._resume_at = 2 * time.monotonic() - began
        return 0.0

    def status(self) -> dict[str, Any]:
        """Return each camera's state, and why no frame is looked at, if that is so."""
        names = {(s.structure, s.sensor) for s in self._archive.sensors() if s.kind == "image"}
        cameras = [self._describe(self._camera(*name)) for name in sorted(names)]
        is_needed = any(camera["state"] == "no network" for camera in cameras)
        return {"problem": self._problem if is_needed else None, "cameras": cameras}

    def relearn(self, structure: str, sensor: str) -> None:
        """Forget what a camera normally sees, so that it learns from its next frames."""
        key = _key(self._camera(structure, sensor))
        with self._changing, self._archive.database.write() as db:
            if not state.get(db, key):
                raise NotFound(f"no camera {structure}/{sensor} has learned anything")
            state.put(db, key, {})
            blobs.delete(db, key)

    def _describe(self, camera: CameraSettings) -> dict[str, Any]:
        learned = self._learned(camera)
        if not self._settings.enabled:
            doing = "off"
        elif self._is_assessed(camera):
            doing = "assessed by a model"
        elif self._problem:
            doing = "no network"
        else:
            doing = "learning" if learned.frames < FIRST_FRAMES else "watching"
        name = {"structure": camera.structure, "sensor": camera.sensor}
        return name | {"state": doing, "frames": learned.frames, "frames_needed": FIRST_FRAMES}

    def _next(self) -> _Waiting | None:
        with self._archive.database.read() as db:
            newest = db.scalar(sa.select(sa.func.max(frames.c.id))) or 0
            self._cursor = min(max(self._cursor, newest - _MOST_BEHIND), newest)
            query = sa.select(frames.c.id, streams.c.structure, streams.c.sensor, frames.c.digest)
            query = query.join(streams, streams.c.id == frames.c.stream)
            row = db.execute(query.where(frames.c.id > self._cursor).order_by(frames.c.id).limit(1))
            return next((_Waiting(*each) for each in row.all()), None)

    def _pass(self, waiting: _Waiting) -> None:
        self._cursor = waiting.id
        if waiting.id % _SAVE_EVERY == 0:  # a frame that changed nothing can be looked at again
            with self._archive.database.write() as db:
                state.put(db, _CURSOR, waiting.id)

    def _is_assessed(self, camera: CameraSettings) -> bool:
        """Whether a served model sees the camera, and so offers the frames that it is unsure of."""
        with self._archive.database.read() as db:
            return any(
                isinstance(model := each.task.model, ImageModel)
                and model.normal is not None
                and camera.structure in (each.task.structures or [camera.structure])
                and camera.sensor in (model.sensors or [camera.sensor])
                and served.about(db, each.name) is not None
                for each in task_store.every(db)
            )

    def _load(self) -> bool:
        if self._encoder is None:
            from spanwise_edge.learning.models.images.normality import PatchEncoder

            folder = self._settings.weights
            try:
                self._encoder, self._problem = PatchEncoder(str(folder or DINOV2_WEIGHTS)), None
            except BadInput:
                source = f"read from {folder}" if folder else "fetched from the Hugging Face hub"
                self._problem = (
                    f"unusual frames are not looked for, since the network cannot be {source}: put "
                    f"model.safetensors of {DINOV2_WEIGHTS} in a folder, and set "
                    "unusual_frames.weights to it"
                )
                log.warning(self._problem)
                self._resume_at = time.monotonic() + (_IDLE_S if folder else HOUR_S)
        return self._encoder is not None

    def _learned(self, camera: CameraSettings) -> Learned:
        """Return how far a camera has learned. A change of its region starts that afresh."""
        fresh = Learned(region=camera.region)
        with self._archive.database.read() as db:
            learned = Learned(**(state.get(db, _key(camera)) or fresh.model_dump()))
        return learned if learned.region == fresh.region else fresh

    def _normality(self, camera: CameraSettings, learned: Learned) -> "Normality":
        from spanwise_edge.learning.models.images.normality import Normality

        if not learned.frames:
            return Normality()
        with self._archive.database.read() as db:
            return Normality(learned.frames, **payload.read_tensors(blobs.read(db, _key(camera))))

    def _see(self, camera: CameraSettings, frame: Frame, number: int) -> None:
        from spanwise_edge.learning.models.images.tiling import FrameRegion

        assert self._encoder is not None
        patches, learned = self._encoder(FrameRegion(frame, camera.region)), self._learned(camera)
        normality, is_first = self._normality(camera, learned), learned.frames < FIRST_FRAMES
        is_offered = False
        if learned.frames >= FITTED_FRAMES:
            departure = normality.departure(patches)
            if is_first:
                learned.threshold = max(learned.threshold, departure.score)
            elif is_offered := departure.score > learned.threshold:
                where = UNUSUAL, camera.structure, camera.sensor, frame.sha256, frame.t
                scores = departure.score, learned.threshold
                seen = Sighting(*where, 0, "unusual", {}, *scores, alarm=False, uncertain=True)
                self._sightings.add(seen, heat_png(departure.heat_map()))
        is_due = learned.frames < _MOST_FRAMES and abs(frame.t - learned.last_t) >= HOUR_S
        if is_first or is_due or is_offered:
            with self._archive.database.write() as db:
                state.put(db, _CURSOR, number)
                if is_first or is_due:
                    learned.frames, learned.last_t = learned.frames + 1, frame.t
                    arrays = normality.including(patches).arrays()
                    state.put(db, _key(camera), learned.model_dump())
                    blobs.put(db, _key(camera), payload.pack(learned, arrays))


def _key(camera: CameraSettings) -> str:
    return f"cameras/unusual/{camera.structure}/{camera.sensor}"
