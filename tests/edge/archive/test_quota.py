import shutil

import numpy as np
import pytest

from spanwise.signals.types import Frame, Measurement
from spanwise.signals.values import Label
from spanwise_edge.archive import Archive, quota
from spanwise_edge.schema import open_database
from support.sensors import T0, block, reading


def fill(archive, seconds):
    """40 kB a second, of samples that do not compress."""
    noise = np.random.default_rng(0).integers(0, 0x7F000000, 10_000, dtype="u4").view("f4")
    archive.add(block(t, noise, 10_000) for t in seconds)


def label(archive, **subject):
    with archive.database.write() as db:
        archive.add_label(db, "bridge", Label(task="state", label="sound", **subject))


def kept(archive):
    return [t for t in range(100) if archive.record("bridge", T0 + t, T0 + t + 1)]


def test_the_oldest_unlabelled_data_goes_first_and_is_counted(archive):
    frames = [Frame(T0 - 1, b"labelled"), Frame(T0 - 1, b"not")]
    archive.add(Measurement("bridge", "camera", frame) for frame in frames)
    fill(archive, range(100))
    label(archive, start=T0 + 3, end=T0 + 5)
    label(archive, frame=frames[0].sha256)
    quota.enforce(archive.database, 3_000_000)
    left, counts = kept(archive), archive.counts()
    assert left == [3, 4, *range(left[2], 100)]
    assert 2_700_000 < counts["used_bytes"] <= 3_000_000
    assert counts["dropped_unlabelled_samples"] == 10_000 * (100 - len(left)) + 1
    assert counts["dropped_labelled_samples"] == 0
    assert [archive.frame(frame.sha256) is not None for frame in frames] == [True, False]
    assert (archive.sensors()[1].first, archive.sensors()[1].samples) == (
        T0 + 3,
        10_000 * len(left),
    )


def test_labelled_data_that_fills_the_quota_does_not_starve_monitoring(archive):
    fill(archive, range(100))
    label(archive, start=T0, end=T0 + 95)
    revision = archive.labelled_revision("state")
    quota.enforce(archive.database, 3_000_000)
    left = kept(archive)
    assert left == list(range(left[0], 100))
    assert archive.counts()["dropped_labelled_samples"] == 10_000 * left[0] > 0
    assert archive.labelled_revision("state") > revision


def test_the_file_stops_growing(tmp_path):
    archive = Archive(open_database(tmp_path / "gateway.db"))
    for first in range(0, 300, 10):
        fill(archive, range(first, first + 10))
        quota.enforce(archive.database, 3_000_000)
    archive.database.close()
    assert (tmp_path / "gateway.db").stat().st_size < 3_600_000


def test_the_default_is_half_the_room_and_a_full_disk_does_not_shrink_it(tmp_path, monkeypatch):
    database = open_database(tmp_path / "gateway.db")
    usage = shutil.disk_usage(tmp_path)
    for free in (80e9, 0):
        monkeypatch.setattr(
            shutil, "disk_usage", lambda _, free=free: usage._replace(free=int(free))
        )
        assert round(quota.limit_bytes(database, None) / 1e9) == 40


def test_vibration_evicts_no_slow_reading_and_nothing_pinned(archive):
    archive.add(reading(-t, 2.5, "crack", "mm") for t in range(50))
    with archive.database.write() as db:
        archive.pin_range(db, "bridge", T0 + 10, T0 + 12, "incident/1")
        archive.pin_range(db, "bridge", T0 + 20, T0 + 22, "incident/2")
        archive.unpin_range(db, "incident/2")
    fill(archive, range(100))
    quota.enforce(archive.database, 2_000_000)
    left = kept(archive)
    assert left == [10, 11, *range(left[2], 100)]
    assert left[2] > 50
    assert len(archive.readings("bridge", "crack", T0 - 50, T0 + 1)[0]) == 50


def test_data_dated_2099_goes_before_any_good_data(archive):
    fill(archive, range(40))
    fill(archive, range(2_300_000_000, 2_300_000_100))
    quota.enforce(archive.database, 3_000_000, T0 + 100)
    assert kept(archive) == list(range(40))
    assert archive.counts()["used_bytes"] <= 3_000_000


def test_readings_that_alone_fill_the_quota_lose_their_oldest(archive):
    archive.add(reading(t, t) for t in range(8000))
    limit = archive.counts()["used_bytes"] - 200_000
    quota.enforce(archive.database, limit)
    t, _ = archive.readings("bridge", "air", T0, T0 + 8000)
    assert t.tolist() == [T0 + n for n in range(8000 - len(t), 8000)]
    assert 3000 < len(t) < 8000
    assert archive.counts()["used_bytes"] <= limit


def test_the_days_of_raw_data_that_fit_follow_from_the_pace(archive):
    fill(archive, range(20))
    with archive.database.read() as db:
        assert quota.raw_days(db, 40_000 * 86_400 * 10) == pytest.approx(10, rel=0.05)


def test_a_burst_that_comes_while_data_is_dropped_evicts_no_reading(archive, monkeypatch):
    archive.add([reading(-1, 2.5, "crack", "mm")])
    fill(archive, range(80))
    bursts, write = [range(80, 140)], archive.database.write

    def write_after_a_burst():
        if bursts:
            fill(archive, bursts.pop())
        return write()

    monkeypatch.setattr(archive.database, "write", write_after_a_burst)
    quota.enforce(archive.database, 1_500_000)
    assert archive.counts()["used_bytes"] <= 1_500_000
    assert archive.readings("bridge", "crack", T0 - 1, T0)[1].tolist() == [0.0025]
