import csv
import io

import numpy as np
import pytest

from spanwise.errors import BadInput, NotFound, TooLarge
from spanwise.signals.files import Options
from spanwise_edge.archive import Archive, export, importing, series, summaries
from spanwise_edge.archive.importing import Placement
from spanwise_edge.schema import open_database
from support.sensors import T0, block, reading, tone


def load(archive, path, rate_hz=None, quota_bytes=10**9, **place):
    place = Placement("bridge", **place)
    return importing.import_file(archive, path, place, Options(rate_hz), quota_bytes, print)


def test_a_real_record_imports_once_however_often_it_is_given(archive, data):
    path = data / "records" / "timber-building-100hz.csv"
    expected = np.loadtxt(path, delimiter=",", skiprows=1).T
    runs = [load(archive, path, 100, start=T0, units={"": "gal"}) for _ in range(2)]
    assert [run.new_samples for run in runs] == [expected.size, 0]
    record = archive.record("bridge", T0, runs[0].end)
    np.testing.assert_allclose(record.samples, expected / 100, rtol=1e-6)
    assert archive.imports("bridge") == [(T0, pytest.approx(T0 + expected.shape[1] / 100))]


def test_slow_columns_become_sensors_with_readings(archive, tmp_path):
    path = tmp_path / "gauges.csv"
    path.write_text(
        "time,crack (mm),T1 (degF)\n"
        "2026-01-15 08:00,1.5,32\n2026-01-15 09:00,,212\n2026-01-15 10:00,2.5,50\n"
    )
    assert load(archive, path, names={"T1": "air"}).sensors == {"crack", "air"}
    t, crack = archive.readings("bridge", "crack", 0, np.inf)
    assert ((t - T0).tolist(), crack.tolist()) == ([0, 7200], [0.0015, 0.0025])
    assert archive.readings("bridge", "air", 0, np.inf)[1] == pytest.approx([0, 100, 10])


@pytest.mark.parametrize(
    ("given", "error", "reason"),
    [
        ({"units": {"": "g"}}, BadInput, "--start"),
        ({"start": T0}, BadInput, "--unit"),
        ({"start": T0, "units": {"": "g"}, "quota_bytes": 1}, TooLarge, "quota_gb"),
    ],
)
def test_a_refused_import_names_the_remedy_and_stores_nothing(
    archive, tmp_path, given, error, reason
):
    path = tmp_path / "bare.csv"
    path.write_text("z\n0.1\n0.3\n0.2\n")
    with pytest.raises(error, match=reason):
        load(archive, path, 100, **given)
    assert (archive.sensors(), archive.imports("bridge")) == ([], [])


def test_an_export_with_a_year_long_gap_imports_as_the_same_data(archive, tmp_path):
    year_s = 365 * 86400
    for at_s in (0, year_s):
        archive.add(
            [block(at_s, [tone(3, 2), tone(7, 2)]), block(at_s, tone(5, 2), sensor="=pier")]
        )
    for delay_s, sensor in [(0, "air"), (0.125, "crack"), (0.25, "tilt")]:
        archive.add(reading(600 * i + delay_s, i / 3, sensor, "mm") for i in range(5))
    copy = Archive(open_database(None))
    for kind in ("vibration", "reading"):
        path = tmp_path / f"{kind}.csv"
        path.write_bytes(b"".join(export.as_csv(archive, "bridge", kind)))
        load(copy, path)
    for start in (T0, T0 + year_s):
        before, after = (each.record("bridge", start, start + 2) for each in (archive, copy))
        assert after.channels == before.channels
        np.testing.assert_equal(after.samples, before.samples)
    np.testing.assert_equal(*(each.readings("bridge", "air", 0, 2e9) for each in (archive, copy)))


def test_an_export_invents_no_value_and_no_formula(archive):
    archive.add([block(0, [[1, np.nan, 3], [4, 5, 6]], sensor="=deck")])
    text = b"".join(export.as_csv(archive, "bridge")).decode()
    assert list(csv.reader(io.StringIO(text))) == [
        ["time", "'=deck/x (m/s2)", "'=deck/y (m/s2)"],
        ["2026-01-15T08:00:00.000000Z", "1", "4"],
        ["2026-01-15T08:00:00.010000Z", "", "5"],
        ["2026-01-15T08:00:00.020000Z", "3", "6"],
    ]
    with pytest.raises(NotFound, match="the structures are: bridge"):
        export.as_csv(archive, "brigde")


def test_a_replaced_import_leaves_no_trace_in_the_summaries(archive, tmp_path):
    path = tmp_path / "bare.csv"
    path.write_text("z\n1\n3\n2\n")
    for unit, overwrite in (("m/s2", False), ("gal", True)):
        place = Placement("bridge", start=T0, units={"": unit})
        importing.import_file(archive, path, place, Options(100), 10**9, print, overwrite)
        summaries.advance(archive.database)
    found = series.read(archive, "bridge", "logger", step_s=60)
    assert (found.unit, found.count.tolist()) == ("gal", [3])
    assert found.max == pytest.approx([3])


def test_readings_import_into_an_archive_that_vibration_has_filled(archive, tmp_path):
    archive.add([block(0, np.random.default_rng(0).normal(size=100_000))])
    path = tmp_path / "crack.csv"
    path.write_text("time,crack (mm)\n2025-01-01T00:00Z,1\n2025-01-01T01:00Z,2\n")
    assert load(archive, path, quota_bytes=archive.counts()["used_bytes"] - 1000).new_samples == 2
    assert archive.sent_unit("bridge", "crack") == "mm"
