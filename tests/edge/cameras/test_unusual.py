"""Unusual frames, with DINOv2's weights from the hub."""

import io

import numpy as np
import pytest
from PIL import Image

from spanwise.signals.types import Frame, Measurement
from spanwise.signals.values import Label
from spanwise_edge.cameras.service import Cameras
from spanwise_edge.cameras.settings import CameraSettings, UnusualSettings
from spanwise_edge.cameras.sightings import UNUSUAL
from spanwise_edge.cameras.unusual import FIRST_FRAMES
from support.pictures import concrete, photo, saved
from support.sensors import T0


def shown(cameras, archive, *images):
    """Store the frames, look at them all without resting, and return the camera's status."""
    archive.add(Measurement("tunnel", "crown", Frame(T0, image)) for image in images)
    for _ in images:
        cameras.unusual._resume_at = 0
        cameras.unusual.step()
    [camera] = cameras.unusual.status()["cameras"]
    return camera["state"], camera["frames"]


def test_a_camera_learns_its_first_frames_and_then_offers_a_crack(archive, incidents):
    cameras, first = Cameras([], archive, incidents, list), list(map(photo, range(FIRST_FRAMES)))
    assert shown(cameras, archive, photo(99, light=10), *first[:5]) == ("learning", 5)
    cameras = Cameras([], archive, incidents, list)  # a restart loses nothing
    assert shown(cameras, archive, *first[5:]) == ("watching", FIRST_FRAMES)
    cracked = Frame(T0, saved(concrete(40, crack=(4, 40, 26, 60))))
    shown(cameras, archive, saved(concrete(3), quality=91), cracked.data)
    [seen] = cameras.sightings.unusual()
    assert seen.frame == cracked.sha256
    assert cameras.sightings.alarms() == cameras.sightings.uncertain() == []
    heat = np.asarray(Image.open(io.BytesIO(cameras.sightings.heat_map(seen.frame, UNUSUAL))))
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert row > 128 > column

    with archive.database.write() as db:
        archive.add_label(db, "tunnel", Label(task="any", label="crack", frame=seen.frame))
    assert cameras.sightings.unusual() == []

    cameras.configure([CameraSettings(structure="tunnel", sensor="crown", region=(0, 0, 0.5, 1))])
    assert shown(cameras, archive, photo(41)) == ("learning", 1)
    cameras.unusual.relearn("tunnel", "crown")
    assert shown(cameras, archive) == ("learning", 0)


@pytest.mark.parametrize("source", ["read from", "fetched from"])
def test_missing_weights_are_told_and_the_frames_wait(
    archive, incidents, tmp_path, monkeypatch, source
):
    def no_hub(*_):
        raise ConnectionError

    settings = UnusualSettings(weights=tmp_path if source == "read from" else None)
    with monkeypatch.context() as offline:
        offline.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
        offline.setattr("huggingface_hub.hf_hub_download", no_hub)
        cameras = Cameras([], archive, incidents, list, settings)
        assert shown(cameras, archive, photo(0)) == ("no network", 0)
    assert f"cannot be {source}" in cameras.unusual.status()["problem"]
    assert shown(Cameras([], archive, incidents, list), archive, photo(1)) == ("learning", 1)
