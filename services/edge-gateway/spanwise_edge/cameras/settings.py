"""A gateway's `[[cameras]]` and `[unusual_frames]`. A camera that uses MQTT needs no entry."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator

from spanwise.federation.tasks.images import Recall
from spanwise.settings import LocalPath, Name, Settings
from spanwise.signals.frames import WHOLE, Region

Fault = Literal["dark", "glare", "blurred", "frozen"]


class CameraSettings(Settings):
    structure: Name
    sensor: Name
    region: Region = WHOLE
    """The part of the frame that is assessed and trained on."""
    folder: LocalPath | None = None
    delete: bool = False
    """Remove each file from `folder` once it is stored."""
    recall: Recall | None = None
    """In place of each task's own."""
    faults: tuple[Fault, ...] = get_args(Fault)
    """Those that open an incident."""


class UnusualSettings(Settings):
    """The search for unusual frames, at cameras that no model assesses yet."""

    enabled: bool = True
    weights: LocalPath | None = None
    """A folder that holds DINOv2's `model.safetensors`. With none, it is fetched from the hub."""


def _each_once(cameras: tuple[CameraSettings, ...]) -> tuple[CameraSettings, ...]:
    if len({(camera.structure, camera.sensor) for camera in cameras}) < len(cameras):
        raise ValueError("a camera is listed twice")
    folders = [camera.folder.resolve() for camera in cameras if camera.folder]
    for folder in folders:
        if sum(folder.is_relative_to(other) for other in folders) > 1:
            raise ValueError(f"two cameras would take the files in {folder}")
    return cameras


CameraList = Annotated[tuple[CameraSettings, ...], AfterValidator(_each_once)]
