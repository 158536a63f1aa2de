import os

import pytest

from spanwise.errors import BadInput
from spanwise.settings import parse
from spanwise_edge.cameras import folders
from spanwise_edge.cameras.folders import WatchedFolder
from spanwise_edge.cameras.settings import CameraSettings
from spanwise_edge.config import GatewayConfig
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.settings import IngestSettings
from support.pictures import photo


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ftp/monday").mkdir(parents=True)
    return tmp_path / "ftp"


@pytest.fixture
def watch(archive, incidents, folder):
    def start(**settings):
        camera = CameraSettings(structure="tunnel", sensor="cam", folder=folder, **settings)
        watched = WatchedFolder(camera, Ingest("north", IngestSettings(), archive), incidents)
        return lambda: [watched.step() for _ in range(2)]

    return start


def stored(archive):
    return [item.value.data for item in archive.frames("tunnel", 0, 1e10)]


def test_each_file_is_read_once_across_restarts_and_timed_by_the_file(watch, archive, folder):
    for n, name in enumerate(
        ["b.JPG", "monday/a.png", os.fsdecode(b"\xe9.jpeg"), ".c.jpg", "d.txt"]
    ):
        (folder / name).write_bytes(photo(n))
        os.utime(folder / name, (1000 + n,) * 2)
    watch()()
    watch()()
    assert stored(archive) == [photo(0), photo(1), photo(2)]
    assert archive.frames("tunnel", 1001, 1002)[0].value.data == photo(1)
    assert archive.counts()["duplicates"] == 0


def test_a_slow_copy_and_an_overwritten_file_both_arrive_whole(watch, archive, folder):
    look = watch()
    for content in (photo(0)[:900], photo(0), photo(1)):
        (folder / "latest.jpg").write_bytes(content)
        look()
    assert (stored(archive), archive.rejects()) == ([photo(0), photo(1)], [])


def test_only_what_is_stored_is_deleted_and_a_corrupt_file_is_named(
    watch, archive, folder, monkeypatch
):
    monkeypatch.setattr(folders, "_WRITING_S", 0)
    (folder / "good.jpg").write_bytes(photo(0))
    (folder / "bad.jpg").write_bytes(photo(1)[:900])
    look = watch(delete=True)
    look(), look()
    [reject] = archive.rejects()
    assert reject.topic.endswith("bad.jpg") and "cut short" in reject.reason
    assert [path.name for path in folder.glob("*.jpg")] == ["bad.jpg"]
    assert stored(archive) == [photo(0)]


def test_a_backlog_waits_in_the_folder_until_the_models_catch_up(archive, incidents, folder):
    for n in range(9):
        (folder / f"{n}.jpg").write_bytes(photo(n) + bytes(9 << 20))
    ingest = Ingest("north", IngestSettings(), archive, [lambda items: None])  # never started
    watched = WatchedFolder(
        CameraSettings(structure="tunnel", sensor="cam", folder=folder), ingest, incidents
    )
    for _ in range(3):
        watched.step()
    assert (archive.counts()["frames"], ingest.feeds[0].missed) == (2, 0)


def test_a_folder_that_is_gone_is_a_sensor_incident(watch, incidents, folder):
    look = watch()
    away = folder.rename(folder.with_name("away"))
    look()
    assert incidents.raised("tunnel") == {"camera-folder:cam"}
    away.rename(folder)
    look()
    assert not incidents.raised("tunnel")


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"sensor": "a"}, "listed twice"),
        ({"sensor": "b", "folder": "ftp/b"}, "two cameras would take"),
        ({"sensor": "b", "region": [0, 0, 640, 480]}, "shares of the frame"),
    ],
)
def test_cameras_that_cannot_work_are_refused(second, cause):
    cameras = [{"structure": "t", "sensor": "a", "folder": "ftp"}, {"structure": "t"} | second]
    with pytest.raises(BadInput, match=cause):
        parse(GatewayConfig, {"name": "north", "cameras": cameras}, "config")
