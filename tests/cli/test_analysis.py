import json

import numpy as np
import pytest
import rainflow
from PIL import Image
from scipy import signal
from typer.testing import CliRunner

from spanwise.errors import BadInput
from spanwise.signals.files import read_record, write_csv
from spanwise.signals.types import Record
from spanwise_cli.main import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def result(*arguments):
    return json.loads(run(*arguments, "--json"))


def ringing(path, frequencies, seed=0, shaken=False):
    rng = np.random.default_rng(seed)
    samples = 0.01 * rng.normal(size=15_000)
    for hz in frequencies:
        samples += signal.lfilter(*signal.iirpeak(hz, 100, fs=50), rng.normal(size=len(samples)))
    if shaken:
        samples[7500:7700] *= 200
    write_csv(path, Record(0, 50, ("a",), ("cm/s2",), samples[None]))
    return path


def test_a_stay_with_no_fundamental_gives_its_tension_and_a_deck_gives_none(tmp_path):
    stay, given = ringing(tmp_path / "a.csv", [4, 6, 8, 10]), ("--length-m", 50, "--mass-kg-m", 40)
    (channel,) = result("cable", stay, *given)["channels"]
    assert channel["tension_kn"] == pytest.approx(4 * 40 * 50**2 * 2**2 / 1e3, rel=0.01)
    with pytest.raises(BadInput, match="harmonics"):
        run("cable", ringing(tmp_path / "b.csv", [2, 7.3]), *given)


def test_the_load_tests_cycles_are_the_rainflow_packages(data):
    path = data / "records/test-bridge-truck-100hz.csv"
    (channel,) = result("fatigue", path, "--channel", "strain", "--category", 36)["channels"]
    strain = np.loadtxt(path, delimiter=",", skiprows=1, usecols=2)
    assert channel["cycles"] == [list(pair) for pair in rainflow.count_cycles(strain)]
    assert channel["damage"] == 0  # every range is under the cut-off


def test_petrolia_is_one_extreme_event_and_a_truck_is_ordinary(data):
    path = data / "bridge-earthquakes/painter_street/petrolia_25apr1992_ce89324p.csv"
    (quake,) = result("events", path)["events"]
    assert quake["extreme"]
    assert quake["channels"][1]["acceleration_ms2"] / 9.81 == pytest.approx(0.86, abs=0.01)
    trucks = result("events", data / "records/test-bridge-truck-100hz.csv")["events"]
    assert {event["extreme"] for event in trucks} == {False}


def test_frequencies_are_compared_around_an_extreme_event(tmp_path):
    found = result("events", ringing(tmp_path / "a.csv", [4, 9], shaken=True))["events"]
    assert [event["extreme"] for event in found] == [False]
    text = (tmp_path / "a.csv").read_text().replace("cm/s2", "m/s2")
    (tmp_path / "a.csv").write_text(text)
    (event,) = result("events", tmp_path / "a.csv")["events"]
    assert [row["after_hz"] for row in event["frequencies"]] == pytest.approx([4, 9], rel=0.01)


def test_two_files_are_compared_mode_by_mode(tmp_path):
    files = ringing(tmp_path / "a.csv", [4, 9]), ringing(tmp_path / "b.csv", [3.8, 9], seed=1)
    changes = [row["change"] for row in result("compare", *files)["frequencies"]]
    assert changes == pytest.approx([-0.05, 0], abs=0.005)
    assert "No zone can be named: there is no layout" in run("compare", *files)


def test_derived_channels_are_written_beside_the_raw_ones(tmp_path):
    (raw := tmp_path / "a.csv").write_text("time (s),a (mm),b (mm)\n0,1,3\n1,2,7\n2,,8\n")
    (settings := tmp_path / "a.toml").write_text('formulas.gap = { formula = "b-a", unit = "mm" }')
    run("derive", raw, settings, "--out", tmp_path / "b.csv")
    record = read_record(tmp_path / "b.csv")
    assert record.channels == ("a", "b", "gap")
    assert record.samples[2] == pytest.approx([2, 5, np.nan], nan_ok=True)
    with pytest.raises(BadInput, match="overwrite"):
        run("derive", raw, settings, "--out", raw)


def test_the_stabilisation_diagram_and_shapes_are_drawn(tmp_path):
    run("inspect", ringing(tmp_path / "a.csv", [4, 9]), "--plot-modes", tmp_path / "a.png")
    assert Image.open(tmp_path / "a.png").height == 715  # the diagram, and one row of shapes
