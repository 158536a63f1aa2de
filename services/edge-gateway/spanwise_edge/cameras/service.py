"""Checks each camera's frames, and turns a model's scores into alarms."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from spanwise.errors import BadInput, NotFound
from spanwise.federation.tasks.images import ImageModel
from spanwise.federation.tasks.task import Task
from spanwise.monitoring.findings import Change
from spanwise.node.loops import Loop
from spanwise.node.store import state
from spanwise.signals import frames
from spanwise.signals.types import Frame, Measurement
from spanwise_edge.archive import Archive, streams
from spanwise_edge.cameras import sightings
from spanwise_edge.cameras.folders import WatchedFolder
from spanwise_edge.cameras.health import CameraHealth
from spanwise_edge.cameras.settings import CameraSettings, UnusualSettings
from spanwise_edge.cameras.sightings import Sighting, Sightings
from spanwise_edge.cameras.unusual import UnusualFrames
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.learning import served
from spanwise_edge.learning.models.images import threshold
from spanwise_edge.monitoring.assessment import Assessment

if TYPE_CHECKING:
    from spanwise_edge.learning.models.kind import Subject
    from spanwise_edge.learning.predictor import Predictor

log = logging.getLogger(__name__)
_MEASURED_KEPT = 256


class Cameras:
    """A gateway's cameras. Ingest calls `listen` with every frame, and the assessor `review`."""

    def __init__(
        self,
        cameras: Sequence[CameraSettings],
        archive: Archive,
        incidents: Incidents,
        tasks: Callable[[], Iterable[Task]],
        unusual: UnusualSettings | None = None,
    ) -> None:
        self.sightings = Sightings(archive, incidents)
        self.unusual = UnusualFrames(
            unusual or UnusualSettings(), archive, self.sightings, self.camera, self._is_usable
        )
        self._archive = archive
        self._incidents = incidents
        self._tasks = tasks
        self._health: dict[str, CameraHealth] = {}
        self._listening = threading.Lock()
        self._measuring = threading.Lock()
        self._measured: OrderedDict[tuple[str, CameraSettings], frames.FrameQuality] = OrderedDict()
        self.configure(cameras)

    def configure(self, cameras: Sequence[CameraSettings]) -> None:
        """Take the cameras' settings. While running, only their regions may differ."""
        self._cameras = {(camera.structure, camera.sensor): camera for camera in cameras}
        regions = {key: camera.region for key, camera in self._cameras.items()}
        streams.store_regions(self._archive.database, regions)

    @contextmanager
    def watching(self, ingest: Ingest) -> Iterator[None]:
        """Read the cameras' folders, and look for unusual frames, while this is entered."""
        with ExitStack() as stack:
            stack.enter_context(self.unusual)
            for camera in self._cameras.values():
                if not ingest.settings.takes(camera.structure):
                    raise BadInput(f"{camera.structure} has a camera, but is not in `structures`")
                if camera.folder:
                    folder = WatchedFolder(camera, ingest, self._incidents)
                    stack.enter_context(Loop(f"folder of {camera.sensor}", folder.step))
            yield

    def camera(self, structure: str, sensor: str) -> CameraSettings:
        return self._cameras.get((structure, sensor)) or CameraSettings(
            structure=structure, sensor=sensor
        )

    def listen(self, arrived: Sequence[Measurement]) -> None:
        with self._listening:
            changes: list[Change] = []
            heard = {}
            for item in arrived:
                if isinstance(frame := item.value, Frame):
                    camera = self.camera(item.structure, item.sensor)
                    key = f"cameras/sharpness/{item.structure}/{item.sensor}"
                    health = heard[key] = self._health_of(key, camera)
                    if measured := self._quality(camera, frame):
                        changes += health.see(frame.t, measured)
            if heard:
                self.unusual.wake()
                with self._incidents.writing() as db:
                    self._incidents.apply(db, changes)
                    for key, health in heard.items():
                        state.put(db, key, [round(value, 4) for value in health.sharpness])

    def review(
        self, said: Assessment, subject: "Subject", answer: Any, predictor: "Predictor"
    ) -> Assessment | None:
        """Return the assessment at the alarm threshold, or None for a blank frame."""
        model = predictor.description.model
        if not isinstance(model, ImageModel):
            return said
        camera, frame = self.camera(said.structure, said.sensor), subject.value.frame
        if (measured := self._quality(camera, frame)) and measured.is_blank:
            return None
        if model.normal is None:
            return said
        recall = camera.recall or next(
            t.alarms.recall for t in self._tasks() if t.name == said.task
        )
        cut = threshold.for_recall(predictor.kind.private, recall).score
        score = 1 - answer.scores[model.normal]
        alarm, uncertain = score >= cut, threshold.doubt(score, cut) > 0
        defect = max(said.scores.keys() - {model.normal}, key=lambda k: (said.scores[k], k))
        said = replace(said, label=defect if alarm else model.normal, normal=not alarm)
        if alarm or uncertain:
            where = said.task, said.structure, said.sensor, frame.sha256, said.t
            seen = Sighting(
                *where, said.version, said.label, said.scores, score, cut, alarm, uncertain
            )
            try:
                heat = predictor.heat_map(subject.value, answer, defect)
                self.sightings.add(seen, sightings.heat_png(heat))
            except Exception:  # the alarm matters more than its picture
                log.exception("no heat map is kept of a frame from %s", said.sensor)
        return said

    def thresholds(self) -> list[dict[str, Any]]:
        """Return each image task's threshold, and that of each camera with its own recall."""
        found = []
        own = [camera for camera in self._cameras.values() if camera.recall]
        for task in self._tasks():
            if isinstance(task.model, ImageModel) and task.model.normal:
                with self._archive.database.read() as db:
                    if not served.about(db, task.name):
                        continue
                    kept = served.tensors(db, task.name)
                for camera in (None, *own):
                    cut = threshold.for_recall(
                        kept, (camera and camera.recall) or task.alarms.recall
                    )
                    name = camera and f"{camera.structure}/{camera.sensor}"
                    found.append({"task": task.name, "camera": name} | asdict(cut))
        return found

    def picture(self, sha256: str, task: str | None = None, side_px: int = 1280) -> bytes:
        """Return an upright JPEG, under the heat map of `task` if one is named."""
        found = self._archive.frame(sha256)
        if found is None or not isinstance(found.value, Frame):
            raise NotFound("no such frame is stored")
        heat_map = self.sightings.heat_map(sha256, task) if task else None
        return sightings.picture(found.value.data, side_px, heat_map)

    def _health_of(self, key: str, camera: CameraSettings) -> CameraHealth:
        if key not in self._health:
            with self._archive.database.read() as db:
                self._health[key] = CameraHealth(camera, state.get(db, key, []))
        return self._health[key]

    def _is_usable(self, camera: CameraSettings, frame: Frame) -> bool:
        measured = self._quality(camera, frame)
        return measured is not None and not measured.is_blank

    def _quality(self, camera: CameraSettings, frame: Frame) -> frames.FrameQuality | None:
        """Return a frame's quality, or None if it cannot be read. Two threads share the result."""
        key = frame.sha256, camera
        with self._measuring:
            if key not in self._measured:
                try:
                    self._measured[key] = frames.measure_quality(frame.data, camera.region)
                except BadInput as error:
                    log.warning("a frame from %s cannot be read: %s", camera.sensor, error)
                    return None
                if len(self._measured) > _MEASURED_KEPT:
                    self._measured.popitem(last=False)
            return self._measured[key]
