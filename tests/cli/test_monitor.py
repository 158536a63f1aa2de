import json

import numpy as np
import pytest
from scipy.signal import resample_poly
from typer.testing import CliRunner

from spanwise.errors import BadInput
from spanwise_cli.main import app
from support.watching import ambient


def monitor(*arguments):
    result = CliRunner().invoke(app, ["monitor", *map(str, arguments), "--json"])
    if result.exception:
        raise result.exception
    return json.loads(result.stdout)


def saved(path, columns, header):
    np.savetxt(path, np.transpose(columns), "%.6g", ",", header=header, comments="")
    return path


@pytest.fixture(scope="module")
def timber(data):
    return np.loadtxt(data / "records/timber-building-100hz.csv", delimiter=",", skiprows=1).T


def timber_incidents(tmp_path, samples):
    path = saved(tmp_path / "timber.csv", samples, "a1,a2,a3,a4,a5,a6")
    return monitor(path, "--baseline", 0.6, "--rate", 100, "--record-s", 60)["incidents"]


def test_the_timber_building_opens_nothing_and_shows_its_authors_modes(data):
    result = monitor(data / "records/timber-building-100hz.csv", "--baseline", 0.6, "--rate", 100)
    assert (result["incidents"], result["state"]) == ([], "normal")
    assert result["modes_hz"][:3] == pytest.approx([1.882, 2.421, 2.689], rel=0.01)


def test_a_3_percent_drop_in_the_timber_building_opens_one_within_six_records(timber, tmp_path):
    slower = resample_poly(timber[:, 72_000:], 100, 97, axis=1, padtype="line")[:, :48_000]
    [incident] = timber_incidents(tmp_path, np.hstack([timber[:, :72_000], slower]))
    assert incident["kind"] == "structure" and 720 < incident["opened_s"] <= 1080


@pytest.mark.parametrize(("row", "gain"), [(1, 0), (4, 10)])
def test_a_stuck_or_amplified_timber_channel_is_named(timber, tmp_path, row, gain):
    samples = timber.copy()
    samples[row, 80_000:] *= gain
    [incident] = timber_incidents(tmp_path, samples)
    assert (incident["kind"], incident["channels"]) == ("sensor", [f"a{row + 1}"])


@pytest.mark.parametrize("baseline", [0.33, 0.5, 0.75])
def test_the_tower_opens_one_structural_incident_with_a_drop_and_none_without(
    data, tmp_path, baseline
):
    path = data / "records/tower-hourly.csv"
    assert monitor(path, "--baseline", baseline)["incidents"] == []
    rows = [line.split(",") for line in path.read_text().splitlines()]
    for row in rows[-96:]:
        row[1:6] = [cell and str(0.98 * float(cell)) for cell in row[1:6]]
    (tmp_path / "tower.csv").write_text("\n".join(map(",".join, rows)))
    [incident] = monitor(tmp_path / "tower.csv", "--baseline", baseline)["incidents"]
    onset_s = 3600 * (len(rows) - 1 - 96)
    assert incident["kind"] == "structure" and 0 < incident["opened_s"] - onset_s < 86_400


def test_files_with_no_clock_follow_one_another_and_limits_come_from_the_config(tmp_path):
    rng, header = np.random.default_rng(0), "a (m/s2),b (m/s2),c (m/s2)"
    damaged = ambient(rng, (3.0, 8.14), seconds=360)
    damaged[2, 100] = 50
    before = saved(tmp_path / "1.csv", ambient(rng, seconds=720), header)
    after = saved(tmp_path / "2.csv", damaged, header)
    (config := tmp_path / "gateway.toml").write_text('[[monitoring.limits]]\nunit = "g"\npeak = 2')
    result = monitor(before, after, "--baseline", 0.666, "--rate", 50, "--config", config)
    limit, change = result["incidents"]
    assert (limit["channels"], limit["opened_s"], change["cause"]) == (["c"], 722, "change:modes")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--baseline", 60, "--rate", 50], "between 0 and 1"),
        (["--baseline", 0.5], "--rate"),
        (["--baseline", 0.5, "--rate", 50, "--record-s", 1], "at least 1.6"),
        (["--baseline", 0.5, "--rate", 50, "--record-s", -1], "--record-s"),
    ],
)
def test_bad_options_are_named(tmp_path, options, cause):
    path = saved(tmp_path / "a.csv", ambient(np.random.default_rng(0)), "a,b,c")
    with pytest.raises(BadInput, match=cause):
        monitor(path, *options)


def test_too_short_a_baseline_is_still_learning_and_not_normal(tmp_path):
    path = saved(tmp_path / "a.csv", ambient(np.random.default_rng(0), seconds=360), "a,b,c")
    assert monitor(path, "--baseline", 0.5, "--rate", 50)["state"] == "learning"


def hourly(tmp_path, alter):
    rng, hours = np.random.default_rng(0), np.arange(500)
    columns = np.array([hours, rng.normal(3, 0.005, 500), rng.normal(8, 0.01, 500)])
    path = saved(tmp_path / "a.csv", alter(columns), "hours,f1 (Hz),f2 (Hz)")
    return monitor(path, "--baseline", 0.6)["incidents"]


def test_a_gap_is_noticed_while_it_lasts(tmp_path):
    [gap] = hourly(tmp_path, lambda columns: np.delete(columns, range(401, 450), axis=1))
    assert (gap["kind"], gap["opened_s"]) == ("system", pytest.approx(403.5 * 3600, abs=2))


def test_a_tracked_frequency_that_sticks_is_a_sensor_incident(tmp_path):
    def stick(columns):
        columns[2, 400:] = 8
        return columns

    assert [(i["kind"], i["channels"]) for i in hourly(tmp_path, stick)] == [("sensor", ["f2"])]


def test_a_logger_at_one_hertz_with_a_fast_clock_is_read_as_slow_channels(tmp_path):
    rng, seconds = np.random.default_rng(0), np.arange(3600)
    tilt = rng.normal(1, 0.01, seconds.size) + (seconds > 3000)
    path = saved(tmp_path / "a.csv", [0.998 * seconds, tilt], "time (s),tilt (mrad)")
    assert [i["cause"] for i in monitor(path, "--baseline", 0.6)["incidents"]] == ["change:tilt"]
